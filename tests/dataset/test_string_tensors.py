"""A string in a tensor or an object array is taken by its value, and never by its address."""

import numpy as np
import pytest
import tensorflow as tf

import recordfeed as rf
import recordfeed.compat.tensorflow as ours
from recordfeed.compat.hadoop import TFRecordFileOutputFormat

PAYLOAD = b"\x0a\x0c\x0a\x0a\x0a\x01n\x12\x05\x1a\x03\x0a\x01\x00"  # {"n": [0]}
HOLDERS = {
    "tensor": tf.constant,
    "object array": lambda value: np.array(value, object),
    "view of a tensor": lambda value: memoryview(tf.constant(value)),
    "view of an object array": lambda value: memoryview(np.array(value, object)),
}
WRITERS = {
    "rf": lambda folder: rf.Writer(folder / "a.tfrecord"),
    "tensorflow": lambda folder: ours.TFRecordWriter(folder / "a.tfrecord"),
    "hadoop": lambda folder: TFRecordFileOutputFormat().get_record_writer(
        {"mapreduce.output.fileoutputformat.outputdir": str(folder)}, 0
    ),
}


@pytest.fixture(params=HOLDERS)
def hold(request):
    return HOLDERS[request.param]


@pytest.mark.parametrize("writer", WRITERS)
def test_writers_store_one_string_and_refuse_several(tmp_path, writer, hold):
    with WRITERS[writer](tmp_path) as out:
        out.write(hold(PAYLOAD))
        with pytest.raises(TypeError):
            out.write(hold([PAYLOAD, PAYLOAD]))
    [path] = tmp_path.glob("[ap]*")
    assert list(ours.tf_record_iterator(path)) == [PAYLOAD]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.parquet"])
def test_features_and_columns_store_the_string(tmp_path, name, hold):
    value = hold(b"\xff\0")
    for data in [{"one": value, "two": [value] * 2}], {"one": [value], "two": [[value] * 2]}:
        rf.write(data, tmp_path / name)
        [row] = rf.open(tmp_path / name)
        assert (row["one"], list(row["two"])) == (b"\xff\0", [b"\xff\0"] * 2)


def test_json_lines_store_the_string(tmp_path, hold):
    rf.write([{"one": hold(b"text")}], tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == '{"one": "text"}\n'


def test_write_takes_the_records_of_a_tf_dataset(tmp_path):
    rf.write(tf.data.Dataset.from_tensor_slices([PAYLOAD, b""]), tmp_path / "a")
    assert list(ours.tf_record_iterator(tmp_path / "a")) == [PAYLOAD, b""]


def test_parsers_and_decoders_read_the_string(hold):
    features = {"n": ours.FixedLenFeature([], ours.int64)}
    assert ours.parse_example([hold(PAYLOAD)] * 2, features)["n"].tolist() == [0, 0]
    assert ours.parse_single_example(hold(PAYLOAD), features) == {"n": 0}
    assert rf.parse_example(hold(PAYLOAD))["n"].tolist() == [0]
    assert rf.RawArray("uint8")(hold(b"12345678")).tobytes() == b"12345678"
    assert rf.SerializedTensor()(hold(tf.io.serialize_tensor([1, 2]).numpy())).tolist() == [1, 2]


def test_a_numpy_string_is_written_as_utf_8_and_numbers_as_their_bytes(tmp_path):
    with ours.TFRecordWriter(tmp_path / "a") as out:
        out.write(np.array("é"))
        out.write(np.array([1, 2], "<i2"))
    assert list(ours.tf_record_iterator(tmp_path / "a")) == ["é".encode(), b"\1\0\2\0"]
