"""make_batch_reader keeps every value and every column."""

import datetime
import operator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from petastorm_data import ids

from recordfeed.compat.petastorm import TransformSpec, make_batch_reader
from recordfeed.compat.petastorm import predicates as p

BIG = 2**53 + 1


def only_batch(folder, columns, **options):
    pq.write_table(pa.table(columns), folder / "a.parquet")
    [batch] = make_batch_reader(folder, **options)
    return batch


@pytest.mark.parametrize("spec", [None, TransformSpec(lambda frame: frame)])
def test_nulls_and_ragged_lists_stay_exact(tmp_path, spec):
    columns = {
        "n": [BIG, None],
        "flag": [None, True],
        "text": ["a", None],
        "nul": ["a\0", "b"],
        "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
        "record": [{"a": 1}, {"a": None}],
        "day": [datetime.date(2020, 1, 1), None],
        "large": pa.array(["x", "y"], pa.large_string()),
        "square": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
    }
    more = {"ragged": [[1], [2, BIG]], "holes": [[BIG, None], None]}
    batch = only_batch(tmp_path, columns | more, transform_spec=spec)._asdict()
    assert {name: batch[name].tolist() for name in columns} == pa.table(columns).to_pydict()
    assert [row.tolist() for row in batch["ragged"]] == more["ragged"]
    assert (batch["holes"][0].tolist(), batch["holes"][1]) == ([BIG, None], None)
    assert batch["square"].dtype == np.int64
    assert all(values.flags.writeable for values in batch.values())


def test_one_long_string_does_not_pad_all_the_others(tmp_path):
    batch = only_batch(tmp_path, {"text": ["x" * 100_000] + ["y"] * 1000})
    assert (batch.text.dtype, batch.text[1]) == (object, "y")


def test_a_transform_can_fill_nulls_add_arrays_and_drop_rows(tmp_path):
    def change(frame):
        frame["n"] = frame["n"].fillna(0)
        frame["masked"] = frame["n"].astype("Int64").where(frame["n"] > 0)
        frame["eye"] = [np.eye(2)] * len(frame)
        return frame[frame["n"] != 5]

    edits = [("masked", np.int64, (), True), ("eye", np.float64, (2, 2), False)]
    batch = only_batch(tmp_path, {"n": [BIG, None, 5]}, transform_spec=TransformSpec(change, edits))
    assert (batch.n.dtype, batch.n.tolist()) == (np.int64, [BIG, 0])
    assert (batch.masked.tolist(), batch.eye.shape) == ([BIG, None], (2, 2, 2))


def test_each_row_group_is_a_batch_and_codecs_are_not_applied(tiny):
    reader = make_batch_reader(tiny, shuffle_row_groups=False)
    batches = list(reader)
    assert reader.batched_output
    assert [batch.id.tolist() for batch in batches] == np.arange(40).reshape(8, 5).tolist()
    field = reader.schema.vec
    assert field.codec.decode(field, batches[1].vec[0]).tolist() == [5, 1]


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (p.in_set({3, 31}, "id"), [3, 31]),
        (p.in_lambda(["id"], lambda column: column.isin([3, 31])), [3, 31]),
        (p.in_negate(p.in_lambda(["id"], operator.gt, 1)), [0, 1]),
        (p.in_reduce([p.in_set({"n0"}, "name"), p.in_lambda(["id"], operator.lt, 4)], all), [0, 3]),
    ],
)
def test_predicates_work_on_batches(tiny, predicate, expected):
    batches = list(make_batch_reader(tiny, predicate=predicate))
    assert sorted(ids(batches)) == expected
    assert all(len(batch.id) and batch.id.dtype == np.int64 for batch in batches)


def test_a_predicate_must_answer_for_each_row(tiny):
    with pytest.raises(ValueError, match="one boolean for each"):
        next(make_batch_reader(tiny, predicate=p.in_lambda(["id"], lambda column: True)))


def test_hive_folders_come_first_and_a_list_of_files_is_sorted(tmp_path):
    pq.write_to_dataset(pa.table({"id": [0, 1, 2], "year": [7, 8, 8]}), tmp_path, ["year"])
    [batch] = make_batch_reader(tmp_path, predicate=p.in_lambda(["year"], lambda y: y in {8}))
    assert (batch._fields, batch.year.tolist()) == (("year", "id"), [8, 8])
    urls = [f"file://{path}" for path in sorted(tmp_path.glob("*/*"), reverse=True)]
    assert ids(make_batch_reader(urls, cur_shard=0, shard_count=2)) == [0]


def test_empty_row_groups_keep_their_number_and_give_no_batch(tmp_path):
    with pq.ParquetWriter(tmp_path / "a.parquet", pa.schema({"id": pa.int64()})) as writer:
        for group in ([], [1], [2]):
            writer.write_table(pa.table({"id": pa.array(group, pa.int64())}))
    reader = make_batch_reader(tmp_path, cur_shard=0, shard_count=2)
    assert [batch.id.tolist() for batch in reader] == [[2]]


@pytest.mark.parametrize(
    "options", [{"schema_fields": ["id", "ve"]}, {"transform_spec": TransformSpec(None, [], ["x"])}]
)
def test_a_warning_points_at_the_line_that_made_the_reader(tiny, options):
    with pytest.warns(UserWarning) as caught:
        make_batch_reader(tiny, **options)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_pattern_that_only_begins_a_name_warns(tiny):
    with pytest.warns(UserWarning, match=r"'ve' selects no field.*Add \.\*.*\['vec'\]"):
        assert list(make_batch_reader(tiny, ["id", "ve"]).schema.fields) == ["id"]
    assert list(make_batch_reader(tiny, ["id", "ve.*"]).schema.fields) == ["id", "vec"]


@pytest.mark.parametrize(
    "wrong",
    [{"num_epochs": "abc"}, {"cur_shard": "0", "shard_count": 1}, {"dataset_url_or_urls": None}],
)
def test_an_argument_of_the_wrong_type_is_a_value_error_and_a_type_error(tiny, wrong):
    with pytest.raises(ValueError) as caught:
        make_batch_reader(**{"dataset_url_or_urls": tiny, **wrong})
    assert isinstance(caught.value, TypeError)


def test_diagnostics_of_a_process_pool_count_row_groups(tiny):
    reader = make_batch_reader(tiny, reader_pool_type="process")
    assert set(reader.diagnostics.values()) == {0}
    assert len(list(reader)) == 8
    counts = {"items_consumed": 8, "items_produced": 8, "items_inprocess": 0}
    assert reader.diagnostics == {"output_queue_size": 0, **counts}
