"""`ds[i]` makes its row without Arrow where it can, and must give what the other ways give."""

import numpy as np
import pyarrow as pa
import pytest

import recordfeed as rf
from recordfeed.formats.frames import Frames

TABLE = pa.table(
    {
        "int": [-(2**63), None, 7],
        "float": pa.array([0.1, float("inf"), None], pa.float32()),
        "raw": [b"\xff\0", b"", None],
        "text": ["é\0", None, ""],
        "ints": [[1, 2], [], None],
        "floats": pa.array([None, [0.1], [2, 3]], pa.list_(pa.float32())),
        "raws": [[b"\xff", b""], None, []],
        "texts": [[], ["a", "é"], None],
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2)),
    }
)


def described(row):
    return [
        (name, type(value), repr(value), isinstance(value, np.ndarray) and value.flags.writeable)
        for name, value in row.items()
    ]


@pytest.mark.parametrize("columns", [TABLE.column_names, ["pair", "text"]])
@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_a_row_equals_that_of_a_loop(tmp_path, monkeypatch, name, columns):
    rf.write(TABLE, tmp_path / name)
    ds = rf.open(tmp_path, strings=["text", "texts"]).select(columns)
    expected = list(map(described, ds))
    monkeypatch.delattr(Frames, "decode")
    assert [described(ds[i]) for i in range(3)] == expected


def test_text_that_is_not_utf8_is_refused_with_its_place(tmp_path):
    rf.write({"x": [b"a", b"\xff"]}, tmp_path / "a.tfrecord")
    ds = rf.open(tmp_path, schema=pa.schema({"x": pa.large_string()}))
    assert ds[0] == {"x": "a"}
    with pytest.raises(rf.SchemaError, match="record 1"):
        ds[1]
