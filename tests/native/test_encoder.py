"""What the encoder writes is what protobuf reads."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from odd_examples import protobuf_parse
from wire import frames

from recordfeed import _native

VALUES = {
    "bytes": st.binary() | st.just(b"x" * 200),
    "float": st.floats(width=32, allow_nan=False),
    "int64": st.integers(-(2**63), 2**63 - 1),
}


def level(lists):
    offsets = np.cumsum([0, *(len(items or ()) for items in lists)])
    validity = np.array([items is not None for items in lists], bool) if None in lists else None
    return (validity, offsets), [item for items in lists for item in items or ()]


def column(name, kind, depth, items):
    levels = []
    for _ in range(depth):
        outer, items = level(items)
        levels.append(outer)
    if kind == "bytes":
        return name, kind, levels, b"".join(items), np.cumsum([0, *map(len, items)])
    return name, kind, levels, np.array(items, "float32" if kind == "float" else "int64"), None


@given(st.data(), st.integers(0, 4), st.sets(st.tuples(st.text(max_size=4), st.integers(1, 2))))
def test_protobuf_reads_back_every_kind_level_and_null(data, rows, names):
    columns, expected = [], [({}, {}) for _ in range(rows)]
    for name, depth in sorted(names):
        kind = data.draw(st.sampled_from(list(VALUES)))
        cell = st.none() | st.lists(VALUES[kind], max_size=4)
        if depth == 2:
            cell = st.none() | st.lists(cell, max_size=3)
        cells = data.draw(st.lists(cell, min_size=rows, max_size=rows))
        columns.append(column(name, kind, depth, cells))
        for (features, lists), value in zip(expected, cells, strict=True):
            if value is not None and depth == 1:
                features[name] = kind, value
            elif value is not None:
                lists[name] = [None if step is None else (kind, step) for step in value]
    encoded, offsets = _native.encode(columns, rows)
    payloads = _native.payloads(encoded, offsets[:-1])
    assert encoded.tobytes() == frames(*payloads)
    assert list(map(protobuf_parse, payloads)) == expected


def test_keys_come_before_values_and_numbers_are_packed():
    encoded, _ = _native.encode([column("a", "int64", 1, [[1, -1]])], 1)
    payload = bytes.fromhex("0a160a140a0161120f1a0d0a0b01ffffffffffffffffff01")
    assert encoded.tobytes() == frames(payload)


def test_a_column_of_no_kind_gives_kindless_features():
    encoded, offsets = _native.encode([("a", "none", [(None, np.array([0, 0]))], b"", None)], 1)
    assert protobuf_parse(*_native.payloads(encoded, offsets[:1])) == ({"a": None}, {})


@pytest.mark.parametrize(
    ("kind", "levels", "value_offsets"),
    [
        ("int64", [], None),
        ("int64", [(None, [0])], None),
        ("int64", [(None, [0, 2])], None),
        ("float", [(None, [1, 0])], None),
        ("float", [(np.array([], bool), [0, 1])], None),
        ("float", [(None, [0, 2]), (None, [0, 1])], None),
        ("bytes", [(None, [0, 1])], None),
        ("bytes", [(None, [0, 1])], np.array([0, 9])),
    ],
)
def test_arrays_that_disagree_are_refused(kind, levels, value_offsets):
    levels = [(validity, np.array(offsets)) for validity, offsets in levels]
    with pytest.raises(ValueError, match=r"disagree|Offsets"):
        _native.encode([("a", kind, levels, bytes(8), value_offsets)], 1)


def test_a_record_over_the_limit_is_refused():
    untouched = _native.allocate(_native.MAX_RECORD_BYTES)
    wide = ("a", "float", [(None, np.array([0, len(untouched) // 4]))], untouched, None)
    with pytest.raises(ValueError, match="limit of 2 GiB"):
        _native.encode([wide], 1)
