"""The decoder, the survey and parse_example read what protobuf reads."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from odd_examples import FEATURES, LISTS, odd_payloads, protobuf_parse
from wire import example, feature, field, frames, header

from recordfeed import _native

TYPES = {"none": pa.null(), "bytes": pa.large_binary(), "float": pa.float32(), "int64": pa.int64()}
COLUMNS = [
    *(
        (name, kind, {None: "list", 1: "scalar"}.get(count, "fixed"), count or 0)
        for name, (kind, count) in FEATURES.items()
    ),
    *((name, kind, "steps", 0) for name, kind in LISTS.items()),
]
INT = ("i", "int64", "scalar", 1)


def arrow_type(kind, shape, width):
    item = TYPES[kind]
    nested = {"fixed": pa.list_(item, width), "list": pa.list_(item)}
    return pa.list_(pa.list_(item)) if shape == "steps" else nested.get(shape, item)


def framed(payloads, slack=1000):
    """Buffers and refs. Only frames with room after them take the fast path."""
    data = frames(*payloads)
    return [data + bytes(slack)], _native.walk(data, 0, True)[0]


def decode(columns, buffers, refs, whole=True, check=True):
    capsule, failures = _native.Decoder(columns, whole, check).decode(buffers, refs)
    schema = pa.schema([(str(i), arrow_type(*column[1:])) for i, column in enumerate(columns)])
    batch = pa.RecordBatch._import_from_c_capsule(schema.__arrow_c_schema__(), capsule)
    batch.validate(full=True)
    assert batch.num_rows + len(failures) == len(refs)
    return [list(row.values()) for row in batch.to_pylist()], failures


def expected_failure(features, lists, columns, whole):
    specs = {(name, shape == "steps"): (kind, shape, width) for name, kind, shape, width in columns}
    items = [(name, False, [value]) for name, value in sorted(features.items()) if value]
    for name, is_list, steps in items + [(name, True, lists[name]) for name in sorted(lists)]:
        if (name, is_list) not in specs:
            if whole:
                return "unseen", name, ""
            continue
        kind, shape, width = specs[name, is_list]
        for found, values in filter(None, steps):
            if found != kind:
                return "kind", name, found
            if shape in ("scalar", "fixed") and len(values) != width:
                return "length", name, str(len(values))
    return None


def expected_cell(features, lists, name, shape):
    if shape == "steps":
        return [step and step[1] for step in lists[name]] if name in lists else None
    value = features.get(name)
    return value and (value[1][0] if shape == "scalar" else value[1])


@settings(max_examples=300)
@given(odd_payloads(), st.permutations(COLUMNS), st.sampled_from([3, 11, 12]), st.booleans())
def test_decoder_equals_protobuf_on_fast_and_general_paths(payloads, columns, count, whole):
    columns = columns[:count]
    rows, failures = [], []
    for row, parsed in enumerate(map(protobuf_parse, payloads)):
        if failure := expected_failure(*parsed, columns, whole):
            failures.append((row, *failure))
        else:
            rows.append([expected_cell(*parsed, name, shape) for name, _, shape, _ in columns])
    assert decode(columns, *framed(payloads), whole) == (rows, failures)
    apart = [frames(payload) for payload in payloads]
    assert decode(columns, apart, np.arange(len(apart)) << 40, whole) == (rows, failures)


def described(values):
    if isinstance(values, np.ndarray):
        return {np.int64: "int64", np.float32: "float"}[values.dtype.type], values.tolist()
    return None if values is None else ("bytes", values)


@settings(max_examples=150)
@given(odd_payloads())
def test_parse_example_equals_protobuf(payloads):
    for payload in payloads:
        features, lists = _native.parse_example(payload)
        assert protobuf_parse(payload) == (
            {name: described(values) for name, values in features.items()},
            {name: list(map(described, steps)) for name, steps in lists.items()},
        )


def is_text(value):
    try:
        return not any(c == "\x7f" or c < "\t" or "\r" < c < " " for c in value.decode())
    except UnicodeDecodeError:
        return False


def expected_facts(sightings):
    """From (row, count, features or steps) for each record that has the name."""
    kinds = [(row, *step) for row, _, steps in sightings for step in steps if step]
    firsts = tuple(next((r for r, k, _ in kinds if k == kind), -1) for kind in list(TYPES)[1:])
    counts = [count for _, count, _ in sightings if count is not None]
    text = all(is_text(v) for _, kind, values in kinds if kind == "bytes" for v in values)
    return firsts, len(counts), min(counts, default=0), max(counts, default=0), text


@settings(max_examples=150)
@given(odd_payloads())
def test_survey_equals_protobuf(payloads):
    payloads = [payload for payload in payloads if any(protobuf_parse(payload)[0].values())]
    seen = {}
    for row, (features, lists) in enumerate(map(protobuf_parse, payloads)):
        for name, value in features.items():
            seen.setdefault((name, False), []).append((row, value and len(value[1]), [value]))
        for name, steps in lists.items():
            seen.setdefault((name, True), []).append((row, len(steps), steps))
    found, examples, foreign, bad = _native.survey(*framed(payloads), True)
    assert sorted(found) == sorted((*key, *expected_facts(each)) for key, each in seen.items())
    assert (examples, foreign, len(bad)) == (len(payloads), 0, 0)


def entry(key, value):
    return field(1, field(1, field(1, key) + field(2, value)))


MALFORMED = {
    "eleven-byte varint": entry(b"x", field(3, field(1, b"\x80" * 10 + b"\x01"))),
    "cut varint": entry(b"x", field(3, field(1, b"\x01\x80"))),
    "five bytes of floats": entry(b"x", field(2, field(1, bytes(5)))),
    "key that is not UTF-8": entry(b"\xed\xa0\x80", feature(1)),
    "bad entry that is replaced": entry(b"x", field(3, field(1, b"\x80"))) + example({"x": 1}),
    "cut message": example({"x": 1})[:-1],
    "field number zero": b"\x00\x00",
    "group without an end": b"\x23\x08\x01",
    "end of another group": b"\x23\x2c",
    "groups nested very deep": b"\x23" * 5000 + b"\x24" * 5000,
}


@pytest.mark.parametrize("asked", [[], [("x", "int64", "list", 0)], [("x", "float", "list", 0)]])
@pytest.mark.parametrize("payload", MALFORMED.values(), ids=MALFORMED)
def test_what_protobuf_refuses_is_malformed_whether_or_not_it_is_asked_for(payload, asked):
    with pytest.raises(DecodeError):
        protobuf_parse(payload)
    with pytest.raises(ValueError, match="not an Example"):
        _native.parse_example(payload)
    data = framed([example({"i": 1}), payload, example({"i": 2})])
    rows, failures = decode([INT, *asked], *data, whole=False)
    assert ([row[0] for row in rows], failures) == ([1, 2], [(1, "malformed", "", "")])
    assert _native.survey(*data, True)[1:3] == (2, 1)


def test_a_second_field_that_is_not_feature_lists_is_malformed_only_where_they_are_expected():
    data = framed([example({"i": 1}) + field(2, b"\xff")])
    assert decode([INT], *data) == ([[1]], [])
    assert decode([INT, ("s", "int64", "steps", 0)], *data) == ([], [(0, "malformed", "", "")])


def test_bad_checksums_and_wild_refs_are_left_out():
    good = frames(example({"i": 1}))
    buffers = [good, good[:-1] + b"\0", good[:-1], header(2**62)]
    refs = np.array([1 << 40, 0, 2 << 40, 3 << 40, 4 << 40, -1, 999])
    bounds = [(row, "bounds", "", "") for row in range(2, 7)]
    assert decode([INT], buffers, refs) == ([[1]], [(0, "checksum", "", ""), *bounds])
    assert decode([INT], buffers, refs, check=False) == ([[1], [1]], bounds)
    assert _native.survey(buffers, refs, True)[3].tolist() == [0, 2, 3, 4, 5, 6]
    assert _native.bad_payloads(buffers, refs).tolist() == [0, 2, 3, 4, 5, 6]


def test_a_payload_column_takes_any_bytes():
    rows, _ = decode([("record", "bytes", "payload", 0)], *framed([b"\xff", b"", b"a\0"]))
    assert rows == [[b"\xff"], [b""], [b"a\0"]]


def test_a_column_of_no_kind_holds_nulls_and_refuses_values():
    columns = [("a", "none", "scalar", 1), ("s", "none", "steps", 0)]
    data = framed([example({"a": None}, {"s": [None]}), example({"a": 1})])
    assert decode(columns, *data) == ([[None, [None]]], [(1, "kind", "a", "int64")])


def test_a_thousand_sparse_columns_each_get_their_own_value():
    columns = [(f"feature/number/{i}", "int64", "scalar", 1) for i in range(1000)]
    rows, _ = decode(columns, *framed([example({columns[i][0]: i}) for i in range(0, 1000, 9)]))
    assert rows == [[i if j == i else None for j in range(1000)] for i in range(0, 1000, 9)]


def test_nulls_that_would_fill_memory_are_refused():
    with pytest.raises(OverflowError, match="absent features"):
        decode([("wide", "int64", "fixed", 10**8)], *framed([b""] * 100))


def test_other_messages_are_foreign_and_empty_examples_are_neither():
    event = b"\x09" + bytes(8) + field(3, b"brain.Event:2")
    payloads = [event, entry(b"\x08\x01", b""), b"", example({"kindless": None})]
    found, examples, foreign, _ = _native.survey(*framed(payloads), True)
    assert (found, examples, foreign) == ([("kindless", False, (-1, -1, -1), 0, 0, 0, True)], 0, 2)


@given(st.text().map(str.encode), st.binary(max_size=4), st.integers(0, 70), st.integers(0, 70))
def test_text_is_utf8_without_control_characters(text, extra, before, after):
    for value in (b"a" * before + middle + b"z" * after for middle in (text, extra)):
        found = _native.survey(*framed([example({"t": b""}), example({"t": value})]), True)[0]
        assert found[0][6] == is_text(value)


def test_the_survey_stops_growing_past_the_limit():
    payload = field(1, b"".join(field(1, field(1, b"%d" % i)) for i in range(110_000)))
    data, offsets = _native.frame(payload, np.array([0, len(payload)]))
    assert len(_native.survey([data], offsets[:1], True)[0]) == _native.MAX_FEATURES + 1


def test_the_portable_path_can_be_forced_and_reads_the_same():
    values = [7**i % 2 ** (i % 29) for i in range(500)]
    script = (
        "import pickle, sys; from recordfeed import _native as n; p = sys.stdin.buffer.read();"
        "values = n.parse_example(p)[0]['a'].tolist();"
        "pickle.dump((n.cpu_path(), n.crc32c(p), values), sys.stdout.buffer)"
    )
    payload, env = example({"a": values}), {**os.environ, "RECORDFEED_PORTABLE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], input=payload, env=env)
    assert pickle.loads(output) == ("portable", _native.crc32c(payload), values)
