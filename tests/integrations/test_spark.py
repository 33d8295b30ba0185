"""The data source and the RDD on real Spark. A query takes seconds, so each test asks several."""

import gzip
import os

import numpy as np
import packers
import pytest
from engines import spark  # noqa: F401
from pyspark.errors import PySparkException
from wire import example, frames

import recordfeed as rf
from recordfeed.integrations.spark import records_rdd, register

ROWS = [
    {"id": i, "x": i / 2, "text": f"row {i}", "pair": [i, -i], "ids": [7] * (i % 3)}
    for i in range(3000)
]


@pytest.fixture(scope="module")
def session(spark):  # noqa: F811
    register(spark)
    return spark


@pytest.fixture
def data(tmp_path):
    rf.write(ROWS, tmp_path / "data.tfrecord")
    return str(tmp_path / "data.tfrecord")


def load(session, path, schema=None, **options):
    return session.read.load(path, "tfrecord", schema, **options)


def test_one_file_is_read_by_several_tasks_in_order(session, data):
    limit = os.path.getsize(data) // 3 + 1
    df = load(session, data, strings="text", partitionBytes=limit)
    assert df.schema.simpleString() == (
        "struct<id:bigint,ids:array<bigint>,pair:array<bigint>,text:string,x:float>"
    )
    table = df.selectExpr("*", "spark_partition_id() as task").toArrow()
    assert table.drop_columns("task").to_pylist() == ROWS
    assert set(table["task"].to_pylist()) == {0, 1, 2}


def test_a_given_schema_projects_and_narrows(session, data):
    table = load(session, data, "x double, id int, absent string").toArrow()
    assert table.to_pylist() == [{"x": r["x"], "id": r["id"], "absent": None} for r in ROWS]


def test_folders_are_columns_and_feature_lists_are_kept(session, tmp_path):
    folders = {"day=1/lang=a%20b": 1, "day=2/lang=__HIVE_DEFAULT_PARTITION__": 2}
    for folder, number in folders.items():
        (tmp_path / folder).mkdir(parents=True)
        payload = example({"id": number, "other": 0, "no": None}, {"steps": [[1, 2], [number]]})
        (tmp_path / folder / "part-0.gz").write_bytes(gzip.compress(frames(payload)))
    df = load(session, str(tmp_path), columns="lang,id,steps,no,day", recordType="SequenceExample")
    assert [tuple(row) for row in df.collect()] == [
        ("a b", 1, [[1, 2], [1]], None, 1),
        (None, 2, [[1, 2], [2]], None, 2),
    ]


def test_damage_fails_the_query_unless_it_is_skipped(session, tmp_path):
    data = bytearray(frames(b"one", b"two", b"six"))
    data[19 + 12] ^= 1
    (path := tmp_path / "bad").write_bytes(data)
    with pytest.raises(PySparkException, match="record 1 at byte 19 fails its checksum"):
        load(session, str(path), recordType="ByteArray").collect()
    df = load(session, str(path), recordType="ByteArray", onDamage="skip")
    assert [row.byteArray for row in df.collect()] == [b"one", b"six"]


def test_tensorflow_reads_what_was_written_and_overwriting_replaces(session, tmp_path):
    import tensorflow as tf

    (tmp_path / "out").mkdir()
    rf.write([{"id": -1}], tmp_path / "out/old.tfrecord")
    df = session.range(0, 100, 1, 2).selectExpr(
        "id", "string(id) as text", "array(float(id), float(0.5)) as xs", "nullif(id, 3) as odd"
    )
    codec = "org.apache.hadoop.io.compress.GzipCodec"
    df.write.save(str(tmp_path / "out"), "tfrecord", "overwrite", codec=codec)

    success, *parts = sorted((tmp_path / "out").iterdir())
    assert success.name == "_SUCCESS" and [p.suffixes for p in parts] == [[".tfrecord", ".gz"]] * 2
    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "odd": tf.io.FixedLenFeature([], tf.int64, -1),
        "text": tf.io.FixedLenFeature([], tf.string),
        "xs": tf.io.FixedLenFeature([2], tf.float32),
    }
    (payloads,) = tf.data.TFRecordDataset(list(map(str, parts)), "GZIP").batch(1000)
    found = {name: value.numpy() for name, value in tf.io.parse_example(payloads, spec).items()}
    assert found["id"].tolist() == list(range(100))
    assert found["odd"].tolist() == [-1 if i == 3 else i for i in range(100)]
    assert found["text"].tolist() == [b"%d" % i for i in range(100)]
    assert np.array_equal(found["xs"], [[i, 0.5] for i in range(100)])


def test_snappy_is_written_and_every_codec_is_read_in_parts(session, tmp_path):
    codec = "org.apache.hadoop.io.compress.SnappyCodec"
    session.range(0, 50, 1, 1).write.save(str(tmp_path / "out"), "tfrecord", "append", codec=codec)
    (part,) = (tmp_path / "out").glob("part-*.tfrecord.snappy")
    # Spark's own reader of whole files unpacks it with Hadoop's codec. Text keeps the ASCII.
    (text,) = session.read.text(str(part), wholetext=True).first()
    assert text.count("\x02id") == 50

    for number, (name, pack) in enumerate(packers.MEMBERS.items(), 1):
        data = frames(*(example({"id": 50 * number + n}) for n in range(50)))
        (tmp_path / "out" / name).write_bytes(b"".join(map(pack, packers.cut(data, 500))))
    df = load(session, str(tmp_path / "out"), partitionBytes=600)
    assert sorted(row.id for row in df.collect()) == list(range(350))


def test_a_failed_job_leaves_the_old_output_alone(session, tmp_path):
    rf.write([{"id": -1}], tmp_path / "old.tfrecord")
    df = session.range(0, 100, 1, 3).selectExpr("if(id = 99, raise_error('no luck'), id) as id")
    with pytest.raises(Exception, match="no luck"):
        df.write.save(str(tmp_path), "tfrecord", "overwrite")
    assert rf.open(tmp_path).to_arrow().to_pylist() == [{"id": -1}]
    assert not (tmp_path / "_SUCCESS").exists()


def test_a_column_that_cannot_be_stored_is_refused_before_any_task(session, tmp_path):
    df = session.sql("select current_date() as day")
    with pytest.raises(PySparkException, match="Column 'day' holds date32"):
        df.write.save(str(tmp_path / "out"), "tfrecord", "append")
    assert not (tmp_path / "out").exists()


def test_records_rdd_has_a_partition_for_each_split(session, data):
    conf = {"mapreduce.input.fileinputformat.split.maxsize": str(os.path.getsize(data) // 2 + 1)}
    first, second = records_rdd(session.sparkContext, data, conf).glom().collect()
    assert first and second
    assert first + second == [(payload, None) for payload in rf.open(data).records()]


def test_hadoops_own_files_read_right(session, corpus):
    paths = [str(corpus / "hadoop" / name) for name in ("tf-records", "zipped-tf-records")]
    expected = [rf.parse_example(p)["data"].tolist() for p in rf.open(paths[0]).records()]
    assert len(expected) == 5
    assert [row.data for row in load(session, paths).collect()] == expected * 2


def test_split_chooses_files_by_name(session, tmp_path):
    rf.write(ROWS[:2], tmp_path / "train.tfrecord")
    rf.write(ROWS[2:3], tmp_path / "test.tfrecord")
    assert [row.id for row in load(session, str(tmp_path), split="test").collect()] == [2]


def test_a_streams_output_gives_only_what_it_committed(session, tmp_path):
    rf.write({"id": [1, 2], "day": ["a b:%", "c"]}, tmp_path / "in/a.parquet")
    out = tmp_path / "out put"
    rows = session.readStream.schema("id long, day string").parquet(str(tmp_path / "in"))
    writer = rows.writeStream.partitionBy("day").option("checkpointLocation", str(tmp_path / "at"))
    writer.trigger(availableNow=True).start(str(out)).awaitTermination()
    rf.write({"id": [2]}, out / "day=c/part-00000-abandoned.parquet")
    with pytest.warns(rf.DataWarning, match="abandoned.parquet is left out"):
        assert list(rf.open(out)) == [{"id": 1, "day": "a b:%"}, {"id": 2, "day": "c"}]
