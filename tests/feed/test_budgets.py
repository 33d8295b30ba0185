"""What a feed reads and holds, on megabytes of data under budgets made small to match."""

import gzip
import json
import os
import re
import tracemalloc
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from feed_data import arrow_bytes, ids

import recordfeed as rf
from recordfeed.feed import feedable, order, overruns
from recordfeed.formats.parquet import dictionaries, groups, reader, scan
from recordfeed.formats.records import reader as record_reader
from recordfeed.source import protocol
from recordfeed.source.budget import Scale

KIB, MIB = 1 << 10, 1 << 20
ROWS = 256  # in a row group of 256 KiB
FIXTURES = Path(__file__).parent.parent / "fixtures"

pytestmark = pytest.mark.filterwarnings("error::recordfeed.DataWarning")


@pytest.fixture
def small_budgets(monkeypatch):
    for module, name, nbytes in [
        *((module, "OPEN_BYTES", 2 * MIB) for module in (feedable, overruns)),
        (order, "_OPEN_BYTES", 3 * MIB // 2),
        (overruns, "TRIFLE_BYTES", MIB),
        (feedable, "_OVERWEIGHT_BYTES", 256 * KIB),
        (protocol, "_OVERWEIGHT_BYTES", 0),
        (dictionaries, "_HARMLESS_BYTES", 4 * MIB),
        *((module, "PIECE_BYTES", 256 * KIB) for module in (groups, reader)),
        (scan, "_LONG_PIECE_BYTES", 256 * KIB),
    ]:
        monkeypatch.setattr(module, name, nbytes)


def grouped(path, count, rows=ROWS, **options):
    """Row groups of numbered records of 1 KiB, which do not compress."""
    noise = pa.py_buffer(np.random.default_rng(0).bytes(count * rows * KIB))
    values = pa.Array.from_buffers(pa.binary(KIB), count * rows, [None, noise]).cast(pa.binary())
    table = pa.table({"id": np.arange(len(values)), "x": values})
    pq.write_table(table, path, rows, write_statistics=False, use_dictionary=False, **options)
    return rf.open(path, threads=1)


@contextmanager
def ignoring(text):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*{text}")
        yield


def arrow_peak(batches):
    """The most that Arrow held whenever a batch was handed out, and the records."""
    before, peak, count = arrow_bytes(), 0, 0
    for batch in batches:
        peak, count = max(peak, arrow_bytes() - before), count + len(batch)
    return peak, count


VIEWS = {
    "whole": lambda ds: ds,
    "filtered": lambda ds: ds.filter(pc.bit_wise_and(pc.field("id"), 3) != 3),
    "strided": lambda ds: ds[::3],
    "renamed": lambda ds: ds.rename({"x": "y"}),
    "mixed": lambda ds: rf.mix([ds[: len(ds) // 2], ds[len(ds) // 2 :]]),
}


@pytest.mark.parametrize("count", [8, 80])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_each_rank_reads_twice_its_share_at_most(tmp_path, small_budgets, view, shuffle, count):
    data = VIEWS[view](grouped(path := tmp_path / "a", count))
    options = {"shuffle": shuffle, "window_bytes": 700 * KIB, "order": 2, "world_size": 2}
    seen = []
    for rank in range(2):
        with ignoring("mix poorly"):
            seen += ids(feed := data.feed(64, rank=rank, **options))
        assert feed.stats().bytes_read <= 2 * path.stat().st_size / 2
    assert len(set(seen)) == len(seen) == len(data)


def test_short_row_groups_are_not_read_again_for_each_small_window(tmp_path):
    feed = grouped(path := tmp_path / "a", 20).feed(64, shuffle=True, window_bytes=256 * KIB)
    assert sorted(ids(feed)) == list(range(20 * ROWS))
    assert feed.stats().bytes_read <= path.stat().st_size


@pytest.mark.parametrize(
    ("sources", "window_bytes", "lanes"), [(1, 2 * MIB, 1), (3, 2 * MIB, 1), (1, MIB, 3)]
)
def test_too_many_open_row_groups_bring_a_remedy_that_works(
    tmp_path, small_budgets, monkeypatch, sources, window_bytes, lanes
):
    monkeypatch.setattr(overruns, "TRIFLE_BYTES", 8 * MIB)
    monkeypatch.setattr(overruns, "OPEN_BYTES", 4 * MIB)
    monkeypatch.setattr(feedable, "OPEN_BYTES", 4 * MIB)
    ds = grouped(path := tmp_path / "a", 32)
    data = rf.mix([ds] * sources) if sources > 1 else ds
    options = {"shuffle": True, "window_bytes": window_bytes, "lanes": lanes, "output": "arrow"}
    with pytest.warns(rf.DataWarning, match=r"need .* to stay open.* Pass order=2") as told:
        feed = data.feed(64, **options)
    if sources == 1:
        peak, _ = arrow_peak(feed)
        assert feed.stats().bytes_read > 1.5 * path.stat().st_size
    else:
        peak, _ = arrow_peak(batch for batch, _ in zip(feed, range(20), strict=False))
    assert peak <= 4 * MIB + 3 * lanes * window_bytes + 2 * MIB

    advice = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", str(told[0].message))}
    feed = data.feed(64, **options | advice)
    assert arrow_peak(feed)[1] == len(data)
    assert feed.stats().bytes_read <= 1.3 * sources * path.stat().st_size


def test_pages_that_are_held_open_stay_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(feedable, "OPEN_BYTES", 32 * MIB)
    grouped(tmp_path / "a", 1, rows=8 * KIB)
    (tmp_path / "set").mkdir()
    for number in range(32):
        os.link(tmp_path / "a", tmp_path / "set" / str(number))
    feed = rf.open(tmp_path / "set", threads=1).feed(
        64, shuffle=True, window_bytes=4 * MIB, output="arrow"
    )
    peak, _ = arrow_peak(batch for batch, _ in zip(feed, range(8), strict=False))
    assert 16 * MIB < peak <= (32 + 3 * 4) * MIB


def test_a_mix_of_more_row_groups_than_fit_names_the_figure(tmp_path, small_budgets):
    ds = grouped(tmp_path / "a", 2)
    with pytest.warns(rf.DataWarning, match=r"will hold 2\.\d+ Mi?B or more\. Select fewer"):
        rf.mix([ds] * 9).feed(8, window_bytes=MIB)
    rf.mix([ds.select(["id"])] * 9).feed(8, window_bytes=MIB)
    rf.write(ds, tmp_path / "a.tfrecord")
    rf.mix([rf.open(tmp_path / "a.tfrecord")] * 9).feed(8, window_bytes=MIB)


def test_order_2_is_the_same_on_any_columns_and_resumes_from_its_first_state(tmp_path):
    """The fixture has the state after three batches, and the ids of the next two."""
    stored = json.loads((FIXTURES / "feed-state-order-2.json").read_text())
    ds = rf.open(FIXTURES / "order-v2.parquet")
    options = {"shuffle": True, "seed": 5, "window_bytes": 40 * KIB}
    for view in (ds, ds.select(["id"])):
        feed = view.feed(50, order=2, **options)
        feed.load_state_dict(stored["state"])
        assert ids(feed)[:100] == stored["ids"]
    assert ids(ds.feed(50, **options))[150:250] != stored["ids"]
    with pytest.raises(rf.StateError, match="saved with order=2, but this feed has order=1"):
        ds.feed(50, **options).load_state_dict(stored["state"])
    with pytest.raises(ValueError, match="order"):
        ds.feed(50, order=3)


def test_a_state_of_many_ranks_on_one_warns_and_changes_over(tmp_path, small_budgets):
    rf.write(grouped(tmp_path / "a", 16), tmp_path / "a.tfrecord")
    ds, options = rf.open(tmp_path / "a.tfrecord"), {"shuffle": True, "window_bytes": 64 * KIB}
    before = ds.feed(8, rank=0, world_size=16, **options)
    next(iter(before))
    after = ds.feed(512, lanes=1, **options)
    after.load_state_dict(before.state_dict())
    with pytest.warns(rf.DataWarning, match=r"reads 16 of 16 lanes .* 2.* in all\. Pass lanes=1\."):
        assert len(ids(after)) == len(ds) - 128
    after._told.clear()
    assert len(ids(after)) == len(ds)


def test_ranks_that_share_one_row_group_are_warned(tmp_path, small_budgets):
    ds = grouped(tmp_path / "a", 1, rows=2 * KIB)
    with ignoring("stay open"), pytest.warns(rf.DataWarning, match="for its share of .* convert"):
        ds.feed(8, rank=7, world_size=8)
    grouped(tmp_path / "b", 8).feed(8, rank=7, world_size=8)


def test_a_global_shuffle_of_row_groups_on_many_ranks_warns(tmp_path, monkeypatch):
    monkeypatch.setattr(overruns, "TRIFLE_BYTES", MIB)
    ds = grouped(tmp_path / "a", 20)
    with pytest.warns(rf.DataWarning, match="row groups into each machine's cache, which is 4"):
        ds.feed(8, shuffle="global", rank=0, world_size=4)
    ds.feed(8, shuffle="global", rank=0, world_size=2)


@pytest.fixture
def loads(monkeypatch):
    """The bytes of each block of records that was loaded."""
    load, sizes = record_reader.PartReader.load, []

    def noted(self, records):
        sizes.append((block := load(self, records)).nbytes)
        return block

    monkeypatch.setattr(record_reader.PartReader, "load", noted)
    return sizes


@pytest.fixture
def by_size(tmp_path):
    """A file of 20,000 tiny records, and then 200 of 64 KiB."""
    values = pa.array([b"x"] * 20_000 + [bytes(64 * KIB)] * 200)
    rf.write(pa.table({"id": np.arange(20_200), "x": values}), tmp_path / "a.tfrecord")
    return tmp_path / "a.tfrecord"


@pytest.mark.parametrize(("shuffle", "world_size"), [(False, 1), (True, 1), (True, 3)])
def test_a_window_of_large_records_is_loaded_in_parts(
    by_size, monkeypatch, loads, shuffle, world_size
):
    ds = rf.open(by_size)
    options = {"shuffle": shuffle, "window_bytes": MIB, "lanes": 1, "world_size": world_size}
    whole = [ids(ds.feed(64, rank=rank, **options)) for rank in range(world_size)]
    assert max(loads) > 1.5 * MIB / world_size
    loads.clear()
    monkeypatch.setattr(feedable, "_OVERWEIGHT_BYTES", -MIB * (world_size > 1))
    assert [ids(ds.feed(64, rank=rank, **options)) for rank in range(world_size)] == whole
    assert max(loads) <= 1.5 * MIB + feedable._OVERWEIGHT_BYTES


def test_a_view_of_the_large_records_streams_in_parts(by_size, small_budgets, loads):
    view = rf.open(by_size)[19_000:]
    assert [n for b in view.batches(16) for n in b["id"].to_pylist()] == [*range(19_000, 20_200)]
    assert max(loads) <= 8 * MIB


def test_a_heavy_window_that_cannot_be_split_warns_and_the_remedy_works(
    tmp_path, by_size, small_budgets, loads
):
    (tmp_path / "a.gz").write_bytes(gzip.compress(by_size.read_bytes(), 1))
    ds = rf.open(tmp_path / "a.gz")
    assert ids(ds.feed(64, window_bytes=MIB)) == list(range(20_200))
    assert max(loads) <= 1.75 * MIB
    with ignoring("mix poorly"), pytest.warns(rf.DataWarning, match="is about to take more than"):
        assert len(ids(ds.feed(64, shuffle=True, window_bytes=MIB))) == 20_200
    rf.write(ds, tmp_path / "b.tfrecord")
    loads.clear()
    feed = rf.open(tmp_path / "b.tfrecord").feed(64, shuffle=True, window_bytes=MIB)
    assert sorted(ids(feed)) == list(range(20_200))
    assert max(loads) <= 1.75 * MIB


def test_the_short_end_of_a_heavy_window_does_not_make_the_next_load_fail():
    scale, tried = Scale(1000), []

    def load(count):
        tried.append(count)
        scale.weigh(10 * min(count, left))
        return count

    for left in (800, 800, 800, 5, 800):
        scale.fitted(load, 800, left)
    assert tried == [800, 100, 75, 75, 75, 75]


def test_tiny_records_cost_little_more_than_their_bytes(tmp_path):
    rf.write({"id": np.arange(200_000)}, tmp_path / "a.tfrecord")
    source = rf.open(tmp_path / "a.tfrecord")._source
    own = source.reader(protocol.Projection(source.schema()))
    records = np.flatnonzero(np.arange(200_000) % 1000 != 7)
    places = [own.load(records[row : row + 1]).locate(0) for row in (0, 6, 7, 8, 150_000, -2)]
    tracemalloc.start()
    block = own.load(records)
    held, _ = tracemalloc.get_traced_memory()  # the frames' own memory is not traced
    tracemalloc.stop()
    assert held <= 10 * len(records)
    assert [block.locate(row) for row in (0, 6, 7, 8, 150_000, -2)] == places


NESTINGS = {
    "flat": lambda values: values,
    "in lists": lambda values: pa.ListArray.from_arrays(np.arange(len(values) + 1), values),
    "in structs": lambda values: pa.StructArray.from_arrays([values], ["bytes"]),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_long_dictionary_value_that_repeats_is_streamed(tmp_path, small_budgets, nesting):
    """The file has a few kilobytes, and 32 MiB once decoded."""
    values = pa.array([b"%d" % n for n in range(2_000)] + [b"x" * 64 * KIB])
    codes = pa.array([*range(2_000), None, *[2_000] * 512], pa.int32())
    column = NESTINGS[nesting](pa.DictionaryArray.from_arrays(codes, values))
    table = pa.table({"id": np.arange(len(codes)), "x": column})
    pq.write_table(table, tmp_path / "a", store_schema=False, write_statistics=False)
    ds = rf.open(tmp_path / "a", threads=1)
    options = {"window_bytes": 2 * MIB, "output": "arrow", "prefetch_bytes": MIB}
    for batches, most in [
        (ds.batches(16), 8 * MIB),
        (ds[1:].batches(16), 20 * MIB),
        (ds.feed(16, **options), 16 * MIB),
        (ds.feed(16, shuffle="global", **options), 16 * MIB),
    ]:
        peak, count = arrow_peak(batches)
        assert peak <= most
        assert count >= len(codes) - 1
    assert ds.to_arrow().equals(pq.read_table(tmp_path / "a"))
    with pytest.warns(rf.DataWarning, match="is about to take more than"):
        next(iter(ds.feed(16, shuffle=True, **options)))


def test_bytes_that_pyarrow_reads_on_its_own_threads_are_counted(tmp_path):
    noise = np.random.default_rng(0).random((2, 3 << 19))
    pq.write_table(pa.table({"a": noise[0], "b": noise[1]}), path := tmp_path / "long.parquet")
    feed = rf.open(path, threads=4).feed(4096, window_bytes=MIB)
    list(feed)
    assert feed.stats().bytes_read >= noise.nbytes


def test_a_map_that_enlarges_records_is_given_few_at_a_time(tmp_path):
    pq.write_table(pa.table({"id": range(600)}), path := tmp_path / "ids.parquet")
    sizes = []

    def enlarge(batch):
        sizes.append(len(batch["id"]))
        return {"x": np.zeros((sizes[-1], 256 * KIB), np.uint8)}

    schema = {"x": pa.list_(pa.uint8(), 256 * KIB)}
    feed = rf.open(path, threads=4).map(enlarge, schema=schema).feed(4)
    assert sum(len(batch["x"]) for batch in feed) == 600
    assert max(sizes) * 256 * KIB <= 32 * MIB
