"""Under `repeat`, an epoch's first windows are loaded while the epoch before it ends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from recordfeed.feed.epoch import Epoch
from recordfeed.feed.position import Position
from recordfeed.feed.schedule import Schedule


class Lookahead:
    """Gives a loop its epochs, which `make` makes. `may_start(number)` lets one start early."""

    def __init__(
        self,
        position: Position,
        make: Callable[[int, Schedule], Epoch],
        may_start: Callable[[int], bool] = lambda _: False,
    ) -> None:
        self._position = position
        self._make = make
        self._may_start = may_start
        self._wanted: tuple[int, int, Schedule] | None = None  # the feed's moves, and what to make
        self._started: Epoch | None = None

    def take(self, number: int, schedule: Schedule) -> Epoch:
        """The epoch to run. One that has started is no use if the feed or its rank has changed."""
        moves = self._position.moves
        if self._wanted != (moves, number, schedule):
            self.close()
        epoch = self._started or self._make(number, schedule)
        self._wanted = self._started = None
        if self._may_start(number + 1):
            lanes = self._position.start_of(number + 1, schedule.world_size).lanes
            self._wanted = moves, number + 1, replace(schedule, start=0, lanes=lanes)
        return epoch

    def start_next(self) -> None:
        """Call while the running epoch has room for the next one's first windows."""
        if self._wanted and not self._started:
            self._started = self._make(*self._wanted[1:])
            self._started.load_ahead()

    def close(self) -> None:
        if self._started:
            self._started.close()
        self._wanted = self._started = None
