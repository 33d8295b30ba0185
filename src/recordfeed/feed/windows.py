"""Loading a lane's shuffle windows: one is in use while the next is on its way.

`order.py` says which records a window holds, and in what order. An *index* counts records along
one lane, in that order.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from recordfeed.core.arrays import Array, Bools, Ints
from recordfeed.core.pool import ordered_map
from recordfeed.feed.order import Lane
from recordfeed.source.block import Block, Reader
from recordfeed.source.budget import Scale


class _Loaded(NamedTuple):
    """A window or part of one: index `start + i` is row `rows[i]` of the block, if needed."""

    start: int
    rows: Array
    block: Block | None
    row_bytes: float = 0

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)


_NOTHING = _Loaded(0, np.zeros(0, np.int64), None)


class LaneReader:
    """Serves a lane's records. Going forward is cheap; going back loads a window again.

    What `take` gave keeps its window alive until it is decoded, and `in_flight` such results may
    be waiting for that. So after moving to a new window, the reader loads the next only once the
    old one is freed, or that many calls have passed. A lane thus never holds three.

    `needs(start, stop)` says which of those indexes this rank will ask for; None means all.
    A window that proves too heavy for `scale` is loaded a stretch of indexes at a time.

    Attributes:
        has_room: It would now load another window, but the lane has none left.
    """

    def __init__(
        self,
        lane: Lane,
        reader: Reader,
        scale: Scale,
        needs: Callable[[int, int], Bools | None],
        in_flight: int,
    ) -> None:
        self._lane = lane
        self._reader = reader
        self._scale = scale
        self._needs = needs
        self._in_flight = in_flight
        self._window = _NOTHING
        self._used: list[_Loaded] = []  # by the last call, which may be made again for fewer
        self._calls_until_load = 0
        self._old: Callable[[], Block | None] = lambda: None
        self._next: Generator[_Loaded, None, None] | None = None
        self.has_room = False

    def load_first(self) -> None:
        """Start to load the lane's first window, before anything is taken."""
        self._next = self._load_ahead(0)

    def take(self, indexes: Ints, weigh: Callable[[int], None]) -> Iterator[tuple[Block, Ints]]:
        """Blocks and their rows, for indexes that ascend. `weigh` is told their sizes."""
        self._used = [window for window in self._used if window.stop > indexes[0]]
        while len(indexes):
            window = self._window_at(int(indexes[0]))
            count = np.searchsorted(indexes, window.stop)
            weigh(int(count * window.row_bytes))
            assert window.block is not None
            yield window.block, window.rows[indexes[:count] - window.start].astype(np.int64)
            indexes = indexes[count:]
            del window
        if self._calls_until_load > 0 and self._old() is None:
            self._calls_until_load = 0
        if self._calls_until_load == 0:
            self.has_room = self._window.stop == self._lane.size
            self._next = None if self.has_room else self._load_ahead(self._window.stop)
        self._calls_until_load -= 1

    def close(self) -> None:
        if self._next:
            self._next.close()

    def _window_at(self, index: int) -> _Loaded:
        for window in self._used:
            if window.start <= index < window.stop:
                return window
        if index < self._window.start:
            self._used = []
        self._move_to(index)
        self._used.append(self._window)
        return self._window

    def _move_to(self, index: int) -> None:
        self._calls_until_load = self._in_flight
        if self._window.block is not None:
            self._old = weakref.ref(self._window.block)
        self._window = _NOTHING  # let go of each window before another is loaded
        if self._next:
            (self._window,), self._next = self._next, None
        if not self._window.start <= index < self._window.stop:
            self._window = _NOTHING
            self._window = self._load(index)

    def _load_ahead(self, index: int) -> Generator[_Loaded, None, None]:
        # A map starts only when its first result is asked for, so an empty one goes in front.
        loads = ordered_map(lambda at: _NOTHING if at < 0 else self._load(at), [-1, index], 1)
        next(loads)
        return loads

    def _load(self, index: int) -> _Loaded:
        start, records, rows = self._lane.window_at(index)
        rows = rows.astype(np.min_scalar_type(len(rows)))  # tiny records take little more

        def load(count: int) -> _Loaded:
            skipped = 0 if count == len(rows) else index - start
            return self._load_rows(start + skipped, records, rows[skipped : skipped + count])

        return self._scale.fitted(load, len(rows), left=start + len(rows) - index)

    def _load_rows(self, start: int, records: Ints, rows: Array) -> _Loaded:
        wanted = self._needs(start, start + len(rows))
        needed = rows if wanted is None else rows[wanted]
        # Picking records out costs more than it saves when most of them are wanted.
        if len(rows) < len(records) or 2 * len(needed) <= len(rows):
            kept = np.zeros(len(records), bool)
            kept[needed] = True
            records, rows = records[kept], (np.cumsum(kept) - 1)[rows].astype(rows.dtype)
        if not len(records):
            return _Loaded(start, rows, None)
        block = self._reader.load(records)
        return _Loaded(start, rows, block, block.nbytes / len(block))
