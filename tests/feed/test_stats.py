"""What a feed counts, and the memory that it holds ahead."""

import threading
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pytest
from feed_data import ids, numbered, write_shards
from stores import web  # noqa: F401

import recordfeed as rf
from recordfeed.feed.backlog import Backlog, size_of
from recordfeed.feed.stats import FeedStats, Usage

DATA = Path(__file__).parents[1] / "fixtures" / "order-v1"


def test_two_feeds_of_one_data_set_each_count_their_own(tmp_path):
    ds = rf.open(write_shards(tmp_path, [50] * 4), threads=4)
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    once, twice, idle = ds.feed(64, tail="pad"), ds.feed(64, transform=dict), ds.feed(64)
    list(zip_longest(once, twice.repeat(2)))
    one, two = once.stats(), twice.stats()
    assert (one.batches, one.records, two.batches, two.records) == (4, 200, 8, 400)
    assert (one.bytes_read, two.bytes_read, one.retries) == (size, 2 * size, 0)
    assert [seconds > 0 for seconds in one.seconds.values()] == [True, True, False]
    assert two.seconds["transform"] > 0
    assert 0 < one.waiting < 1
    assert idle.stats() == FeedStats(0, 0, 0, 0, 0, {"read": 0, "decode": 0, "transform": 0})


@pytest.mark.parametrize("name", ["members", "gzip", "parquet", "tfds"])
def test_bytes_are_counted_in_every_format(name):
    ds = rf.open(DATA / name, threads=4)
    feed = ds.feed(64, output="arrow")
    list(feed)
    assert 0.5 < feed.stats().bytes_read / sum(Path(file).stat().st_size for file in ds.files) < 2


@pytest.mark.parametrize("codec", ["plain", "gzip stream"])
def test_remote_bytes_and_retries_are_counted(web, codec, tmp_path):  # noqa: F811
    files = sorted(write_shards(tmp_path, [50] * 3, codec).iterdir())
    ds = rf.open([web.put(file.name, file.read_bytes()) for file in files], retry_seconds=5)
    feed, idle = ds.feed(10), ds.feed(10)
    web.reset_counts()
    web.faults += [503, 503]
    assert len(ids(feed)) == 150
    assert (feed.stats().retries, feed.stats().bytes_read) == (2, web.sent)
    assert (idle.stats().retries, idle.stats().bytes_read) == (0, 0)


def test_the_text_gives_a_verdict_and_a_remedy():
    totals = {"bytes_read": 2048, "read": 1, "decode": 2, "transform": 3}
    *_, verdict, remedy = str(Usage(4, 8, 3, 1).stats(totals)).splitlines()
    assert verdict == "The loop waited 75% of the time, so the feed is the bottleneck."
    assert remedy.startswith("The slowest stage is transform")
    assert str(Usage(4, 8, 1, 99).stats(totals)).endswith("is not the bottleneck.")


def test_the_backlog_counts_work_under_way_only_while_the_consumer_has_a_chunk_ready():
    backlog = Backlog(ahead=16, limit_bytes=30, step_bytes=10)
    first, second, third, _ = (backlog.admit(1) for _ in range(4))
    first.is_done = True
    assert backlog.admit(1) is None
    first.is_done, second.is_done, third.is_done = False, True, True
    assert backlog.admit(1)
    assert backlog.admit(2) is None


@pytest.mark.parametrize(("prefetch_bytes", "most"), [(0, 1 + 8), (4 << 20, 4 + 8)])
def test_finished_batches_wait_within_prefetch_bytes(tmp_path, prefetch_bytes, most):
    """Besides those, each of the eight threads may have one under way."""
    made, too_many = [], threading.Event()

    def enlarge(batch):
        made.append(None)
        if len(made) > 40 + most:
            too_many.set()
        return batch | {"pixels": np.empty(1 << 20, "uint8")}

    ds = numbered(tmp_path, 200, threads=8)
    batches = iter(ds.feed(2, transform=enlarge, prefetch_bytes=prefetch_bytes))
    head = ids(islice(batches, 40))
    assert not too_many.wait(0.3)
    assert head + ids(batches) == list(range(200))


def test_the_size_of_a_batch_counts_what_its_objects_hold():
    text = np.array([bytes(100)] * 50, object)
    ragged = rf.Ragged(np.zeros(10, "int8"), np.zeros(2, "int64"))
    assert size_of(({"text": text, "ragged": ragged}, [np.zeros(3, "int8")])) == 5029
