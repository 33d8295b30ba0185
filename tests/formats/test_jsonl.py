"""JSON Lines from every Arrow type is strict JSON that loses nothing."""

import datetime
import json
import math
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import recordfeed as rf
from recordfeed.collate.json import json_line, json_lines


def strict(line):
    return json.loads(line, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([2**63 - 1, None]), [2**63 - 1, None]),
        (pa.array([2**64 - 1], pa.uint64()), [2**64 - 1]),
        (pa.array([True, None, False]), [True, None, False]),
        (pa.array([math.nan, -math.inf, None, 0.1]), ["NaN", "-Infinity", None, 0.1]),
        (pa.array(np.array([1.5], np.float16)), [1.5]),
        (
            pa.array(["é\n".encode(), b"\xff", b"a\0"]),
            ["é\n", {"base64": "/w=="}, {"base64": "YQA="}],
        ),
        (pa.array([[[b"\xff"], None], None, []]), [[[{"base64": "/w=="}], None], None, []]),
        (pa.array([None, [1, 2]], pa.list_(pa.int8(), 2)), [None, [1, 2]]),
        (pa.array([{"a": math.inf}, None]), [{"a": "Infinity"}, None]),
        (
            pa.array([None, [(1, b"a")]], pa.map_(pa.int8(), pa.binary())),
            [None, [{"key": 1, "value": "a"}]],
        ),
        (pa.array(["a", None]).dictionary_encode(), ["a", None]),
        (pa.array([Decimal("1.10")]), ["1.10"]),
        (pa.array([1, None], pa.timestamp("ns")), ["1970-01-01T00:00:00.000000001", None]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), ["1970-01-01T00:00:00Z"]),
        (pa.array([1], pa.date32()), ["1970-01-02"]),
        (pa.array([61], pa.time32("s")), ["00:01:01"]),
        (pa.array([-1500, None], pa.duration("ms")), ["-PT1.500S", None]),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), [[1, 2, 3]]),
        (pa.array([bytes(16)], pa.uuid()), [str(uuid.UUID(int=0))]),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(
                np.arange(6).reshape(1, 2, 3).swapaxes(1, 2)
            ),
            [[[0, 3], [1, 4], [2, 5]]],
        ),
        (
            pa.UnionArray.from_sparse(
                pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]
            ),
            [1, "b"],
        ),
        (pa.nulls(1), [None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_each_arrow_type(array, expected):
    table = pa.table({"x": pa.chunked_array([array, array[len(array) - 1 :]])})
    lines = [line for batch in table.to_batches() for line in json_lines(batch)]
    assert [strict(line)["x"] for line in lines] == expected + expected[-1:]


def test_text_is_one_line_with_no_control_code():
    text = "é\x1b[2J\x7f\x85\x9b\u2028\u202e\n"
    (line,) = json_lines(pa.record_batch({text: [text]}))
    assert line.isprintable()
    assert strict(line) == {text: text}


def test_python_and_numpy_values():
    row = {"a": np.array([[np.nan]], np.float32), "b": np.int8(1), "c": datetime.date(2000, 1, 2)}
    assert strict(json_line(row)) == {"a": [["NaN"]], "b": 1, "c": "2000-01-02"}


@pytest.mark.parametrize(
    "value", [1j, np.ones(1, complex), {1: 2}, object()], ids=lambda value: type(value).__name__
)
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(rf.SchemaError):
        json_line({"x": value})


def test_the_other_suffix_is_json_lines_too(tmp_path):
    rf.write([{"id": 1}], tmp_path / "a.ndjson")
    assert (tmp_path / "a.ndjson").read_text() == '{"id": 1}\n'
