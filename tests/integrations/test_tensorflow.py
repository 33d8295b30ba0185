import numpy as np
import pytest
import tensorflow as tf

import recordfeed as rf
from recordfeed.integrations.tensorflow import to_dataset

ROWS = [{"n": n, "pair": [n / 2, 1.0], "some": [7] * (n + 1), "text": b"a\0"} for n in range(5)]


@pytest.fixture
def ds(tmp_path):
    rf.write([*ROWS, {"n": 5, "pair": [0.0, 0.0], "some": [1]}], tmp_path / "a.tfrecord")
    return rf.open(tmp_path / "a.tfrecord")


def test_types_come_from_the_schema(ds):
    dataset = to_dataset(ds.feed(4, tail="pad"))
    assert dataset.element_spec == {
        "n": tf.TensorSpec([4], tf.int64),
        "pair": tf.TensorSpec([4, 2], tf.float32),
        "some": tf.RaggedTensorSpec([4, None], tf.int64, 1),
        "text": tf.TensorSpec([4], tf.string),
        "_valid": tf.TensorSpec([4], tf.bool),
    }
    first, last = dataset
    assert first["some"].to_list() == [row["some"] for row in ROWS[:4]]
    assert last["text"].numpy()[:2].tolist() == [b"a\0", b""]


def test_each_pass_is_the_next_epoch(ds):
    batches = to_dataset(ds.feed(4, shuffle=True)).repeat(3)
    expected = [batch["n"].tolist() for batch in ds.feed(4, shuffle=True).repeat(3)]
    assert [batch["n"].numpy().tolist() for batch in batches] == expected


def test_a_transform_is_typed_by_a_look_that_leaves_the_state_alone(ds):
    feed = ds.select(["pair", "n"]).feed(4, transform=lambda b: (b["pair"], b["n"] > 2))
    feed.load_state_dict(state := feed.state_dict() | {"position": 4})
    dataset = to_dataset(feed)
    assert dataset.element_spec == (tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.bool))
    assert feed.state_dict() == state
    assert [len(label) for _, label in dataset] == [2]


def test_sizes_that_may_vary_are_left_open_behind_a_transform(ds):
    feed = ds.feed(2, pad={"some": rf.Pad(0)}, transform=lambda batch: batch["some"])
    assert [batch.shape for batch in to_dataset(feed)] == [(2, 2), (2, 4), (2, 5)]


def test_feature_lists_are_ragged_twice(tmp_path):
    rf.write([{"steps": [[1], [2, 3]]}, {"steps": [[4]]}], tmp_path / "a.tfrecord")
    (batch,) = to_dataset(rf.open(tmp_path / "a.tfrecord").feed(2))
    assert batch["steps"].to_list() == [[[1], [2, 3]], [[4]]]


def test_a_callable_decoder_is_typed_by_its_results(tmp_path):
    rf.write({"x": [b"ab", b"cd"]}, tmp_path / "a.tfrecord")
    ds = rf.open(tmp_path / "a.tfrecord", decode={"x": lambda data: np.array(list(data), "u1")})
    (batch,) = to_dataset(ds.feed(2))
    assert (batch["x"].dtype, batch["x"].numpy().tolist()) == (tf.uint8, [[97, 98], [99, 100]])
