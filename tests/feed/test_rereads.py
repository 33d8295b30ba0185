"""Layouts that cost more than twice a rank's share bring a warning, and its remedy works."""

import gzip
import random
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ok
from feed_data import ids
from tfds_data import numbered

import recordfeed as rf
from recordfeed.feed import feedable, overruns
from recordfeed.formats.records import content
from recordfeed.storage.local import LocalFile

KIB = 1 << 10
COUNT = 12_000
WINDOW = {"window_bytes": 128 * KIB}

pytestmark = pytest.mark.filterwarnings("error::recordfeed.DataWarning")


@pytest.fixture(autouse=True)
def small_trifles(monkeypatch):
    monkeypatch.setattr(overruns, "TRIFLE_BYTES", 32 * KIB)
    monkeypatch.setattr(overruns, "_INFLATED_TRIFLE_BYTES", 32 * KIB)


def table_of(sizes):
    noise = random.Random(0).randbytes
    return pa.table({"id": np.arange(len(sizes)), "x": list(map(noise, sizes))})


def stored(path, size=60):
    rf.write(table_of([size] * (COUNT * 60 // size)), path)
    return rf.open(path), path.stat().st_size


def tfds(folder, shards):
    paths = numbered(folder, *[COUNT // shards] * shards)
    return paths, sum(path.stat().st_size for path in paths)


def read_by(feed):
    list(feed)
    return feed.stats().bytes_read


def test_a_global_shuffle_of_small_records(tmp_path, monkeypatch):
    ds, size = stored(tmp_path / "small.tfrecord")
    with pytest.warns(
        rf.DataWarning, match=r"9\d\d (B|bytes) around each record\. Use shuffle=True"
    ):
        assert read_by(ds.feed(64, shuffle="global", rank=0, world_size=8)) > 2 * size / 8
    feed = ds.feed(64, shuffle=True, rank=0, world_size=8, window_bytes=1024 * KIB)
    assert read_by(feed) <= 2 * size / 8

    for name, record_bytes in [("large.tfrecord", 2 * KIB), ("small.bagz", 60)]:
        ds, size = stored(tmp_path / name, record_bytes)
        assert read_by(ds.feed(64, shuffle="global")) <= 2 * size


def test_a_resume_on_more_ranks_than_lanes(tmp_path):
    ds, size = stored(tmp_path / "a.tfrecord")
    options = {"shuffle": True, "window_bytes": 1024 * KIB}
    next(iter(before := ds.feed(64, **options)))
    after = ds.feed(8, rank=3, world_size=8, lanes=8, **options)
    after.load_state_dict(before.state_dict())
    with pytest.warns(rf.DataWarning, match=r"share lanes\. Pass lanes=8\."):
        assert (first := read_by(after)) > 4 * size / 8
    after._told.clear()
    assert read_by(after) - first <= 2 * size / 8
    assert read_by(ds.feed(64, rank=3, world_size=8, lanes=1)) <= 2 * size / 8


def test_ranks_that_share_a_lane_of_a_mix(tmp_path):
    ds, size = stored(tmp_path / "a.tfrecord", 2 * KIB)
    mixed, options = rf.mix([ds[:150], ds[150:]]), {"rank": 1, "world_size": 4, **WINDOW}
    with pytest.warns(rf.DataWarning, match=r"share lanes\. Pass lanes=4\."):
        assert read_by(mixed.feed(8, lanes=1, **options)) > 2 * size / 4
    assert read_by(mixed.feed(8, lanes=4, **options)) <= 2 * size / 4


def test_small_records_that_fit_one_window(tmp_path):
    ds, size = stored(tmp_path / "a.tfrecord")
    options = {"shuffle": True, "rank": 1, "world_size": 4}
    with pytest.warns(rf.DataWarning, match="fits one window") as told:
        assert read_by(ds.feed(64, **options)) > 2 * size / 4
    window_bytes = int(re.search(r"Pass window_bytes=(\d+)", str(told[0].message))[1])
    assert read_by(ds.feed(64, window_bytes=window_bytes, **options)) <= 2 * size / 4


def test_lanes_in_a_plain_tfds_shard_begin_where_others_have_been(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "_LARGEST_READ", 4 * KIB)
    _, size = tfds(tmp_path / "data", 1)
    monkeypatch.setattr(overruns, "TRIFLE_BYTES", 256 * KIB)
    feed = rf.open(tmp_path / "data").feed(96, lanes=12, window_bytes=8 * KIB)
    expected = np.arange(COUNT).reshape(12, -1).T.reshape(-1, 8, 12).transpose(0, 2, 1)
    assert ids(feed) == ids(feed) == expected.ravel().tolist()
    assert feed.stats().bytes_read <= 2 * 2.2 * size


def test_ranks_in_one_plain_tfds_shard(tmp_path):
    _, size = tfds(tmp_path / "data", 1)
    with pytest.warns(rf.DataWarning, match="TFDS shards.*recordfeed convert"):
        assert read_by(rf.open(tmp_path / "data").feed(64, rank=7, world_size=8)) > size / 2
    ok("convert", tmp_path / "data", tmp_path / "a.tfrecord")
    assert read_by(rf.open(tmp_path / "a.tfrecord").feed(64, rank=7, world_size=8)) <= 2 * size / 8


def test_a_damaged_compressed_tfds_shard(tmp_path):
    paths, _ = tfds(tmp_path / "data", 2)
    size = sum(path.write_bytes(gzip.compress(path.read_bytes())) for path in paths)
    data = paths[1].read_bytes()
    paths[1].write_bytes(data[:-2000] + bytes(512) + data[-1488:])
    ds = rf.open(tmp_path / "data", on_damage="skip")
    feed = ds.feed(64)
    with pytest.warns(rf.DataWarning, match="Skipped"):
        assert read_by(feed) > 2 * size
    with pytest.warns(rf.DataWarning, match=r"damaged compressed shard up to 7 times.*rf\.write"):
        sound = ids(feed)

    with warnings.catch_warnings(action="ignore"):
        rf.write(ds, path := tmp_path / "a.tfrecord")
    feed = rf.open(path).feed(64)
    assert ids(feed) == sound
    assert feed.stats().bytes_read <= 1.1 * path.stat().st_size


def test_many_lanes_in_one_row_group(tmp_path):
    pq.write_table(table_of([60] * COUNT), path := tmp_path / "a.parquet")
    with pytest.warns(rf.DataWarning, match=r"lanes begin in each row group\. Pass lanes=1\."):
        assert read_by(rf.open(path).feed(64, lanes=8)) > 2 * path.stat().st_size
    assert read_by(rf.open(path).feed(64, lanes=1)) <= path.stat().st_size


def test_a_jump_in_size_inside_a_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(feedable, "_OVERWEIGHT_BYTES", 32 * KIB)
    monkeypatch.setattr(feedable, "TRIFLE_BYTES", 32 * KIB)
    monkeypatch.setattr(LocalFile, "costs", LocalFile.costs._replace(read_bytes=32 * KIB))
    table = table_of([1] * 8000 + [8 * KIB] * 200)
    pq.write_table(table, path := tmp_path / "a.parquet", use_dictionary=False)
    feed = rf.open(path).feed(64, **WINDOW)
    with pytest.warns(rf.DataWarning, match=r"row groups are being begun again.*rf\.write"):
        assert ids(feed) == list(range(8200))
    assert feed.stats().bytes_read > 2 * path.stat().st_size

    rf.write(rf.open(path), path := tmp_path / "a.tfrecord")
    assert read_by(rf.open(path).feed(64, **WINDOW)) <= 2 * path.stat().st_size
