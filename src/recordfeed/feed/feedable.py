"""From positions to records in memory: the order of an epoch, joined to a source's reader."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.errors import DataWarning
from recordfeed.core.keys import derive_key, digest
from recordfeed.core.meter import Meter
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.order import Order, cut_strands
from recordfeed.feed.windows import LaneReader
from recordfeed.source.protocol import Block, Layout, Projection, Reader, ReaderOf, Source
from recordfeed.storage.files import costs_of

# With n equal spans read side by side, position and record number correlate at about 1 / n.
_SPANS_TO_MIX_WELL = 15


class Fetched(NamedTuple):
    """Blocks, each with its source, and the rows to take from them laid end to end (None: all)."""

    parts: Sequence[tuple[Source, Block]]
    rows: Ints | None = None


Fetch: TypeAlias = Callable[[], Fetched]


class EpochPlan(NamedTuple):
    """How an epoch will be read. See `LaneReader` for `needs`, here in positions, and the rest."""

    epoch: int
    lanes: int
    needs: Callable[[range], Bools | None]
    in_flight: int
    meter: Meter


class EpochReader(Protocol):
    """The records of one epoch, by position."""

    def read(self, positions: Ints) -> Fetch:
        """Do the reading that must happen in turn, and return the rest for any thread to do."""

    def close(self) -> None: ...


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


class SingleSource:
    """One source, each record once an epoch."""

    def __init__(self, source: Source, projection: Projection, options: FeedOptions) -> None:
        self.source = source
        self._projection = projection
        self._options = options
        self._window_bytes = options.window_bytes
        if not options.shuffle:  # a window is then only a unit of I/O
            self._window_bytes = min(options.window_bytes, costs_of(source.files).load_bytes)
        self._strands = strands = cut_strands(source.layout(), self._window_bytes)
        self.total = source.layout().total
        self._nbytes = int(strands.nbytes.sum())
        self.fits_window = self._nbytes <= options.window_bytes
        weighted = (strands.nbytes / strands.counts * strands.nbytes).sum()
        self.record_bytes = float(weighted / self._nbytes) if self.total else 1.0
        self._fingerprint = ""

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
        same = (n for n in near if cut_strands(n, self._window_bytes).runs == self._strands.runs)
        return list(dict.fromkeys([*map(self._digest, same), self.fingerprint()]))

    def _digest(self, layout: Layout) -> str:
        windowed = self._options.shuffle is True
        spans = (layout.counts, layout.nbytes, layout.seekable, layout.grain) if windowed else ()
        return digest(self.source.fingerprint(), self.total, *spans)

    def key(self, epoch: int) -> int | None:
        return derive_key("order", self._options.seed, epoch) if self._options.shuffle else None

    def reader(self, meter: Meter, random: bool = False) -> Reader:
        reader = meter.run(self.source.reader, self._projection, random)

        def load(records: Ints) -> Block:
            started = time.perf_counter()
            block = meter.run(reader.load, records)
            meter.add("read", time.perf_counter() - started)
            return block

        return ReaderOf(load)

    def open(self, plan: EpochPlan) -> EpochReader:
        key = self.key(plan.epoch)
        if key is not None and self._options.shuffle == "global":
            return _GlobalReader(self, key, plan.meter)
        order = Order(self._strands, plan.lanes, self._window_bytes, key)
        return _WindowReader(self, order, plan if key else plan._replace(in_flight=0))

    def warn_if_poorly_mixed(self, lanes: int) -> None:
        if self._options.shuffle is not True or self._nbytes <= lanes * self._window_bytes:
            return
        source, layout = self.source, self.source.layout()
        long = ~layout.seekable & (layout.counts > 1)
        shares = layout.nbytes[long] / self._nbytes
        if (shares**2).sum() * _SPANS_TO_MIX_WELL > 1:
            warnings.warn(
                f"{source.files[0].path}: the shuffle will mix poorly, because {shares.max():.0%} "
                "of the data lies in one span that can only be read forward (a gzip or zlib "
                'stream, or a row group). Rewrite it with "recordfeed convert", raise '
                'window_bytes, or use shuffle="global".',
                DataWarning,
                stacklevel=4,
            )


class _GlobalReader:
    """One permutation of all records, read by random access."""

    def __init__(self, data: SingleSource, key: int, meter: Meter) -> None:
        self._data = data
        self._reader = data.reader(meter, random=True)
        self._key = key

    def read(self, positions: Ints) -> Fetch:
        def fetch() -> Fetched:
            records = _native.permute(positions, self._data.total, self._key)
            return Fetched([(self._data.source, self._reader.fetch(records))])

        return fetch

    def close(self) -> None:
        """A random reader holds nothing between calls."""


class _WindowReader:
    """Lanes, each opened when it is first read."""

    def __init__(self, data: SingleSource, order: Order, plan: EpochPlan) -> None:
        self._data = data
        self._order = order
        self._plan = plan
        self._lanes: dict[int, LaneReader] = {}

    def read(self, positions: Ints) -> Fetch:
        lanes, source = self._order.lanes, self._data.source
        rows = None
        if (np.diff(positions) == lanes).all():
            index, lane = divmod(int(positions[0]), lanes)
            pieces = list(self._lane(lane).take(np.arange(index, index + len(positions))))
        else:
            ascending = np.lexsort((positions, positions % lanes))
            rows = invert(ascending)
            pieces = [
                piece
                for lane, run in runs(positions[ascending] % lanes)
                for piece in self._lane(lane).take(positions[ascending[run]] // lanes)
            ]

        def gather() -> Fetched:
            blocks = [block.take(chosen) for block, chosen in pieces]
            block = blocks[0] if len(blocks) == 1 else blocks[0].concat(blocks)
            return Fetched([(source, block if rows is None else block.take(rows))])

        return gather

    def close(self) -> None:
        while self._lanes:
            self._lanes.popitem()[1].close()

    def _lane(self, lane: int) -> LaneReader:
        if lane not in self._lanes:
            lanes, needs = self._order.lanes, self._plan.needs
            self._lanes[lane] = LaneReader(
                self._order.lane(lane),
                self._data.reader(self._plan.meter),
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
