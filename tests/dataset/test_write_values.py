"""What each Python and Arrow value becomes in a TFRecord file, as TensorFlow parses it."""

import datetime
import decimal
import math
import warnings

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import torch
from hypothesis import given
from hypothesis import strategies as st

import recordfeed as rf

pytestmark = pytest.mark.filterwarnings("error::recordfeed.DataWarning")


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return kind and (kind.removesuffix("_list"), list(getattr(feature, kind).value))


def parsed(path):
    """Each record as name -> (kind, values), or a list of those for a feature list."""
    rows = []
    for payload in tf.compat.v1.io.tf_record_iterator(str(path)):
        record = tf.train.SequenceExample.FromString(payload)
        row = {name: values_of(feature) for name, feature in record.context.feature.items()}
        for name, steps in record.feature_lists.feature_list.items():
            row[f"{name}[]"] = [values_of(step) for step in steps.feature]
        rows.append(row)
    return rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.tfrecord"


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (-(2**63), ("int64", [-(2**63)])),
        (True, ("int64", [1])),
        (np.bool_(False), ("int64", [0])),
        (np.uint64(2**63 - 1), ("int64", [2**63 - 1])),
        (np.float16(1.5), ("float", [1.5])),
        (-math.inf, ("float", [-math.inf])),
        ("é\0", ("bytes", ["é\0".encode()])),
        (b"a\0\0", ("bytes", [b"a\0\0"])),
        (np.bytes_(b"a\0"), ("bytes", [b"a\0"])),
        (bytearray(b"ab"), ("bytes", [b"ab"])),
        (b"", ("bytes", [b""])),
        ([b"a\0", "b"], ("bytes", [b"a\0", b"b"])),
        ((1, np.int8(2), True), ("int64", [1, 2, 1])),
        ([1, 2.5], ("float", [1.0, 2.5])),
        (range(3), ("int64", [0, 1, 2])),
        (np.array(7), ("int64", [7])),
        (np.arange(6, dtype=">i2").reshape(2, 3).T, ("int64", [0, 3, 1, 4, 2, 5])),
        (np.array([b"a\0b", b"c"]), ("bytes", [b"a\0b", b"c"])),
        (np.array([["a"], ["b"]]), ("bytes", [b"a", b"b"])),
        (np.array([], "float32"), ("float", [])),
        (np.array([], "S"), ("bytes", [])),
        (torch.ones(2, requires_grad=True), ("float", [1.0, 1.0])),
        (torch.tensor([0.5], dtype=torch.bfloat16), ("float", [0.5])),
        ([torch.tensor(1), torch.tensor(2)], ("int64", [1, 2])),
        (tf.constant([b"a\0"]), ("bytes", [b"a\0"])),
        (tf.constant(b"a\0"), ("bytes", [b"a\0"])),
        (pa.array([1, 2]), ("int64", [1, 2])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_python_value_is_stored_exactly(path, value, stored):
    rf.write([{"x": value, "absent": None}] * 3, path)
    assert parsed(path) == [{"x": stored}] * 3


def test_lists_of_lists_make_a_sequence_example(path):
    rows = [{"id": 1, "x": []}, {"x": [[], [1, 2], None, np.arange(1)]}, {"id": 3}]
    rf.write(rows, path)
    steps = [("int64", []), ("int64", [1, 2]), None, ("int64", [0])]
    assert parsed(path) == [
        {"id": ("int64", [1]), "x[]": []},
        {"x[]": steps},
        {"id": ("int64", [3])},
    ]


def test_empty_list_takes_its_kind_from_a_row_megabytes_later(path):
    rf.write([{"x": [], "pad": bytes(1 << 20)}] * 4 + [{"x": [0.5]}, {"x": []}], path)
    empty = ("float", [])
    assert [row["x"] for row in parsed(path)] == [empty] * 4 + [("float", [0.5]), empty]


@pytest.mark.parametrize(
    "data", [[{"x": []}] * 2, pa.table({"x": [[], []]})], ids=lambda value: type(value).__name__
)
def test_empty_list_of_no_known_kind_warns(path, data):
    with pytest.warns(rf.DataWarning, match="'x' has held only empty lists"):
        rf.write(data, path)
    assert parsed(path) == [{"x": None}] * 2


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2**63, "does not fit int64"),
        ([0, -(2**63) - 1], "does not fit int64"),
        (np.array([2**63], np.uint64), "does not fit int64"),
        (1e300, "beyond the range of float32"),
        ([1, None], "null inside a list"),
        (np.ma.array([1, 2], mask=[0, 1]), "null inside a list"),
        ([1, "a"], "mixes int and str"),
        ([1, [2]], "mixes int and list"),
        ([[1], [b"a"]], "mixes integers and bytes"),
        ([2**24 + 1, 0.5], "float32 cannot hold"),
        ([[[1]]], "three deep"),
        ({"y": 1}, '"x/x"'),
        ({1, 2}, "holds a set"),
        (1j, "holds a complex"),
        (decimal.Decimal(1), "holds a Decimal"),
        (datetime.date.min, "holds a date"),
        (np.timedelta64(1, "s"), "timedelta64"),
        ("\ud800", "not valid Unicode"),
        (np.broadcast_to(np.float32(0), 2**29 + 1), "2 GiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_bad_row_raises_at_its_own_call_and_loses_nothing(path, value, message):
    with rf.Writer(path) as writer:
        writer.write({"a": 1})
        with pytest.raises(rf.SchemaError, match=message):
            writer.write({"a": 2, "new": 1, "x": value})
        writer.write({"new": b"free to be bytes"})
    assert parsed(path) == [{"a": ("int64", [1])}, {"new": ("bytes", [b"free to be bytes"])}]


@pytest.mark.parametrize("later", [{"x": 0.5}, {"x": [[1]]}, pa.table({"x": ["a"]})], ids=str)
def test_feature_cannot_change_its_kind(path, later):
    with rf.Writer(path) as writer:
        writer.write({"x": 1})
        with pytest.raises(rf.SchemaError, match="but integers in earlier records"):
            writer.write(later)
    assert parsed(path) == [{"x": ("int64", [1])}]


def test_limits_still_hold_after_many_good_rows(path):
    with rf.Writer(path) as writer, pytest.warns(rf.DataWarning):
        for _ in range(5):
            writer.write({"i": 1, "f": 0.1})
        for bad in ({"i": 2**63, "f": 0.1}, {"i": 1, "f": 1e39}, {7: 1}):
            with pytest.raises(rf.SchemaError):
                writer.write(bad)
    assert len(parsed(path)) == 5


def test_first_inexact_float_warns_after_many_exact_ones(path):
    with pytest.warns(rf.DataWarning, match="'f' loses precision"):
        rf.write([{"f": 0.5}] * 5 + [{"f": 0.1}], path)


def test_rows_of_many_layouts_keep_their_order_and_values(path):
    rng = np.random.default_rng(0)
    makers = {"a": int, "b": np.int32, "c": float, "d": np.float32, "e": str}
    rows = [
        {name: make(i) for name, make in makers.items() if rng.random() < 0.8}
        for i in range(12_000)
    ]
    rf.write(rows, path)
    table = rf.open(path, strings=["e"]).to_arrow()
    assert table.to_pylist() == [dict.fromkeys(makers) | row for row in rows]


def test_error_names_the_row(path):
    with pytest.raises(rf.SchemaError, match="Row 2: Feature 'x'"):
        rf.write([{"x": 1}, {"x": 2}, {"x": "3"}], path)


def test_arrays_may_be_reused_after_the_call(path):
    ids = np.zeros(1, np.int64)
    with rf.Writer(path) as writer:
        for ids[0] in range(2):
            writer.write({"x": ids})
            writer.write(pa.table({"x": ids}))
    assert [row["x"][1] for row in parsed(path)] == [[0], [0], [1], [1]]


@pytest.mark.parametrize("as_table", [False, True])
def test_float64_warns_once_for_each_column_that_changes(path, as_table):
    rows = [{"a": 0.1, "b": [0.2], "exact": 0.5, "nan": math.nan, "pad": bytes(1 << 18)}] * 12
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rf.write(pa.Table.from_pylist(rows) if as_table else rows, path)
    messages = sorted(str(warning.message) for warning in caught)
    assert [message.split()[1] for message in messages] == ["'a'", "'b'"]
    assert 'rf.RawArray("float64")' in messages[0]
    assert rf.open(path)[0]["a"] == np.float32(0.1)


def ints(*rows):
    return [row if row is None else ("int64", row) for row in rows]


A_NULL_B = [("bytes", [b"a"]), None, ("bytes", [b"b"])]


@pytest.mark.parametrize(
    ("array", "stored"),
    [
        (pa.array([True, None, False]), ints([1], None, [0])),
        (pa.array([-128, None, 127], pa.int8()), ints([-128], None, [127])),
        (pa.array([2**63 - 1], pa.uint64()), ints([2**63 - 1])),
        (pa.array(np.array([2**63, 1], np.uint64), mask=np.array([True, False])), ints(None, [1])),
        (pa.array(np.array([1.5], np.float16)), [("float", [1.5])]),
        (pa.array(["a", None, "b"]), A_NULL_B),
        (pa.array(["a", None, "b"], pa.string_view()), A_NULL_B),
        (pa.array([b"a", None, b"b"], pa.binary(1)), A_NULL_B),
        (pa.array(["a", None, "b"]).dictionary_encode(), A_NULL_B),
        (pa.RunEndEncodedArray.from_arrays([2, 3], [5, None]), ints([5], [5], None)),
        (pa.array([[1], None, []], pa.large_list(pa.uint8())), ints([1], None, [])),
        (pa.array([[1], None, []], pa.list_view(pa.int32())), ints([1], None, [])),
        (pa.array([None, [1, 2]], pa.list_(pa.int16(), 2)), ints(None, [1, 2])),
        (pa.array([[], None], pa.list_(pa.bool_())), ints([], None)),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2)),
            ints([0, 1, 2, 3], [4, 5, 6, 7]),
        ),
        (pa.nulls(2), [None, None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrow_column_is_stored_exactly_when_sliced_and_chunked(path, array, stored):
    last = len(array) - 1
    rf.write(pa.table({"x": pa.chunked_array([array, array[:0], array[last:]])}), path)
    assert [row.get("x") for row in parsed(path)] == stored + stored[last:]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (pa.array([2**63], pa.uint64()), "does not fit int64"),
        (pa.array([[1e300]]), "beyond the range"),
        (pa.array([[1, None]]), "null inside a list"),
        (pa.array([[[None]]]), "null inside a list"),
        (pa.array([[[[1]]]]), "three deep"),
        (pa.array([[{"a": 1}, None]]), "null inside a list"),
        (pa.array([decimal.Decimal(1)]), "Cast it to a string"),
        (pa.array([0], pa.timestamp("s")), "Cast it to an integer"),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "holds map"),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3)).swapaxes(1, 2)),
            "permuted",
        ),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_bad_table_adds_none_of_its_rows(path, array, message):
    table = pa.table({"a": [1, 2], "x": pa.chunked_array([pa.nulls(1, array.type), array])})
    with rf.Writer(path) as writer:
        with pytest.raises(rf.SchemaError, match=message):
            writer.write(table)
        writer.write({"a": b"ok"})
    assert parsed(path) == [{"a": ("bytes", [b"ok"])}]


def test_feature_list_may_share_its_name_with_a_context_feature(path):
    steps = pa.field("other", pa.list_(pa.list_(pa.int64())), metadata={"recordfeed.feature": "x"})
    rf.write(pa.table([[1], [[[2]]]], pa.schema([("x", pa.int64()), steps])), path)
    assert parsed(path) == [{"x": ("int64", [1]), "x[]": [("int64", [2])]}]


@pytest.mark.parametrize("name", ["x", "record"])
def test_arrow_value_over_two_gibibytes_is_refused(path, name):
    untouched = np.zeros(2**31 + 1, np.uint8)
    buffers = [None, pa.py_buffer(np.array([0, len(untouched)])), pa.py_buffer(untouched)]
    with pytest.raises(rf.SchemaError, match="2 GiB"):
        rf.write({name: pa.Array.from_buffers(pa.large_binary(), 1, buffers)}, path)


@pytest.mark.parametrize(
    "pattern",
    ["audioset/bal_train", "tfx/csv_example_gen/Split-eval", "valve-detection/train.record"],
)
def test_real_data_is_unchanged_by_decoding_and_encoding(corpus, path, pattern):
    table = rf.open(corpus / pattern).to_arrow()
    rf.write(table, path)
    assert len(parsed(path)) == len(table) > 0
    assert rf.open(path, schema=table.schema).to_arrow() == table


def test_two_columns_of_one_name_are_refused(path):
    with pytest.raises(rf.SchemaError, match="Two columns are named 'x'"):
        rf.write(pa.table([[1], [2]], names=["x", "x"]), path)


INT64 = st.integers(-(2**63), 2**63 - 1)
COLUMNS = {
    "int": (pa.int64(), INT64),
    "floats": (pa.list_(pa.float32()), st.lists(st.floats(width=32, allow_nan=False))),
    "text": (pa.string(), st.text()),
    "blobs": (pa.list_(pa.binary()), st.lists(st.binary())),
    "steps": (pa.list_(pa.list_(pa.int64())), st.lists(st.lists(INT64), max_size=3)),
}
ROWS = st.lists(
    st.fixed_dictionaries({name: st.none() | cells for name, (_, cells) in COLUMNS.items()}),
    max_size=8,
)


@given(ROWS)
def test_dicts_and_tables_give_the_same_bytes_and_read_back(tmp_path_factory, rows):
    rows = [*rows, {"int": 0, "floats": [0.5], "text": "", "blobs": [b""], "steps": [[1]]}]
    schema = pa.schema({name: type for name, (type, _) in COLUMNS.items()})
    folder = tmp_path_factory.mktemp("same")
    rf.write(rows, folder / "dicts")
    rf.write(pa.Table.from_pylist(rows, schema), folder / "table")
    assert (folder / "dicts").read_bytes() == (folder / "table").read_bytes()
    assert rf.open(folder / "dicts", schema=schema).to_arrow().to_pylist() == rows
