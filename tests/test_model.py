"""Random feeds against a model in plain Python: which records come, what is read, what is held.

A seed draws the data, its damage, a view, and a run that stops and resumes on other ranks. The
product's budgets are scaled down, so that megabytes behave as gigabytes would.
`RECORDFEED_MODEL_CASES` sets the number of seeds, and `-k "[17]"` runs one again.
"""

import os
import random
import re
import warnings
import weakref
from collections import Counter
from importlib import import_module
from itertools import islice
from typing import NamedTuple

import model_data
import pyarrow.compute as pc
import pytest
from feed_data import arrow_bytes
from model_data import KIB

import recordfeed as rf
from recordfeed import _native
from recordfeed.source import budget
from recordfeed.storage import files, local

CASES = int(os.environ.get("RECORDFEED_MODEL_CASES", "24"))

SCALE = 256
SCALED = {
    "feed.assembler": ["_SEARCH_BYTES"],
    "feed.feedable": ["OPEN_BYTES", "_OVERWEIGHT_BYTES"],
    "feed.order": ["_OPEN_BYTES"],
    "feed.overruns": ["OPEN_BYTES", "_INFLATED_TRIFLE_BYTES", "_TRIFLE_WINDOW_BYTES"],
    "formats.bagz.bag": ["_PIECE_BYTES"],
    "formats.parquet.groups": ["PIECE_BYTES", "BUFFER_BYTES"],
    "formats.parquet.reader": [
        *("PIECE_BYTES", "BUFFER_BYTES", "CURSOR_BYTES"),
        *("_SHORT_BYTES", "_CURSOR_PIECE_BYTES", "_MEMORY_BYTES", "_MAPPING_COST"),
    ],
    "formats.parquet.sizes": ["CURSOR_BYTES", "_PAGE_BYTES"],
    "formats.records.shards": ["_DEEP"],
    "formats.records.index": ["_SHORT_MEMBER"],
    "formats.records.extents": ["_NEAR", "_SLIGHT", "_STEP"],
    "source.budget": ["OPEN_BYTES"],
}
TRIFLE_BYTES = 256 * KIB  # an excess that is not worth a warning
READ_BYTES = 64 * KIB
PREFETCH_BYTES = 256 * KIB
ALLOWANCE = 1024 * KIB

pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")


class Case(NamedTuple):
    format: str
    codec: str
    sizes: str
    shards: int
    damage: str | None
    view: str
    shuffle: bool | str
    window_bytes: int
    ranks: tuple[int, int]


# The first seeds go where faults have been, which few random draws do.
AIMED = [
    Case("tfrecord", "gzip", "alike", 30, "zeros", "whole", False, 256 * KIB, (1, 1)),
    Case("tfds", "zlib", "alike", 9, "zeros", "whole", False, 256 * KIB, (1, 1)),
    Case("tfrecord", "gzip", "even", 1, None, "whole", True, 128 * KIB, (1, 1)),
    Case("tfrecord", "plain", "sorted", 1, None, "mix", False, 128 * KIB, (1, 1)),
    Case("tfds", "plain", "sorted", 1, None, "whole", False, 128 * KIB, (1, 1)),
    Case("bagz", "plain", "even", 3, None, "whole", True, 256 * KIB, (12, 1)),
    Case("parquet", "plain", "sorted", 9, None, "whole", True, 128 * KIB, (1, 1)),
    Case("parquet", "plain", "sorted", 1, None, "mix", False, 128 * KIB, (1, 1)),
    Case("parquet", "plain", "skewed", 9, "flip", "whole", "global", 128 * KIB, (1, 1)),
]


def draw_case(draw):
    pick, damage = draw.choice, draw.choice([None, None, None, "flip", "zeros", "zeros", "cut"])
    return Case(
        pick(["tfrecord", "tfrecord", "tfds", "parquet", "bagz"]),
        pick(list(model_data.CODECS)),
        pick(list(model_data.SIZES)),
        pick([2, 9] if damage else [1, 3, 20]),
        damage,
        pick(["whole", *VIEWS]),
        pick([False, True, True, "global"]),
        pick([128 * KIB, 256 * KIB]),
        pick([(1, 1), (1, 1), (1, 3), (2, 4), (3, 2), (4, 4), (12, 1)]),
    )


def other_part(ds, ids):
    kept, other = ds.random_split([0.7, 0.3])
    taken = {n for batch in other.batches() for n in batch["id"].to_pylist()}
    return kept, [n for n in ids if n not in taken]


# Each gives the view of a Dataset, and the same of its ids by position, where a bad record is None.
VIEWS = {
    "whole": lambda ds, ids: (ds, ids),
    "slice": lambda ds, ids: (ds[700:-9], ids[700:-9]),
    "stride": lambda ds, ids: (ds[5::3], ids[5::3]),
    "filter": lambda ds, ids: (
        ds.filter(pc.bit_wise_and(pc.field("id"), 3) != 0),
        [n for n in ids if n and n % 4],
    ),
    "split": other_part,
    "map": lambda ds, ids: (ds.map(lambda batch: {"id": batch["id"]}, columns=["id"]), ids),
    "mix": lambda ds, ids: (rf.mix([ds[:40], ds[40:900], ds[900:]]), ids),
}


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    for path, names in SCALED.items():
        module = import_module(f"recordfeed.{path}")
        for name in names:
            monkeypatch.setattr(module, name, getattr(module, name) // SCALE)
    costs = files.LOCAL._replace(read_bytes=READ_BYTES, load_bytes=2 * READ_BYTES)
    monkeypatch.setattr(files, "LOCAL", costs)
    monkeypatch.setattr(local.LocalFile, "costs", costs)
    for module in ("feedable", "overruns"):
        monkeypatch.setattr(f"recordfeed.feed.{module}.TRIFLE_BYTES", TRIFLE_BYTES)
    monkeypatch.setattr("recordfeed.formats.records.content._LARGEST_READ", READ_BYTES)
    monkeypatch.setattr("recordfeed.storage.packed._FIRST_CHUNK", 2 * KIB)


class Memory:
    """Counts the core's and Arrow's live buffers, a figure that no allocator blurs."""

    def __init__(self, monkeypatch):
        self._live = {}
        for name in ("allocate", "frame", "gather_frames"):
            monkeypatch.setattr(_native, name, self._counted(getattr(_native, name)))

    def _counted(self, function):
        def counted(*arguments):
            result = function(*arguments)
            data = result[0] if isinstance(result, tuple) else result
            self._live[key := object()] = data.nbytes
            weakref.finalize(data, self._live.pop, key)
            return result

        return counted

    def held(self):
        return sum(self._live.copy().values()) + arrow_bytes()


class Run(NamedTuple):
    """What one rank got, read and held at most, and the warnings that it was given."""

    ids: list[int]
    read: int
    held: int
    told: str
    state: dict


def run_rank(data, values, memory, state=None, steps=None, **options):
    ids, held, before = [], 0, memory.held()
    with warnings.catch_warnings(record=True, action="always") as told:
        feed = data.feed(output="arrow", prefetch_bytes=PREFETCH_BYTES, **options)
        if state:
            feed.load_state_dict(state)
        for batch in islice(feed, steps):
            held = max(held, memory.held() - before)
            rows = batch.to_pydict()
            assert rows["data"] == [values[n] for n in rows["id"]]
            valid = rows.get("_valid", [True] * len(batch))
            ids += [n if is_valid else None for n, is_valid in zip(rows["id"], valid, strict=True)]
    told = " ".join(str(each.message) for each in told)
    return Run(ids, feed.stats().bytes_read, held, told, feed.state_dict())


def counted(ids, but=()):
    return Counter(n for n in ids if n is not None and n not in but)


def check_losses(ds, shards, ids):
    """No record comes twice, only damaged ones are missing, and a note covers each of those."""
    seen = counted(ids)
    assert [n for n, times in seen.items() if times > 1] == []
    for shard in shards:
        missing = set(shard.ids) - seen.keys()
        notes = [note for note in ds.damage if note.path == str(shard.path)]
        assert missing <= shard.doubtful
        assert notes if missing else shard.is_damaged or not notes
        for n in missing if shard.extents else ():
            start, stop = shard.extents[n - shard.ids.start]
            start = min(start, shard.path.stat().st_size)
            assert any(note.start < stop and start <= note.end for note in notes), n


def check_reads(case, shards, values, runs):
    stored = sum(shard.path.stat().st_size for shard in shards)
    total = sum(map(len, values))
    for run in runs:
        own = sum(len(values[n]) for n in run.ids if n is not None) / total
        most = 2 * stored * max(1 / len(runs), own) + TRIFLE_BYTES
        if not re.search(r"its share|\d times", run.told):
            assert run.read <= most, f"of {stored} stored"


def check_memory(case, runs):
    # A rank holds two windows, and each may weigh half as much again as planned.
    most = 3 * case.window_bytes + PREFETCH_BYTES + ALLOWANCE
    if case.format == "parquet":
        most += budget.OPEN_BYTES
    elif case.format == "tfds" and case.codec != "plain":
        most += case.shards * 2 * READ_BYTES  # the allowance for open streams is not scaled
    for run in runs:
        if not re.search("will hold|holds windows|to take more", run.told):
            assert run.held <= most


@pytest.mark.parametrize("seed", range(CASES))
def test_a_feed_agrees_with_the_model(tmp_path, monkeypatch, seed):
    draw, memory = random.Random(seed), Memory(monkeypatch)
    print(case := AIMED[seed] if seed < len(AIMED) else draw_case(draw))
    values = model_data.values_of(draw, case.sizes)
    shards = model_data.write(draw, tmp_path / "data", case, values)
    ds = rf.open(tmp_path / "data", threads=1, on_damage="skip" if case.damage else "raise")
    ids = list(range(len(values)))
    # How much of a row group comes before its damage is met depends on the size of the reads.
    unsure = {n for shard in shards for n in shard.doubtful if case.format == "parquet"}
    if case.damage:  # it moves the records after it, so their positions must be looked up
        ids = run_rank(ds, values, memory, batch_size=1024).ids[: len(ds.feed(1))]
        check_losses(ds, shards, ids)
        streamed = [n for batch in ds.batches() for n in batch["id"].to_pylist()]
        check_losses(ds, shards, streamed)
        assert counted(streamed, unsure) == counted(ids, unsure)
    if case.shuffle == "global":
        ds.__getitems__([len(ds) * n // 40 for n in range(40)])  # which indexes declared shards
    data, expected = VIEWS[case.view](ds, ids)

    # The first run must stop inside the epoch, also on twelve ranks.
    size = min(256 if case.sizes in ("tiny", "alike") else 16, len(data) // 48 or 1)
    options = {"shuffle": case.shuffle, "seed": seed, "window_bytes": case.window_bytes}
    state, seen = None, []
    for world_size in case.ranks:
        options |= {"batch_size": size, "world_size": world_size}
        steps = None if state else max(2, int(draw.random() * len(data) / 2 / size / world_size))
        runs = [
            run_rank(data, values, memory, state, steps, rank=rank, **options)
            for rank in range(world_size)
        ]
        state = runs[0].state
        assert all(run.state == state for run in runs)
        seen += [n for run in runs for n in run.ids]
        check_reads(case, shards, values, runs)
        check_memory(case, runs)
    assert counted(seen, unsure) == counted(expected, unsure)
    assert set(counted(seen).values()) == {1}
