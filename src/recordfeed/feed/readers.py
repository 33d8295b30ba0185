"""Reading an epoch's records by position: through shuffle windows, or at random."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Ints, invert, runs_of
from recordfeed.core.meter import Meter
from recordfeed.feed.windows import LaneReader
from recordfeed.source.block import Block, Reader
from recordfeed.source.protocol import Source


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


class GlobalReader(EpochReader):
    """One permutation of all `total` records, read by random access."""

    def __init__(self, source: Source, reader: Reader, total: int, key: int) -> None:
        self._source = source
        self._reader = reader
        self._total = total
        self._key = key

    def read(self, positions: Ints) -> Fetch:
        def fetch() -> Fetched:
            records = _native.permute(positions, self._total, self._key)
            return Fetched([(self._source, self._reader.fetch(records))])

        return fetch


class WindowReader(EpochReader):
    """Lanes, each opened when it is first read."""

    def __init__(
        self,
        source: Source,
        lanes: int,
        open_lane: Callable[[int], LaneReader],
        weigh: Callable[[int], None],
    ) -> None:
        self._source = source
        self._lane_count = lanes
        self._open_lane = open_lane
        self._weigh = weigh
        self._lanes: dict[int, LaneReader] = {}

    def read(self, positions: Ints) -> Fetch:
        lanes, source, weigh = self._lane_count, self._source, self._weigh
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
        for lane in set((positions % self._lane_count).tolist()):
            self._lane(lane).load_first()

    def close(self) -> None:
        while self._lanes:
            self._lanes.popitem()[1].close()

    def _lane(self, lane: int) -> LaneReader:
        if lane not in self._lanes:
            self._lanes[lane] = self._open_lane(lane)
        return self._lanes[lane]


def runs(values: Ints) -> Iterator[tuple[int, slice]]:
    """Each stretch of equal values, and where it lies."""
    for start, stop in runs_of(values):
        yield int(values[start]), slice(start, stop)
