"""The data source's own objects, called as Spark calls them but with no JVM."""

import pickle

import pytest
from pyspark.sql.datasource import CaseInsensitiveDict
from pyspark.sql.types import DoubleType, IntegerType, StringType, StructType
from wire import example, frames

import recordfeed as rf
from recordfeed.formats.records import catalog, indexing, known
from recordfeed.integrations.spark import TFRecordDataSource
from recordfeed.source import partitions
from recordfeed.tools.index import index as write_index


def reader_of(path, **options):
    data_source = TFRecordDataSource(CaseInsensitiveDict({"path": str(path), **options}))
    schema = data_source.schema()
    return pickle.loads(pickle.dumps(data_source)).reader(schema)


def rows_of(reader, tasks):
    reader, tasks = pickle.loads(pickle.dumps((reader, tasks)))
    return [row for each in tasks for batch in reader.read(each) for row in batch.to_pylist()]


@pytest.fixture
def late(tmp_path, monkeypatch):
    """Data that counts as large, with a feature that its sample misses."""
    for module, name in (partitions, "CHEAP_BYTES"), (known, "EXACT_BYTES"):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(indexing, "_SAMPLE_BYTES", 1)
    data = frames(example({"id": 1})) * 9_999 + frames(example({"id": 2, "late": 3}))
    (tmp_path / "a").write_bytes(data)
    return tmp_path / "a"


def test_a_feature_that_the_sample_missed_is_never_dropped(late):
    reader = reader_of(late)
    with pytest.raises(rf.SchemaError, match="has the feature 'late', which the schema lacks"):
        rows_of(reader, reader.partitions())


@pytest.mark.parametrize("options", [{"schema": "exact"}, {"columns": "id, late"}])
def test_asking_for_it_or_for_the_exact_schema_finds_it(late, options):
    reader = reader_of(late, **options)
    assert rows_of(reader, reader.partitions())[-2:] == [
        {"id": 1, "late": None},
        {"id": 2, "late": 3},
    ]


def test_a_given_schema_may_leave_features_out_but_not_contradict_them(late):
    data_source = TFRecordDataSource(CaseInsensitiveDict({"path": str(late)}))
    reader = data_source.reader(StructType().add("id", IntegerType()))
    assert rows_of(reader, reader.partitions())[-2:] == [{"id": 1}, {"id": 2}]
    reader = data_source.reader(StructType().add("id", StringType()))
    with pytest.raises(rf.SchemaError, match="Correct the schema"):
        rows_of(reader, reader.partitions())


def test_large_data_is_cut_only_by_an_index_which_no_task_needs(late, tmp_path, monkeypatch):
    with pytest.warns(rf.DataWarning, match="each file is read by one task"):
        assert len(reader_of(late, partitionBytes="100k").partitions()) == 1
    write_index(rf.open(late), index := tmp_path / "shared.rfindex")
    monkeypatch.setenv("RECORDFEED_CACHE", str(tmp_path / "another machine"))
    monkeypatch.setattr(catalog, "build_index", None)
    reader = reader_of(late, partitionBytes="100k", index=str(index))
    assert len(tasks := reader.partitions()) == 4
    index.unlink()
    assert len(rows_of(reader, tasks)) == 10_000


def test_small_files_share_a_task_and_the_reader_holds_no_list_of_them(tmp_path):
    rf.write([{"id": i} for i in range(200)], tmp_path / "a@200")
    reader = reader_of(tmp_path)
    assert len(tasks := reader.partitions()) == 1
    assert rows_of(reader, tasks) == [{"id": i} for i in range(200)]
    assert b"a-00100" not in pickle.dumps(reader)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recordType": "Row"}, "recordType must be one of"),
        ({"partitionBytes": "lots"}, "partitionBytes must be a size"),
        ({"codec": "org.apache.hadoop.io.compress.LzoCodec"}, "Use one of none"),
        ({"columns": "idd"}, "Did you mean 'id'"),
    ],
)
def test_a_bad_option_is_named(late, options, message):
    with pytest.raises((ValueError, rf.SchemaError), match=message):
        reader_of(late, **options)


def test_another_container_is_read_and_written(tmp_path):
    rows = [{"id": number} for number in range(1000)]
    options = {"path": str(tmp_path), "container": "bagz", "codec": "zstd"}
    schema = StructType().add("id", IntegerType())
    writer = TFRecordDataSource(CaseInsensitiveDict(options)).writer(schema, False)
    writer._job.commit([writer._job.write(0, rows)])
    assert len(list(tmp_path.glob("*.bagz"))) == 1
    reader = reader_of(tmp_path, partitionBytes="5000")
    assert len(tasks := reader.partitions()) > 3
    assert rows_of(reader, tasks) == rows


def test_a_given_float_column_takes_the_integers_that_it_holds(tmp_path):
    (tmp_path / "a").write_bytes(frames(example({"x": 1.5}), example({"x": 2})))
    data_source = TFRecordDataSource(CaseInsensitiveDict({"path": str(tmp_path)}))
    reader = data_source.reader(StructType().add("x", DoubleType()))
    assert rows_of(reader, reader.partitions()) == [{"x": 1.5}, {"x": 2.0}]


@pytest.mark.parametrize(
    ("options", "suffix"),
    [
        ({}, ".tfrecord"),
        ({"container": "tfrecord", "codec": "org.apache.hadoop.io.compress.GzipCodec"}, ".gz"),
    ],
)
def test_the_codec_is_hadoops_and_never_comes_from_the_folders_name(tmp_path, options, suffix):
    options = CaseInsensitiveDict({"path": str(tmp_path / "out.zst"), **options})
    writer = TFRecordDataSource(options).writer(StructType().add("id", IntegerType()), False)
    writer._job.commit([writer._job.write(0, [{"id": 1}])])
    assert [path.suffix for path in tmp_path.glob("*/part-*")] == [suffix]
    assert list(rf.open(tmp_path / "out.zst")) == [{"id": 1}]


def test_the_remedy_for_a_column_in_conflict_is_one_that_reaches_the_reader(tmp_path):
    (tmp_path / "a").write_bytes(frames(example({"id": 0, "x": 1}), example({"id": 1, "x": b"a"})))

    def read(**options):
        data = TFRecordDataSource(CaseInsensitiveDict(path=str(tmp_path / "a"), **options))
        reader = data.reader(data.schema())
        batches = (batch for part in reader.partitions() for batch in reader.read(part))
        return [row for batch in batches for row in batch.to_pylist()]

    with pytest.raises(rf.SchemaError, match=r'other columns with \.option\("columns"'):
        read()
    assert read(columns="id") == [{"id": 0}, {"id": 1}]
