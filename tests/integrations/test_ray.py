"""The Datasource, the Datasink and `--engine ray`, on one real cluster."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import imagecodecs
import numpy as np
import packers
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tar_data
from commands import ok, run
from engines import local_ray
from wire import example, frames

import recordfeed as rf

ROWS = [
    {"id": i, "text": b"row %d" % i, "pair": [i, -i], "ids": [7] * (i % 3)} for i in range(3000)
]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with local_ray(tmp_path_factory.mktemp("home")) as address:
        yield address


@pytest.fixture
def engine(address):
    from recordfeed.integrations import ray

    return ray


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A relative path, which means nothing in a worker's own working directory."""
    monkeypatch.chdir(tmp_path)
    rf.write(ROWS, "data@2.tfrecord")
    return "data-*"


def test_files_are_cut_and_each_record_comes_once(engine, data):
    import ray

    source = engine.Datasource(data, partition_bytes=50_000)
    assert len(source.get_read_tasks(1)) > 4
    ds = ray.data.read_datasource(source, override_num_blocks=2)
    rows = sorted(ds.take_all(), key=lambda row: row["id"])
    assert [row | {"pair": list(row["pair"])} for row in rows] == ROWS
    assert ds.count() == 3000
    assert ds.take_batch(10)["pair"].shape == (10, 2)


def test_selected_columns_are_the_only_ones_decoded(engine, tmp_path):
    rf.write([{"id": i, "wide": 1000} for i in range(10)], tmp_path / "a")
    ds = engine.read(tmp_path / "a", schema=pa.schema({"id": pa.int64(), "wide": pa.int8()}))
    assert ds.select_columns(["id"]).take_all() == [{"id": i} for i in range(10)]
    with pytest.raises(rf.SchemaError, match="'wide'"):
        ds.take_all()


def test_a_view_of_parquet_is_a_source_too(engine, tmp_path):
    rf.write(ROWS, tmp_path / "a@3.parquet")
    view = rf.open(tmp_path).filter(pc.field("id") >= 2990)
    assert engine.read(view, columns=["id"]).take_all() == [{"id": i} for i in range(2990, 3000)]


def test_steps_of_episodes_that_cross_files_are_made_in_the_tasks(engine, tmp_path):
    rf.write([{"id": n, "episode": n // 70} for n in range(3000)], tmp_path / "a@4.parquet")
    view = rf.open(tmp_path).steps(offsets={"id": range(3)}, episode="episode")
    rows = engine.read(view, partition_bytes=1).take_all()
    expected = [[min(n + k, n // 70 * 70 + 69, 2999) for k in range(3)] for n in range(3000)]
    assert sorted(list(row["id"]) for row in rows) == expected


def test_prepared_records_are_made_in_the_tasks(engine, data):
    view = rf.open(data).rename({"id": "n"}).cast({"n": pa.int16()})
    view = view.map(lambda batch: {"count": batch["ids"].lengths}, columns=["ids"])
    view = view.filter(lambda batch: batch["n"] % 1000 == 1, columns=["n"])
    rows = engine.read(view, columns=["n", "count"], partition_bytes=100_000).take_all()
    assert sorted((row["n"], row["count"]) for row in rows) == [(1, 1), (1001, 2), (2001, 0)]
    lock = threading.Lock()
    with pytest.raises(Exception, match=r"filter\(<lambda>\) must go to another process"):
        engine.read(view.filter(lambda batch: lock and batch["n"] > 0)).take_all()


def test_count_leaves_out_skipped_records(engine, tmp_path):
    data = bytearray(frames(*(example({"id": i}) for i in range(5))))
    data[-5] ^= 1
    (tmp_path / "a").write_bytes(data)
    assert engine.read(tmp_path / "a", on_damage="skip").count() == 4
    with pytest.raises(rf.CorruptRecordError, match="record 4"):
        engine.read(tmp_path / "a").count()


def test_tensorflow_reads_what_was_written(engine, tmp_path):
    import ray
    import tensorflow as tf

    ds = ray.data.range(100, override_num_blocks=3).map_batches(
        lambda batch: {"id": batch["id"], "grid": np.ones((len(batch["id"]), 2, 2), np.float32)}
    )
    engine.write(ds, tmp_path, compression="gzip")
    success, *parts = sorted(tmp_path.iterdir())
    assert success.name == "_SUCCESS" and len(parts) > 1
    (payloads,) = tf.data.TFRecordDataset(list(map(str, parts)), "GZIP").batch(1000)
    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "grid": tf.io.FixedLenFeature([2, 2], tf.float32),
    }
    found = tf.io.parse_example(payloads, spec)
    assert sorted(found["id"].numpy()) == list(range(100))
    assert np.array_equal(found["grid"], np.ones((100, 2, 2)))


def test_a_failed_write_publishes_nothing(engine, tmp_path):
    import ray

    rf.write([{"id": -1}], tmp_path / "old.tfrecord")
    ds = ray.data.range(9, override_num_blocks=3).map(lambda row: {"id": 1 // (8 - int(row["id"]))})
    with pytest.raises(Exception, match="by zero"):
        engine.write(ds, tmp_path, overwrite=True)
    assert rf.open(tmp_path).to_arrow().to_pylist() == [{"id": -1}]


def test_an_index_from_the_cluster_equals_a_local_one(address, data, tmp_path, monkeypatch):
    assert ok("index", data, "-o", "a.rfindex", "--engine", "ray", "--json").json["records"] == 3000
    monkeypatch.setenv("RECORDFEED_CACHE", str(tmp_path / "another"))
    ok("index", data, "-o", "b.rfindex")
    assert (tmp_path / "a.rfindex").read_bytes() == (tmp_path / "b.rfindex").read_bytes()
    ok("index", data, "--format", "dali", "-o", "texts", "--engine", "ray")
    assert len(rf.open(data, index="texts")) == 3000


@pytest.mark.parametrize("out", ["out@3.tfrecord.gz", "out@2.parquet", "out.tfrecord"])
def test_convert_on_the_cluster_gives_the_same_shards(address, data, out):
    there = ok("convert", data, f"ray/{out}", "--engine", "ray", "--json").json["paths"]
    here = ok("convert", data, f"local/{out}", "--json").json["paths"]
    assert sorted(os.listdir("ray")) == sorted(os.listdir("local"))
    for ours, theirs in zip(there, here, strict=True):
        assert rf.open(ours).to_arrow() == rf.open(theirs).to_arrow()


def test_images_are_shrunk_and_checked_on_the_cluster(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = imagecodecs.jpeg8_encode(np.zeros((40, 60, 3), np.uint8))
    rf.write([{"id": i, "image": b"<html>" if i == 7 else photo} for i in range(20)], "in@2")
    there = ok("convert", "in@2", "ray@3", "--image-side", 20, "--engine", "ray")
    assert "in-00000-of-00002: record 7 " in there.err and "copied as it is" in there.err
    ok("convert", "in@2", "local@3", "--image-side", 20)
    assert list(rf.open("ray@3").records()) == list(rf.open("local@3").records())
    assert rf.Image()(rf.open("ray@3")[0]["image"]).shape == (20, 30, 3)
    checked = run("verify", "ray@3", "--decode", "--engine", "ray")
    assert (checked.status, checked.out) == (1, run("verify", "ray@3", "--decode").out)


def test_an_error_on_a_worker_is_told_plainly(address, tmp_path):
    rf.write(ROWS, tmp_path / "a@2.gz")
    result = run("index", tmp_path, "--format", "dali", "-o", tmp_path / "x", "--engine", "ray")
    assert result.status == 1 and "Traceback" not in result.err
    assert "is gzip, and a text index is for plain files" in result.err


def test_the_command_joins_the_cluster_at_ray_address(address, data):
    with open("data-00001-of-00002.tfrecord", "r+b") as file:
        file.seek(1000)
        file.write(b"\xff\xfe")
    assert address.startswith("127.0.0.1:")
    done = subprocess.run(
        [sys.executable, "-m", "recordfeed", "verify", data, "--engine", "ray"],
        env=os.environ | {"RAY_ADDRESS": address},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, run("verify", data).out), done.stderr
    assert "FAILED: 1 damaged place" in done.stdout


@pytest.mark.parametrize("format", ["bagz", "array_record"])
def test_other_containers_are_written_and_read_in_parts(engine, data, format):
    import ray

    engine.write(engine.read(data), format, format=format, compression="zstd")
    source = engine.Datasource(format, partition_bytes=50_000, columns=["id"])
    assert len(source.get_read_tasks(1)) > 4
    assert sorted(row["id"] for row in ray.data.read_datasource(source).take_all()) == [
        *range(3000)
    ]


def test_zstd_is_written_and_every_codec_is_read_in_parts(engine, data):
    import ray

    engine.write(engine.read(data, columns=["id"]), "out", compression="zstd")
    assert {path.suffix for path in Path("out").glob("part-*")} == {".zst"}
    for number, (name, pack) in enumerate(packers.MEMBERS.items(), 60):
        plain = frames(*(example({"id": 50 * number + n}) for n in range(50)))
        Path("out", name).write_bytes(b"".join(map(pack, packers.cut(plain, 500))))
    source = engine.Datasource("out", partition_bytes=600)
    found = ray.data.read_datasource(source).take_all()
    assert sorted(row["id"] for row in found) == list(range(3300))


def test_webdataset_is_read_in_parts(engine, tmp_path):
    import ray

    rows = tar_data.samples(100)
    path = tar_data.put(tmp_path / "a.tar", tar_data.shard(rows))
    source = engine.Datasource(str(path), partition_bytes=100_000)
    assert len(source.get_read_tasks(1)) > 4
    assert sorted(ray.data.read_datasource(source).take_all(), key=lambda r: r["__key__"]) == rows


def test_hugging_face_and_lerobot_keep_their_meaning_on_workers(engine, tmp_path):
    from hugging_face_data import FEATURES, lerobot, load, row, save

    path = save(tmp_path / "hub" / "a.parquet", map(row, range(40)))
    ok("convert", path, tmp_path / "out@2.parquet", "--engine", "ray")
    assert load(*sorted(tmp_path.glob("out-*"))).features == FEATURES
    scores = engine.read(path, columns=["meta/score"], partition_bytes=1).take_all()
    assert sorted(each["meta"]["score"] for each in scores) == [n / 2 for n in range(40)]
    frames = engine.read(lerobot(tmp_path / "robot", 3, [3, 4, 5]), partition_bytes=1)
    assert sorted(each["index"] for each in frames.take_all()) == [*range(12)]


def test_packed_rows_cross_partitions_and_come_once(engine, data):
    packed = rf.open(data).pack("ids", 64, eos=2)
    rows = engine.read(packed, partition_bytes=50_000).take_all()
    found = sorted([list(row[name]) for name in packed.schema.names] for row in rows)
    assert found == sorted([*row.values()] for row in packed.to_arrow().to_pylist())
