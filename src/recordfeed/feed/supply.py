"""From positions to records in memory: the order of an epoch, joined to a source's reader."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.errors import DataWarning
from recordfeed.core.keys import derive_key, digest
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.order import Order, cut_strands
from recordfeed.feed.windows import Cursor
from recordfeed.source.protocol import Block, Projection, Source
from recordfeed.storage.files import costs_of

# With n equal spans read side by side, position and record number correlate at about 1 / n.
_SPANS_TO_MIX_WELL = 15

Needs: TypeAlias = Callable[[range], Bools | None]


class Draw(NamedTuple):
    """Blocks, each with its source, and the rows to take from them laid end to end (None: all)."""

    parts: Sequence[tuple[Source, Block]]
    rows: Ints | None = None


class Demand(NamedTuple):
    """How an epoch will be read. See `Cursor` for `needs`, here in positions, and for `lag`."""

    epoch: int
    lanes: int
    needs: Needs
    lag: int


class Supply(Protocol):
    """The records of one epoch."""

    def draw(self, positions: Ints) -> Callable[[], Draw]:
        """Do the reading that must happen in turn, and return the rest for any thread to do."""

    def close(self) -> None: ...


class Stock(Protocol):
    """What a feed draws on: one source, or a mix of several.

    Attributes:
        total: The positions in an epoch.
        record_bytes: The size of the record in which a typical byte lies.
    """

    sources: Sequence[Source]
    projections: Sequence[Projection]
    total: int
    record_bytes: float

    def fingerprint(self) -> str: ...

    def open(self, demand: Demand) -> Supply: ...


class SourceStock:
    """One source, each record once an epoch."""

    def __init__(self, source: Source, projection: Projection, options: FeedOptions) -> None:
        self.sources: Sequence[Source] = [source]
        self.projections: Sequence[Projection] = [projection]
        self._options = options
        self._window_bytes = options.window_bytes
        if not options.shuffle:  # a window is then only a unit of I/O
            self._window_bytes = min(options.window_bytes, costs_of(source.files).load_bytes)
        self._strands = strands = cut_strands(source.layout(), self._window_bytes)
        self.total = source.layout().total
        self.nbytes = int(strands.nbytes.sum())
        weighted = (strands.nbytes / strands.counts * strands.nbytes).sum()
        self.record_bytes = float(weighted / self.nbytes) if self.total else 1.0
        self._fingerprint = ""

    def fingerprint(self) -> str:
        if not self._fingerprint:
            source, layout = self.sources[0], self.sources[0].layout()
            windowed = self._options.shuffle is True
            spans = (
                (layout.counts, layout.nbytes, layout.seekable, layout.grain) if windowed else ()
            )
            self._fingerprint = digest(source.fingerprint(), self.total, *spans)
        return self._fingerprint

    def key(self, epoch: int) -> int | None:
        return derive_key("order", self._options.seed, epoch) if self._options.shuffle else None

    def order(self, epoch: int, lanes: int) -> Order:
        return Order(self._strands, lanes, self._window_bytes, self.key(epoch))

    def open(self, demand: Demand) -> Supply:
        source, projection, key = self.sources[0], self.projections[0], self.key(demand.epoch)
        if key is not None and self._options.shuffle == "global":
            return _Scattered(source, projection, key)
        order = self.order(demand.epoch, demand.lanes)
        return _Windowed(source, projection, order, demand if key else demand._replace(lag=0))

    def warn_if_poorly_mixed(self, lanes: int) -> None:
        if self._options.shuffle is not True or self.nbytes <= lanes * self._window_bytes:
            return
        source, layout = self.sources[0], self.sources[0].layout()
        long = ~layout.seekable & (layout.counts > 1)
        shares = layout.nbytes[long] / self.nbytes
        if (shares**2).sum() * _SPANS_TO_MIX_WELL > 1:
            warnings.warn(
                f"{source.files[0].path}: the shuffle will mix poorly, because {shares.max():.0%} "
                "of the data lies in one span that can only be read forward (a gzip or zlib "
                'stream, or a row group). Rewrite it with "recordfeed convert", raise '
                'window_bytes, or use shuffle="global".',
                DataWarning,
                stacklevel=4,
            )


class _Scattered:
    """One permutation of all records, read by random access."""

    def __init__(self, source: Source, projection: Projection, key: int) -> None:
        self._source = source
        self._reader = source.reader(projection, random=True)
        self._key = key

    def draw(self, positions: Ints) -> Callable[[], Draw]:
        def fetch() -> Draw:
            records = _native.permute(positions, self._source.layout().total, self._key)
            return Draw([(self._source, self._reader.fetch(records))])

        return fetch

    def close(self) -> None:
        """A random reader holds nothing between calls."""


class _Windowed:
    """Lanes, each opened when it is first drawn on."""

    def __init__(
        self, source: Source, projection: Projection, order: Order, demand: Demand
    ) -> None:
        self._source = source
        self._projection = projection
        self._order = order
        self._demand = demand
        self._cursors: dict[int, Cursor] = {}

    def draw(self, positions: Ints) -> Callable[[], Draw]:
        lanes, source = self._order.lanes, self._source
        rows = None
        if (np.diff(positions) == lanes).all():
            index, lane = divmod(int(positions[0]), lanes)
            pieces = list(self._cursor(lane).take(np.arange(index, index + len(positions))))
        else:
            ascending = np.lexsort((positions, positions % lanes))
            rows = invert(ascending)
            pieces = [
                piece
                for lane, run in runs(positions[ascending] % lanes)
                for piece in self._cursor(lane).take(positions[ascending[run]] // lanes)
            ]

        def gather() -> Draw:
            blocks = [block.take(chosen) for block, chosen in pieces]
            block = blocks[0] if len(blocks) == 1 else blocks[0].concat(blocks)
            return Draw([(source, block if rows is None else block.take(rows))])

        return gather

    def close(self) -> None:
        while self._cursors:
            self._cursors.popitem()[1].close()

    def _cursor(self, lane: int) -> Cursor:
        if lane not in self._cursors:
            lanes, needs = self._order.lanes, self._demand.needs
            self._cursors[lane] = Cursor(
                self._order.lane(lane),
                self._source.reader(self._projection),
                lambda start, stop: needs(range(start * lanes + lane, stop * lanes, lanes)),
                self._demand.lag,
            )
        return self._cursors[lane]


def runs(values: Ints) -> Iterator[tuple[int, slice]]:
    """Each stretch of equal values, and where it lies."""
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    for start, stop in pairwise(edges):
        yield int(values[start]), slice(start, stop)


def invert(permutation: Ints) -> Ints:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
