"""From positions to records in memory: the order of an epoch, joined to a source's reader."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.keys import derive_key, digest
from recordfeed.core.lazy import lazy
from recordfeed.core.meter import Meter
from recordfeed.core.progress import size_text
from recordfeed.core.warn import warn
from recordfeed.decoders.keys import record_keys
from recordfeed.feed.keyed import Keyed
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.order import Order, cut_strands, most_tracks
from recordfeed.feed.windows import LaneReader
from recordfeed.source.budget import ALONE, OPEN_BYTES, Budget, Scale
from recordfeed.source.protocol import Block, Layout, Projection, Reader, ReaderOf, Source
from recordfeed.storage.codecs import CODECS, Codec, codec_for_head
from recordfeed.storage.files import costs_of

# A window may weigh half as much again as planned, and all windows together this much more.
_OVERWEIGHT_BYTES = 32 << 20
_TRIFLE_BYTES = 256 << 20  # of reads: no warning is worth less


class Fetched(NamedTuple):
    """Blocks, each with its source, and the rows to take from them laid end to end (None: all)."""

    parts: Sequence[tuple[Source, Block]]
    rows: Ints | None = None


Fetch: TypeAlias = Callable[[], Fetched]


class EpochPlan(NamedTuple):
    """How an epoch will be read. See `LaneReader` for `needs`, here in positions, and `in_flight`.

    The rank has `readers`, one for each lane and source, whose open spans need `open_bytes`.
    `weigh` is told the size of what is read. If it raises, fewer of those positions are read again.
    """

    epoch: int
    lanes: int
    needs: Callable[[range], Bools | None]
    in_flight: int
    meter: Meter
    readers: int
    open_bytes: int
    weigh: Callable[[int], None]
    keyed: bool = False  # whether a decoder needs each record's random key


class EpochReader(Protocol):
    """The records of one epoch, by position."""

    def read(self, positions: Ints) -> Fetch:
        """Do the reading that must happen in turn, and return the rest for any thread to do."""

    def has_room(self) -> bool:
        """Whether it has no more windows to load, and so leaves room for the next epoch's first."""
        return False

    def load_ahead(self, positions: Ints) -> None:
        """Start to load the windows of the epoch's first positions, if it has windows."""
        return

    def close(self) -> None:
        """Let go of whatever is held between calls."""
        return


class Feedable(Protocol):
    """What a feed reads: one source, or a mix of several.

    Attributes:
        total: The positions in an epoch.
        record_bytes: The size of the record in which a typical byte lies.
    """

    total: int
    record_bytes: float

    @property
    def members(self) -> list[SingleSource]: ...

    def fingerprint(self) -> str: ...

    def released_fingerprints(self) -> Iterable[str]:
        """Those that the first release may have saved for this order, the likeliest first."""

    def open(self, plan: EpochPlan) -> EpochReader: ...

    def passed(self, epoch: int) -> int:
        """The positions that this epoch had passed before a reweighting began it again at 0."""


class SingleSource:
    """One source, each record once an epoch."""

    def __init__(self, source: Source, projection: Projection, options: FeedOptions) -> None:
        self.source = source
        self._projection = projection
        self._options = options
        self.window_bytes = options.window_bytes
        if not options.shuffle:  # a window is then only a unit of I/O
            self.window_bytes = min(options.window_bytes, costs_of(source.files).load_bytes)
        self.strands = strands = cut_strands(source.layout(), self.window_bytes)
        self.total = source.layout().total
        self.nbytes = int(strands.nbytes.sum())
        self.fits_window = self.nbytes <= options.window_bytes
        weighted = (strands.nbytes / strands.counts * strands.nbytes).sum()
        self.record_bytes = float(weighted / self.nbytes) if self.total else 1.0
        self._fingerprint = ""
        self._was_overweight = False

    @property
    def members(self) -> list[SingleSource]:
        return [self]

    def fingerprint(self) -> str:
        self._fingerprint = self._fingerprint or self._digest(self.source.layout())
        return self._fingerprint

    def released_fingerprints(self) -> Iterable[str]:
        layout = self.source.layout()
        grains = (layout.rounded_grain, layout.grain - 1, layout.grain + 1) if layout.grain else ()
        near = (replace(layout, grain=grain) for grain in grains)
        same = (n for n in near if cut_strands(n, self.window_bytes).runs == self.strands.runs)
        return list(dict.fromkeys([*map(self._digest, same), self.fingerprint()]))

    def _digest(self, layout: Layout) -> str:
        windowed = self._options.shuffle is True
        spans = (layout.counts, layout.nbytes, layout.seekable, layout.grain) if windowed else ()
        return digest(self.source.fingerprint(), self.total, *spans)

    def passed(self, epoch: int) -> int:
        return 0

    def key(self, epoch: int) -> int | None:
        return derive_key("order", self._options.seed, epoch) if self._options.shuffle else None

    @lazy
    def cursor_bytes(self) -> int:
        return self.source.cursor_bytes(self._projection.schema)

    @lazy
    def compression_ratio(self) -> float | None:
        return self.source.compression_ratio()

    @lazy
    def codec(self) -> Codec | None:
        """The first file's, if it is compressed as a whole. Ask last: it may cost a request."""
        source = self.source
        return None if source.columnar else CODECS.get(codec_for_head(source.files[0].head()))

    @lazy
    def _all_cursor_bytes(self) -> int:
        return self.source.cursor_bytes(None)  # the order does not depend on the chosen columns

    def tracks(self, lanes: int, order: int | None = None, shrink: int = 1) -> int:
        """About how many spans a lane has open; or would, in that order with smaller windows."""
        strands, window_bytes = self.strands, self.window_bytes // shrink
        is_windowed = self._options.shuffle is True and self.nbytes > lanes * window_bytes
        if not is_windowed or strands.are_short(window_bytes):
            return 1
        in_lane = -(-len(strands) // lanes) + (lanes > 1)
        return min(strands.runs, in_lane, self._most_tracks(order, window_bytes))

    def _most_tracks(self, order: int | None, window_bytes: int) -> int:
        order = order or self._options.order
        return most_tracks(window_bytes, 0 if order == 1 else self._all_cursor_bytes)

    def open_bytes(self, lanes: int) -> int:
        """What one lane needs for its open spans. Never zero, so that it can be a share."""
        return self.tracks(lanes) * self.cursor_bytes or 1

    def budget(self, plan: EpochPlan, spans: int = 1) -> Budget:
        return Budget(spans, OPEN_BYTES * self.open_bytes(plan.lanes) // plan.open_bytes)

    def scale(self, plan: EpochPlan, can_split: bool) -> Scale:
        window_bytes = self._options.window_bytes
        if self.source.layout().seekable.all():  # then a smaller load costs no second read
            window_bytes = min(window_bytes, 2 * self.window_bytes)
        planned = max(window_bytes, self.record_bytes)
        if self._options.shuffle and not can_split:  # `overruns` has told of this much
            planned *= self.compression_ratio or 1
        limit = int(1.5 * planned) + _OVERWEIGHT_BYTES // plan.readers
        tell = None if can_split else partial(self._warn_overweight, limit)
        return Scale(limit, tell, partial(self._warn_reread, self.nbytes // plan.lanes))

    def _warn_overweight(self, limit: int) -> None:
        self._warn_of_sizes(
            f"a window planned at {size_text(self._options.window_bytes)} is about to take more "
            f"than {size_text(limit)}. To stay within window_bytes"
        )

    def _warn_reread(self, share: int, failures: int) -> None:
        """A load that is given up begins its row group again. No footer foretells that."""
        read = share + failures * int(self.source.layout().nbytes.max())
        if self.source.columnar and read - 2 * share > _TRIFLE_BYTES:
            self._warn_of_sizes(
                f"row groups are being begun again, and a lane may read {size_text(read)} or more "
                f"for its share of {size_text(share)}. To read each record once"
            )

    def _warn_of_sizes(self, effect: str) -> None:
        if not self._was_overweight:
            self._was_overweight = True
            warn(
                f"{self.source.files[0].path}: some records are far larger than the mean, so "
                f"{effect}, store this data set as uncompressed TFRecord with "
                'rf.write(ds, "NAME.tfrecord"), and feed that.'
            )

    def load_all(self, plan: EpochPlan) -> Block:
        scale = self.scale(plan, can_split=False)
        reader = self.reader(plan.meter, budget=self.budget(plan)._replace(weigh=scale.weigh))
        return scale.fitted(lambda count: reader.load(np.arange(count)), self.total)

    def reader(self, meter: Meter, random: bool = False, budget: Budget = ALONE) -> Reader:
        reader = meter.run(self.source.reader, self._projection, random, budget)

        def load(records: Ints) -> Block:
            started = time.perf_counter()
            block = meter.run(reader.load, records)
            meter.add("read", time.perf_counter() - started)
            return block

        return ReaderOf(load)

    def keyed(self, block: Block, records: Ints, epoch: int) -> Block:
        """The block of these records, with their random keys."""
        return Keyed(block, record_keys(records, self._options.seed, epoch))

    def epoch_reader(self, plan: EpochPlan, budget: Budget, random: bool = False) -> Reader:
        reader = self.reader(plan.meter, random, budget)
        if not plan.keyed:
            return reader
        return ReaderOf(lambda records: self.keyed(reader.load(records), records, plan.epoch))

    def open(self, plan: EpochPlan) -> EpochReader:
        key = self.key(plan.epoch)
        if key is not None and self._options.shuffle == "global":
            return _GlobalReader(self, key, plan)
        tracks = self._most_tracks(None, self.window_bytes)
        order = Order(self.strands, plan.lanes, self.window_bytes, key, tracks)
        # Each part of a shuffled window would read its forward-only spans from their start.
        can_split = key is None or bool(self.source.layout().seekable.all())
        return _WindowReader(self, order, plan if key else plan._replace(in_flight=0), can_split)


class _GlobalReader(EpochReader):
    """One permutation of all records, read by random access."""

    def __init__(self, data: SingleSource, key: int, plan: EpochPlan) -> None:
        self._data = data
        self._reader = data.epoch_reader(plan, data.budget(plan), random=True)
        self._key = key

    def read(self, positions: Ints) -> Fetch:
        def fetch() -> Fetched:
            records = _native.permute(positions, self._data.total, self._key)
            return Fetched([(self._data.source, self._reader.fetch(records))])

        return fetch


class _WindowReader(EpochReader):
    """Lanes, each opened when it is first read."""

    def __init__(self, data: SingleSource, order: Order, plan: EpochPlan, can_split: bool) -> None:
        self._can_split = can_split
        self._data = data
        self._order = order
        self._plan = plan
        self._lanes: dict[int, LaneReader] = {}

    def read(self, positions: Ints) -> Fetch:
        lanes, source, weigh = self._order.lanes, self._data.source, self._plan.weigh
        rows = None
        if (np.diff(positions) == lanes).all():
            index, lane = divmod(int(positions[0]), lanes)
            pieces = list(self._lane(lane).take(np.arange(index, index + len(positions)), weigh))
        else:
            ascending = np.lexsort((positions, positions % lanes))
            rows = invert(ascending)
            pieces = [
                piece
                for lane, run in runs(positions[ascending] % lanes)
                for piece in self._lane(lane).take(positions[ascending[run]] // lanes, weigh)
            ]

        def gather() -> Fetched:
            blocks = [block.take(chosen) for block, chosen in pieces]
            block = blocks[0] if len(blocks) == 1 else blocks[0].concat(blocks)
            return Fetched([(source, block if rows is None else block.take(rows))])

        return gather

    def has_room(self) -> bool:
        lanes = list(self._lanes.values())  # another thread may be adding one
        return bool(lanes) and all(lane.has_room for lane in lanes)

    def load_ahead(self, positions: Ints) -> None:
        for lane in set((positions % self._order.lanes).tolist()):
            self._lane(lane).load_first()

    def close(self) -> None:
        while self._lanes:
            self._lanes.popitem()[1].close()

    def _lane(self, lane: int) -> LaneReader:
        if lane not in self._lanes:
            lanes, needs = self._order.lanes, self._plan.needs
            windows, scale = self._order.lane(lane), self._data.scale(self._plan, self._can_split)
            budget = self._data.budget(self._plan, windows.tracks)._replace(weigh=scale.weigh)
            self._lanes[lane] = LaneReader(
                windows,
                self._data.epoch_reader(self._plan, budget),
                scale,
                lambda start, stop: needs(range(start * lanes + lane, stop * lanes, lanes)),
                self._plan.in_flight,
            )
        return self._lanes[lane]


def runs(values: Ints) -> Iterator[tuple[int, slice]]:
    """Each stretch of equal values, and where it lies."""
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    for start, stop in pairwise(edges):
        yield int(values[start]), slice(start, stop)


def invert(permutation: Ints) -> Ints:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
