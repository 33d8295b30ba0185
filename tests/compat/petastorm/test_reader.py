"""make_reader: what it gives, in which order, and how it ends and fails."""

import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from petastorm_data import PACKAGE, TINY, assert_small_rows, ids, write_tiny

from recordfeed.compat.petastorm import NoDataAvailableError, TransformSpec, make_reader
from recordfeed.compat.petastorm.codecs import DataframeColumnCodec
from recordfeed.compat.petastorm.ngram import NGram
from recordfeed.compat.petastorm.predicates import in_lambda, in_pseudorandom_split, in_set
from recordfeed.compat.petastorm.selectors import SingleIndexSelector
from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField
from recordfeed.core.errors import CorruptRecordError, DataWarning, DecodeError, FormatError
from recordfeed.formats.petastorm.store import SCHEMA_KEY

ALL = list(range(40))


def test_a_store_written_by_petastorm_reads_right_in_every_field(corpus):
    assert_small_rows(list(make_reader(f"file://{corpus}/petastorm-0.13.1")))


@pytest.mark.parametrize("version", ["0.4.0", "0.5.1", "0.6.0", "0.7.6"])
def test_old_stores_give_their_declared_types(corpus, version):
    with make_reader(corpus / "petastorm-legacy" / version) as reader:
        rows = list(reader)
    assert sorted(ids(rows)) == list(range(100))
    for row in rows:
        assert row.partition_key == f"p_{row.id // 10}"
        for value, field in zip(row, reader.schema.fields.values(), strict=True):
            if value is not None:
                assert (value.dtype.type if field.shape else type(value)) is field.numpy_dtype
                assert np.ndim(value) == len(field.shape)


def test_reading_imports_neither_spark_nor_a_framework(small):
    program = (
        f"import sys; from {PACKAGE} import make_reader; print(len(list(make_reader(sys.argv[1]))),"
        "{'pyspark', 'petastorm', 'torch', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, small]) == b"60 set()\n"


def test_fields_come_as_listed_and_then_regex_matches_in_schema_order(small):
    reader = make_reader(small, ["png_gray.*", TINY.id, "s_int8|id"])
    assert next(reader)._fields == ("id", "s_int8", "png_gray8", "png_gray16")
    with pytest.raises(RuntimeError, match="matches none"), pytest.warns(match="whole name"):
        make_reader(small, ["png"])


def test_rows_pickle(tiny):
    row = next(make_reader(tiny, ["id", "name"]))
    copy = pickle.loads(pickle.dumps(row))
    assert (type(copy), copy) == (type(row), row)


@pytest.mark.parametrize("slices", [1, 2, 7])
@pytest.mark.parametrize("shuffle_rows", [False, True])
def test_each_epoch_has_each_row_once_in_an_order_of_its_own(tiny, shuffle_rows, slices):
    options = {"shuffle_rows": shuffle_rows, "shuffle_row_drop_partitions": slices}
    epochs = np.reshape(ids(make_reader(tiny, num_epochs=3, seed=1, **options)), (3, 40))
    assert (np.sort(epochs) == ALL).all()
    assert len(set(map(tuple, epochs))) == 3


def test_seed_zero_fixes_the_order_whatever_the_pool(tiny):
    def order(**options):
        return ids(make_reader(tiny, shuffle_rows=True, **options))

    pools = [order(seed=0, reader_pool_type=pool) for pool in ("dummy", "thread", "process")]
    assert pools[0] == pools[1] == pools[2] == order(shard_seed=0) != order(seed=1)
    assert order() != order()


def test_shuffle_rows_gives_row_groups_of_one_size_different_orders(tiny):
    groups = np.reshape(ids(make_reader(tiny, shuffle_rows=True, seed=3)), (8, 5))
    assert len({tuple(group % 5) for group in groups}) > 4


def test_reset_needs_the_end_and_then_gives_a_new_order(tiny):
    reader = make_reader(tiny, seed=0)
    with pytest.raises(NotImplementedError):
        reader.reset()
    first = ids(reader)
    assert reader.last_row_consumed and ids(reader) == []
    reader.reset()
    assert not reader.last_row_consumed
    second = ids(reader)
    assert second != first and sorted(second) == ALL


def test_leaving_the_block_ends_the_threads_and_reading(tiny):
    before = set(threading.enumerate())
    with make_reader(tiny, num_epochs=None) as reader:
        assert len([reader.next() for _ in range(101)]) == 101
    assert set(threading.enumerate()) <= before
    with pytest.raises(RuntimeError, match="stopped"):
        next(reader)


def test_threads_that_share_a_reader_get_each_row_once(tiny):
    reader = make_reader(tiny, num_epochs=20)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(np.concatenate(list(pool.map(ids, [reader] * 4)))) == sorted(ALL * 20)


def test_more_shards_than_row_groups_is_an_error(tiny):
    with pytest.raises(NoDataAvailableError, match="9 shards but only 8"):
        make_reader(tiny, cur_shard=0, shard_count=9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cur_shard": 2, "shard_count": 2}, "not below"),
        ({"cur_shard": 0}, "both"),
        ({"num_epochs": 0}, "at least 1"),
        ({"reader_pool_type": "fibre"}, "must be one of"),
        ({"predicate": lambda row: True}, "PredicateBase"),
        ({"predicate": in_set([1], "nope")}, "nope"),
        ({"filters": [("nope", "=", 1)]}, "nope"),
        ({"filters": [("id", "~", 1)]}, "Cannot apply"),
        ({"filters": [("id", "=", "one")]}, "Cannot apply"),
        ({"schema_fields": "id"}, "a list"),
        ({"cache_type": "local-disk"}, "cache_size_limit"),
        ({"rowgroup_selector": SingleIndexSelector("by_id", [1])}, "build_rowgroup_index"),
    ],
)
def test_bad_arguments_are_refused_at_once(tiny, options, message):
    with pytest.raises(ValueError, match=message):
        make_reader(tiny, **options)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([("id", ">=", 57)], [57, 58, 59]),
        ([("part", "=", "p_1"), ("s_int32", "<", 8000)], [1, 4, 7]),
        ([[("part", "=", "p_1"), ("id", "<", 2)], [("s_str", "in", {"récord 9"})]], [1, 9]),
        ([("null_int64", "=", 2**60 + 1)], [1]),
        ([[("id", "in", [])], [("id", "=", 2)]], [2]),
    ],
)
def test_filters_apply_to_every_column(small, filters, expected):
    assert sorted(ids(make_reader(small, ["id"], filters=filters))) == expected


def test_a_filter_on_folders_takes_a_number_or_its_text(tmp_path):
    write_tiny(tmp_path, range(4), partition_by=["id"])
    assert ids(make_reader(tmp_path, filters=[("id", "=", "2")])) == [2]


def test_a_selector_keeps_its_meaning_under_filters(small):
    selector = SingleIndexSelector("by_id", [59])
    reader = make_reader(small, rowgroup_selector=selector, filters=[("part", "=", "p_2")])
    assert ids(reader) == list(range(32, 60, 3))


def test_a_predicate_may_use_a_field_that_is_not_read(tiny):
    rows = list(make_reader(tiny, ["name"], predicate=in_lambda(["vec"], lambda v: v[0] == 4)))
    assert rows == [("n1",)]


def test_a_split_has_petastorms_members_and_its_parts_cover_everything(tiny):
    parts = [in_pseudorandom_split([0.5, 0.5], part, "id") for part in (0, 1)]
    first, second = (sorted(ids(make_reader(tiny, predicate=part))) for part in parts)
    assert first[:9] == [0, 1, 3, 5, 6, 10, 12, 13, 19]
    assert sorted(first + second) == ALL


def test_a_split_hashes_a_large_float32_as_old_numpy_spelled_it():
    split = in_pseudorandom_split([0.5, 0.5], 0, "x")
    for value in range(10**7, 10**7 + 20):
        assert split.do_include({"x": np.float32(value)}) == split.do_include({"x": f"{value}.0"})


def test_an_endless_reader_that_matches_nothing_says_so(tiny):
    with pytest.raises(NoDataAvailableError):
        next(make_reader(tiny, num_epochs=None, predicate=in_set([-1], "id")))
    with pytest.warns(DataWarning, match="No row group"):
        assert ids(make_reader(tiny, num_epochs=None, filters=[("id", "<", 0)])) == []


def test_selected_fields_drops_the_rest(tiny):
    for func in (None, lambda row: row):
        spec = TransformSpec(func, selected_fields=["name", "id"])
        assert next(make_reader(tiny, shuffle_row_groups=False, transform_spec=spec)) == ("n0", 0)


def test_a_transform_that_adds_an_undeclared_field_is_told_how_to_declare_it(tiny):
    with pytest.raises(ValueError, match=r"adds \['new'\].*edit_fields"):
        next(make_reader(tiny, transform_spec=TransformSpec(lambda row: {**row, "new": 1})))


def test_after_an_error_the_reader_goes_on_from_the_same_row(tiny):
    failures = [OSError("once")]

    def flaky(row):
        if row["id"] == 12 and failures:
            raise failures.pop()
        return row

    reader = make_reader(tiny, shuffle_row_groups=False, transform_spec=TransformSpec(flaky))
    before = [next(reader) for _ in range(10)]
    with pytest.raises(OSError, match="once"):
        next(reader)
    assert ids(before) + ids(reader) == ALL


def test_a_damaged_page_is_an_error_each_time_and_never_the_end(tmp_path):
    [path] = write_tiny(tmp_path).glob("*.parquet")
    column = pq.read_metadata(path).row_group(1).column(2)
    data = bytearray(path.read_bytes())
    data[column.data_page_offset - 1] ^= 1
    path.write_bytes(data)
    reader = make_reader(tmp_path, shuffle_row_groups=False)
    assert ids(next(reader) for _ in range(5)) == ALL[:5]
    for _ in range(2):
        with pytest.raises(CorruptRecordError, match=path.name):
            next(reader)


def test_a_cell_that_does_not_decode_is_named_by_file_and_row(tmp_path):
    [path] = write_tiny(tmp_path).glob("*.parquet")
    rows = pq.read_table(path).to_pylist()
    rows[17]["vec"] = b"junk"
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=5)
    with pytest.raises(DecodeError, match=f"{path.name}: record 17: feature 'vec'"):
        list(make_reader(tmp_path, shuffle_rows=True))


class Length(DataframeColumnCodec):
    def encode(self, unischema_field, value):
        return "x" * value

    def decode(self, unischema_field, value):
        return len(value)


def test_a_pickle_that_names_other_code_is_refused_and_a_schema_can_be_passed(tiny, tmp_path):
    store, trace = shutil.copytree(tiny, tmp_path / "store"), tmp_path / "trace"
    keys = {SCHEMA_KEY: f"cos\nmkdir\n(V{trace}\ntR.".encode()}
    pq.write_metadata(pa.schema([("id", pa.int64())], keys), store / "_common_metadata")
    with pytest.raises(FormatError, match=r"os\.mkdir.*unischema="):
        make_reader(store)
    schema = Unischema("Mine", [TINY.id, UnischemaField("name", np.int32, (), Length())])
    assert next(make_reader(store, shuffle_row_groups=False, unischema=schema)) == (0, 2)
    assert not trace.exists()


def test_plain_parquet_reads_by_row_with_a_warning(tmp_path):
    table = pa.table({"n": [2**53 + 1, None], "xs": [[1], [2, 3]], "odd name": [{"a": 1}, None]})
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="plain Parquet"):
        first, second = make_reader(tmp_path)
    assert (first.n, second.n, second.xs.tolist(), first[2]) == (2**53 + 1, None, [2, 3], {"a": 1})


@pytest.mark.parametrize("filesystem", [pyarrow.fs.LocalFileSystem(), fsspec.filesystem("file")])
def test_a_local_filesystem_object_is_accepted(tiny, filesystem):
    assert sorted(ids(make_reader(f"file://{tiny}", filesystem=filesystem))) == ALL


def test_a_store_is_written_and_read_through_fsspec(tmp_path):
    url = write_tiny(f"memory://{tmp_path.name}/store", partition_by=["name"])
    assert sorted(ids(make_reader(url, filesystem=fsspec.filesystem("memory")))) == ALL


def test_the_dataset_attribute_is_the_whole_store(tiny):
    dataset = make_reader(tiny, ["id"]).dataset
    assert (len(dataset), dataset[7]["vec"].tolist()) == (40, [7, 1])


def starts(reader):
    return [int(window[0].id) for window in reader]


def test_ngram_windows_stay_inside_row_groups_whatever_the_shuffle(tiny):
    expected = [i for i in ALL if i % 5 < 3]
    for options in ({}, {"shuffle_rows": True}, {"shuffle_row_drop_partitions": 4}):
        windows = list(make_reader(tiny, NGram({0: ["id"], 2: ["vec"]}, 1, "id"), **options))
        assert sorted(starts(windows)) == expected
        assert all(w[2].vec[0] == w[0].id + 2 and w[1] == () for w in windows)


def test_an_ngram_need_not_list_its_timestamp(tiny):
    reader = make_reader(tiny, NGram({0: ["name"], 1: ["name"]}, 1, "id"), shuffle_row_groups=False)
    assert next(reader) == {0: ("n0",), 1: ("n1",)}


def test_falling_timestamps_are_an_error(tmp_path):
    reader = make_reader(write_tiny(tmp_path, [1, 3, 2]), NGram({0: ["id"], 1: ["id"]}, 5, "id"))
    with pytest.raises(NotImplementedError, match="2 follows 3"):
        next(reader)
