"""What make_petastorm_dataset and tf_tensors do beyond the comparison with the original."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from petastorm_data import ids, small_row

from recordfeed.compat.petastorm import TransformSpec, make_batch_reader, make_reader
from recordfeed.compat.petastorm.ngram import NGram
from recordfeed.compat.petastorm.spark import make_spark_converter
from recordfeed.compat.petastorm.test_util.reader_mock import (
    ReaderMock,
    schema_data_generator_example,
)
from recordfeed.compat.petastorm.tf_utils import make_petastorm_dataset, tf_tensors
from recordfeed.compat.petastorm.weighted_sampling_reader import WeightedSamplingReader

ALL = list(range(40))


def test_a_second_pass_points_to_num_epochs_unless_the_reader_was_reset(tiny):
    reader = make_reader(tiny, num_epochs=2)
    dataset = make_petastorm_dataset(reader)
    assert sorted(ids(dataset)) == sorted(ALL * 2)
    reader.reset()
    seen = []
    with pytest.raises(tf.errors.OpError, match=r"RuntimeError: Multiple iterations.*num_epochs"):
        seen.extend(dataset.repeat(2))
    assert len(seen) == 80


def test_a_peek_takes_one_row_unless_tensorflow_prefetches(tiny):
    options = tf.data.Options()
    options.autotune.enabled = False
    reader = make_reader(tiny, shuffle_row_groups=False)
    dataset = make_petastorm_dataset(reader).with_options(options)
    assert ids([next(iter(dataset))]) + ids(dataset) == ALL


def test_types_that_the_original_refused_cross_unchanged(small):
    names = ["nd_uint64", "nd_float16", "nd_complex64"]
    for row in make_petastorm_dataset(make_reader(small, ["id", *names])).take(5):
        for name in names:
            expected = small_row(int(row.id))[name]
            np.testing.assert_array_equal(getattr(row, name).numpy(), expected, strict=True)


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_a_null_is_named(small, make):
    with pytest.raises(tf.errors.OpError, match="'null_int64' is None"):
        list(make_petastorm_dataset(make(small, ["null_int64"])))


def test_an_undeclared_change_of_shape_points_to_edit_fields(tiny):
    spec = TransformSpec(lambda row: {"vec": row["vec"][:1]})
    with pytest.raises(tf.errors.OpError, match="edit_fields"):
        list(make_petastorm_dataset(make_reader(tiny, ["vec"], transform_spec=spec)))


def test_ragged_lists_cross_by_row_and_by_batch(tmp_path):
    lists = {"xs": [[1], [], [2, 3]], "words": [[b"a\0"], [b"b", b"c"], []]}
    pq.write_table(pa.table(lists), tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="plain Parquet"):
        rows = list(make_petastorm_dataset(make_reader(tmp_path)))
    assert {name: [getattr(r, name).numpy().tolist() for r in rows] for name in lists} == lists
    [batch] = make_petastorm_dataset(make_batch_reader(tmp_path), ragged=list(lists))
    assert {name: getattr(batch, name).to_list() for name in lists} == lists
    with pytest.raises(tf.errors.OpError, match=r"ragged=\['xs'\]"):
        list(make_petastorm_dataset(make_batch_reader(tmp_path)))


def test_a_batch_reader_gives_encoded_cells_as_strings(tiny):
    batch = next(iter(make_petastorm_dataset(make_batch_reader(tiny))))
    assert batch.vec.numpy()[0].startswith(b"\x93NUMPY")


def test_a_mix_of_readers_makes_a_dataset(tiny):
    mixed = WeightedSamplingReader([make_reader(tiny), make_reader(tiny)], [1, 0])
    assert sorted(ids(make_petastorm_dataset(mixed))) == ALL


def test_tf_tensors_gives_rows_batches_and_windows_in_a_graph(small, tiny):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        ordered = {"shuffle_row_groups": False}
        row = tf_tensors(make_reader(small, ["id", "s_str", "png_ragged"], **ordered))
        batch = tf_tensors(make_batch_reader(tiny, ["id"], **ordered))
        window = tf_tensors(make_reader(tiny, NGram({0: ["id"], 2: ["vec"]}, 1, "id"), **ordered))
        assert (row.png_ragged.shape, batch.id.shape) == ([None, None, 3], [None])
        session.run(row)
        row, batch, window = session.run([row, batch, window])
    assert (row.id, row.s_str.decode()) == (3, "récord 3")
    np.testing.assert_array_equal(row.png_ragged, small_row(3)["png_ragged"])
    assert (batch.id.tolist(), window[2].vec.tolist()) == (ALL[:5], [2, 1])


def test_tf_tensors_shuffles_through_a_queue(tiny):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        row = tf_tensors(make_reader(tiny, ["id"], shuffle_row_groups=False), 30, 20)
        threads = v1.train.start_queue_runners(session, coordinator := v1.train.Coordinator())
        found = [session.run(row).id for _ in ALL]
        coordinator.request_stop()
        coordinator.join(threads)
    assert found != sorted(found) == ALL


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_the_dataset_has_the_v1_methods_in_a_graph(tiny, make):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = make_petastorm_dataset(make(tiny, ["id"], shuffle_row_groups=False)).prefetch(1)
        first = session.run(dataset.make_one_shot_iterator().get_next())
    expected = ([], 0) if make is make_reader else ([None], ALL[:5])
    assert (dataset.output_shapes.id.as_list(), first.id.tolist()) == expected


def test_a_converters_dataset_has_them_too(tiny):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        converter = make_spark_converter(tiny)
        with converter.make_tf_dataset(40, num_epochs=1) as dataset:
            assert sorted(session.run(dataset.make_one_shot_iterator().get_next()).id) == ALL


def test_a_mock_reader_makes_a_dataset(tiny):
    reader = ReaderMock(make_reader(tiny).schema, schema_data_generator_example)
    assert ids(make_petastorm_dataset(reader).take(2)) == [0, 0]
