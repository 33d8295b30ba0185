"""One rule each for the common type, the checked cast and text, whatever the format."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordfeed as rf
from recordfeed.core.arrow import dtype_of
from recordfeed.core.types import CastError, cast, common_field

GRID = pa.fixed_shape_tensor(pa.float32(), [2, 2])


@pytest.mark.parametrize(
    ("one", "other", "common"),
    [
        (pa.int8(), pa.int64(), pa.int64()),
        (pa.int64(), pa.float32(), pa.float64()),
        (pa.null(), pa.string(), pa.string()),
        (pa.string(), pa.large_binary(), pa.large_binary()),
        (pa.dictionary(pa.int8(), pa.string()), pa.string(), pa.string()),
        (pa.list_(pa.int32(), 2), pa.list_(pa.int64()), pa.list_(pa.int64())),
        (pa.list_(pa.int32(), 2), pa.list_(pa.int64(), 2), pa.list_(pa.int64(), 2)),
        (pa.int64(), pa.string(), None),
        (pa.int64(), pa.list_(pa.int64()), None),
    ],
)
def test_common_type_is_the_same_either_way_round(one, other, common):
    fields = pa.field("x", one), pa.field("x", other)
    expected = None if common is None else pa.field("x", common)
    assert common_field(*fields) == common_field(*reversed(fields)) == expected


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (pa.float64(), 2**60, 2**53 + 1),
        (pa.float64(), -(2**63), 2**63 - 1),
        (pa.float32(), 2**24 + 2, 2**24 + 1),
        (pa.float16(), 2048, 2049),
        (pa.float32(), float("inf"), 1e300),
        (pa.int8(), 3.0, 3.5),
        (pa.bool_(), 1, 2),
        (pa.list_(pa.float32()), [None, 2**30], [2**30 + 1]),
        (pa.struct({"a": pa.bool_()}), {"a": 1}, {"a": 2}),
        (pa.list_(pa.struct({"a": pa.float32()})), [{"a": 0.5}], [{"a": 1e300}]),
    ],
)
def test_cast_keeps_a_value_or_refuses(kind, good, bad):
    assert cast(pa.array([good, None]), kind).to_pylist() == [good, None]
    with pytest.raises(CastError):
        cast(pa.array([good, None, bad]), kind)


def test_cast_makes_a_tensor_from_a_list_for_each_axis():
    rows = pa.array([[[9]], [[1, 2], [3, 4]], None, [[5, 6], [7, 8]]])[1:]
    expected = [[1, 2, 3, 4], None, [5, 6, 7, 8]]
    assert cast(rows, GRID).storage.to_pylist() == expected
    wider = pa.fixed_shape_tensor(pa.float64(), [2, 2])
    assert cast(cast(rows, GRID), wider).storage.to_pylist() == expected


@pytest.mark.parametrize("value", [[[1, 2, 3], [4]], [[1, 2, 3, 4]], [[1, 2], None], [1, 2, 3]])
def test_cast_refuses_lists_of_another_shape_than_the_tensor(value):
    with pytest.raises(CastError):
        cast(pa.array([value]), GRID)


@pytest.mark.parametrize(
    ("value", "is_text"),
    [
        ("é\t\n\x85".encode(), True),
        (b"", True),
        (np.array([1, 2], "<i4").tobytes(), False),
        (b"\x1b[0m", False),
        (b"\xc3", False),
    ],
)
def test_text_is_the_same_in_every_format(tmp_path, value, is_text):
    for name in ("a.tfrecord", "a.parquet", "a.jsonl"):
        rf.write({"x": [value], "list": [[value, b"a"]]}, tmp_path / name)
    rows = [rf.open(tmp_path / name, strings="auto")[0] for name in ("a.tfrecord", "a.parquet")]
    rows.append(json.loads((tmp_path / "a.jsonl").read_text()))
    assert {isinstance(v, str) for row in rows for v in (row["x"], row["list"][0])} == {is_text}


class Tagged(pa.ExtensionType):
    """As pyarrow's manual defines one, which leaves it unhashable."""

    def __init__(self):
        super().__init__(pa.int64(), "test.tagged")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        (pa.bool_(), "?"),
        (pa.uint16(), "u2"),
        (pa.float16(), "f2"),
        (pa.date32(), "M8[D]"),
        (pa.date64(), "M8[ms]"),
        (pa.timestamp("ns", "UTC"), "M8[ns]"),
        (pa.duration("us"), "m8[us]"),
        (pa.time32("ms"), "m8[ms]"),
        (pa.time64("ns"), "m8[ns]"),
        (pa.decimal128(5), "O"),
        (Tagged(), "O"),
    ],
)
def test_each_type_has_its_dtype(kind, dtype):
    assert dtype_of(kind) == np.dtype(dtype)


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_an_extension_type_defined_in_python_is_fed_as_its_storage(tmp_path, request, shuffle):
    pa.register_extension_type(Tagged())
    request.addfinalizer(lambda: pa.unregister_extension_type("test.tagged"))
    ids = pa.ExtensionArray.from_storage(Tagged(), pa.array([0, 1, 2, 3]))
    table = pa.table({"id": ids, "listed": pa.FixedSizeListArray.from_arrays(ids, 1)})
    pq.write_table(table, tmp_path / "a.parquet")
    (batch,) = rf.open(tmp_path / "a.parquet").feed(4, shuffle=shuffle)
    assert (batch["id"].dtype, sorted(batch["id"])) == (np.int64, [0, 1, 2, 3])
    assert batch["listed"].tolist() == [[n] for n in batch["id"]]
