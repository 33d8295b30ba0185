"""An epoch over gzip or zlib reads at most twice its share of the stored bytes, or says so."""

import gzip
import random
import re
import warnings
import zlib
from functools import cache
from itertools import islice, pairwise

import numpy as np
import packers
import pytest
from commands import ok
from tfds_data import numbered
from wire import example, frames

import recordfeed as rf
from recordfeed.core.lru import LRU
from recordfeed.feed import feedable, overruns
from recordfeed.formats.records import extents
from recordfeed.formats.records.load import MarkLoader
from recordfeed.storage import cursors

pytestmark = pytest.mark.filterwarnings("ignore:.*mix poorly")

WINDOW = {"window_bytes": 400_000}


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    monkeypatch.setattr(extents, "_SLIGHT", 20_000)
    monkeypatch.setattr(overruns, "_INFLATED_TRIFLE_BYTES", 100_000)


@cache
def records():
    """They do not compress, and several share each interval of the index."""
    noise = random.Random(0).randbytes
    return [frames(example({"id": n, "x": noise(300)})) for n in range(12_000)]


def shards(count, total):
    return [b"".join(records()[a:b]) for a, b in pairwise(range(0, total + 1, total // count))]


def stored(data):
    return gzip.compress(data, 0)


def write(folder, kind, total):
    """Returns the data set, indexed, and its stored size."""
    (whole,) = shards(1, total)
    if kind == "tfds":
        paths = numbered(folder, *[total // 8] * 8)
        files = map(stored, shards(8, total))
    else:
        cuts = range(0, len(whole), len(whole) // 5 + 1)
        files = {
            "stream": [stored(whole)],
            "zlib": [zlib.compress(whole, 0)],
            "shards": list(map(stored, shards(8, total))),
            "joined": [b"".join(map(stored, shards(8, total)))],
            "straddled": [b"".join(stored(whole[at : at + cuts.step]) for at in cuts)],
        }[kind]
        folder.mkdir()
        paths = [folder / f"{n}.tfrecord" for n in range(len(files))]
    size = sum(path.write_bytes(data) for path, data in zip(paths, files, strict=True))
    ds = rf.open(folder).select(["id"])
    assert len(ds) == total
    return ds, size


def drain(feed):
    ids = [batch["id"][batch.get("_valid", slice(None))] for batch in feed]
    return np.concatenate(ids).tolist(), feed.stats().bytes_read


@pytest.mark.parametrize("total", [1200, 12_000])
@pytest.mark.parametrize("kind", ["stream", "zlib", "shards", "joined", "straddled", "tfds"])
def test_an_epoch_reads_each_stream_once(tmp_path, kind, total):
    ds, size = write(tmp_path / "data", kind, total)
    for shuffle in (False, True):
        ids, read = drain(ds.feed(100, shuffle=shuffle, window_bytes=100_000))
        assert sorted(ids) == list(range(total))
        assert read <= 1.2 * size


@pytest.mark.parametrize("codec", ["snappy", "hadoop-lz4", "zstd"])
@pytest.mark.parametrize(("block", "most"), [(200_000, 2.2), (1 << 30, 1.2)])
def test_an_epoch_reads_a_block_once_and_again_for_a_record_that_straddles_into_it(
    tmp_path, codec, block, most
):
    size = (tmp_path / "a").write_bytes(b"".join(packers.members(codec, *shards(1, 12_000), block)))
    ds = rf.open(tmp_path / "a").select(["id"])
    assert len(ds) == 12_000
    ids, read = drain(ds.feed(100, shuffle=True, **WINDOW))
    assert sorted(ids) == list(range(12_000))
    assert read <= most * size


@pytest.mark.parametrize("kind", ["stream", "shards", "tfds"])
def test_views_mixes_resumes_and_global_shuffles_stay_within_twice(tmp_path, kind):
    ds, size = write(tmp_path / "data", kind, 12_000)
    ids, read = drain(ds[5::3].feed(100, shuffle=True, **WINDOW))
    assert (sorted(ids), read <= 1.2 * size) == (list(range(5, 12_000, 3)), True)
    ids, read = drain(rf.mix([ds, ds]).feed(100, shuffle=True, **WINDOW))
    assert (sorted(ids), read <= 2.4 * size) == (sorted(2 * [*range(12_000)]), True)

    before, after = (ds.feed(100, shuffle=True, **WINDOW) for _ in range(2))
    early = [n for batch in islice(before, 60) for n in batch["id"]]
    after.load_state_dict(before.state_dict())
    ids, read = drain(after)
    assert (sorted(early + ids), read <= 2 * size) == (list(range(12_000)), True)

    ds.take(range(0, 12_000, 1500)[:5])  # which indexes declared shards
    ids, read = drain(ds.feed(100, shuffle="global"))
    assert (sorted(ids), read <= 2 * size) == (list(range(12_000)), True)


@pytest.mark.parametrize("kind", ["shards", "tfds"])
def test_each_rank_reads_its_share_of_shards(tmp_path, kind):
    ds, size = write(tmp_path / "data", kind, 12_000)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*its share")
        feeds = [ds.feed(100, shuffle=True, rank=r, world_size=5, **WINDOW) for r in range(5)]
    ids, reads = zip(*map(drain, feeds), strict=True)
    assert sorted(np.concatenate(ids)) == list(range(12_000))
    assert max(reads) <= 2 * size / 5


@pytest.mark.parametrize(("kind", "most"), [("shards", 1.5), ("tfds", 2.5)])
def test_streams_past_the_allowance_are_read_from_the_cache(tmp_path, monkeypatch, kind, most):
    """A declared shard must be indexed first."""
    monkeypatch.setattr(cursors, "_boxes", LRU(2 * cursors.CURSOR_BYTES))
    ds, size = write(tmp_path / "data", kind, 12_000)
    ids, read = drain(ds.feed(100, shuffle=True, window_bytes=100_000))
    assert sorted(ids) == list(range(12_000))
    assert size < read <= most * size


def test_readers_share_one_allowance_and_their_cursors_go_with_them(monkeypatch):
    monkeypatch.setattr(cursors, "_boxes", boxes := LRU(20))
    one, other = cursors.Cursors(), cursors.Cursors()
    for reader, key in [(one, "a"), (one, "b"), (other, "a")]:
        reader.put(key, key, 10)
    assert [one.take(key) for key in "abc"] == [(None, True), ("b", False), (None, False)]
    del other, reader
    assert [box.cursor for box in boxes._entries] == [None]


@pytest.mark.filterwarnings("ignore:.*lanes begin in each")
@pytest.mark.parametrize(("kind", "most"), [("stream", 1.5), ("tfds", 3.5)])
def test_lanes_that_begin_in_one_stream_share_a_copy(tmp_path, monkeypatch, kind, most):
    monkeypatch.setattr("recordfeed.formats.records.shards._DEEP", 20_000)
    ds, size = write(tmp_path / "data", kind, 12_000)
    total = 1500 if kind == "tfds" else 12_000  # one file
    ids, read = drain(ds[:total].feed(96, lanes=16, **WINDOW))
    assert sorted(ids) == list(range(total))
    assert read <= most * size * total / 12_000


def test_ranks_that_begin_in_one_stream_are_warned_and_the_remedy_works(tmp_path):
    ds, size = write(tmp_path / "data", "stream", 12_000)
    with pytest.warns(
        rf.DataWarning, match=r"read 4\.\d MB for its share of 5.*recordfeed convert"
    ):
        ds.feed(96, rank=7, world_size=8, **WINDOW)

    ok("convert", tmp_path / "data", tmp_path / "short.tfrecord.gz")
    with warnings.catch_warnings(action="error"):
        feed = rf.open(tmp_path / "short.tfrecord.gz").feed(96, rank=7, world_size=8, **WINDOW)
    assert drain(feed)[1] <= 2 * size / 8


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shuffle": "global"}, "cannot unpack 4"), ({"shuffle": True, **WINDOW}, "reads 8 comp")],
)
def test_a_cache_too_small_is_warned_of_beforehand(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(cursors, "ALLOWANCE", 2 * cursors.CURSOR_BYTES)
    write(tmp_path / "data", "shards", 12_000)
    with pytest.warns(rf.DataWarning, match=f"{message}.*larger cache_bytes"):
        rf.open(tmp_path / "data", cache_bytes=1 << 20).feed(100, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*cache_bytes")
        rf.open(tmp_path / "data", cache_bytes=8 << 20).feed(100, **options)


def test_a_place_in_a_stream_costs_what_its_codec_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(cursors, "ALLOWANCE", 10 << 20)
    for number, shard in enumerate(shards(8, 4000)):
        (tmp_path / f"{number}.gz").write_bytes(stored(shard))
        (tmp_path / f"{number}.zst").write_bytes(packers.streamed_zstd(shard))
    options = {"shuffle": True, "window_bytes": 100_000}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*side by side")
        rf.open(tmp_path / "*.gz", cache_bytes=1 << 20).feed(100, **options)
    with pytest.warns(rf.DataWarning, match="reads 8 compressed .* its place in about 3\\."):
        rf.open(tmp_path / "*.zst", cache_bytes=1 << 20).feed(100, **options)


def test_a_global_shuffle_on_many_ranks_is_warned_of(tmp_path):
    ds, _ = write(tmp_path / "data", "shards", 12_000)
    with pytest.warns(rf.DataWarning, match="4 times a rank's share"):
        ds.feed(100, shuffle="global", rank=0, world_size=4)


def test_a_slice_deep_in_a_stream_is_warned_of_and_the_remedy_works(tmp_path):
    ds, size = write(tmp_path / "data", "stream", 12_000)
    with pytest.warns(rf.DataWarning, match=r"read 4\.\d MB .* begin deep.*recordfeed convert"):
        feed = ds[6000:].select(["id"])[4500:].feed(100)
    assert drain(feed)[1] >= size * 0.99

    ok("convert", tmp_path / "data", tmp_path / "short.tfrecord.gz")
    with warnings.catch_warnings(action="error"):
        ds[:1500].feed(100)
        ids, read = drain(rf.open(tmp_path / "short.tfrecord.gz")[10_500:].feed(100))
    assert (ids, read <= 2 * size / 8) == (list(range(10_500, 12_000)), True)


@pytest.mark.parametrize("kind", ["shards", "tfds"])
def test_shards_that_fit_one_window_are_warned_of_and_the_remedy_works(tmp_path, kind):
    ds, size = write(tmp_path / "data", kind, 12_000)
    options = {"shuffle": True, "rank": 2, "world_size": 5}
    with pytest.warns(rf.DataWarning, match=r"read 4\.\d MB .* fits one window") as told:
        assert drain(ds.feed(100, **options))[1] > 0.9 * size
    window_bytes = int(re.search(r"Pass window_bytes=(\d+)", str(told[0].message))[1])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*its share")
        assert drain(ds.feed(100, window_bytes=window_bytes, **options))[1] <= 2 * size / 5


def decompress(folder):
    shards = folder.glob("*.tfrecord*")
    return sum(path.write_bytes(gzip.decompress(path.read_bytes())) for path in shards)


def test_tfds_shards_past_the_allowance_are_warned_of_and_the_remedy_works(tmp_path, monkeypatch):
    monkeypatch.setattr(cursors, "ALLOWANCE", 2 * cursors.CURSOR_BYTES)
    ds, _ = write(tmp_path / "data", "tfds", 12_000)
    with pytest.warns(rf.DataWarning, match="reads 8 compressed .* about 3 times. Decompress"):
        ds.feed(100, shuffle=True, **WINDOW)

    size = decompress(tmp_path / "data")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Decompress")
        ids, read = drain(rf.open(tmp_path / "data").feed(100, shuffle=True, **WINDOW))
    assert (sorted(ids), read <= 2 * size) == (list(range(12_000)), True)


def test_many_lanes_in_a_tfds_shard_are_warned_of_and_the_remedy_works(tmp_path):
    ds, size = write(tmp_path / "data", "tfds", 12_000)
    with pytest.warns(rf.DataWarning, match="4 of this rank's lanes .* 3 times. Pass lanes=1"):
        ds.feed(96, lanes=32, **WINDOW)
    with warnings.catch_warnings(action="error"):
        assert drain(ds.feed(96, lanes=1, **WINDOW))[1] <= 1.2 * size


def test_tfds_windows_that_inflate_are_warned_of_once(tmp_path, monkeypatch):
    monkeypatch.setattr(feedable, "_OVERWEIGHT_BYTES", 0)
    noise = random.Random(0).randbytes
    for shard, path in enumerate(numbered(tmp_path / "data", *[100] * 16)):
        rows = (example({"id": 100 * shard + n, "x": noise(100) * 12}) for n in range(100))
        path.write_bytes(gzip.compress(frames(*rows)))
    with pytest.warns(rf.DataWarning, match=r"hold about 5\d\d\.\d kB.*Decompress") as told:
        drain(rf.open(tmp_path / "data").feed(50, shuffle=True, window_bytes=50_000))
    assert len(told) == 1

    decompress(tmp_path / "data")
    with warnings.catch_warnings(action="error"):  # an overweight window would warn
        ids, _ = drain(rf.open(tmp_path / "data").feed(50, shuffle=True, window_bytes=50_000))
    assert sorted(ids) == list(range(1600))


def test_short_members_are_loaded_by_jobs_that_can_run_side_by_side(tmp_path, monkeypatch):
    rf.write({"x": [bytes(1_000)] * 20_000}, tmp_path / "a.tfrecord.zst")
    plan, jobs = MarkLoader._plan, []
    monkeypatch.setattr(MarkLoader, "_plan", lambda *a: jobs.extend(plan(*a)) or plan(*a))
    feed = rf.open(tmp_path, threads=2).feed(1_000, shuffle=True)
    assert sum(len(batch["x"]) for batch in feed) == 20_000
    assert len(jobs) >= 4
    assert {len(job) for job in jobs} == {1}
