"""Where a feed stands, and the rules by which loops, peeks and loaded states move it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from recordfeed.feed.schedule import Schedule

# How far back `unused=` reaches. A prefetcher holds far fewer batches than this.
_EPOCHS_REMEMBERED = 1024


class Progress(NamedTuple):
    """How far a run has come. At `position == total` the epoch is used up but not yet left."""

    epoch: int
    position: int
    lanes: int


@dataclass(slots=True)
class Pass:
    """One iterator's way through an epoch, or, with no schedule, a place to start one from.

    Attributes:
        earlier: The whole passes that led straight to this one.
        steps: How many batches it has handed out.
        again: Whether `set_epoch` has asked for this epoch once more.
    """

    start: Progress
    schedule: Schedule | None = None
    earlier: tuple[Pass, ...] = ()
    steps: int = 0
    live: bool = False
    again: bool = False

    @property
    def ends_epoch(self) -> bool:
        """Counted loops stop at the last batch. If that is also the first, it may be a peek."""
        return self.steps > 1 and self.steps == len(self.schedule or ()) and not self.again

    def after(self, steps: int) -> Progress:
        if self.schedule is None:
            return self.start
        return self.start._replace(position=self.schedule.position(steps))

    def history(self) -> tuple[Pass, ...]:
        """The `earlier` of the pass that follows this one."""
        return (*self.earlier, replace(self, earlier=()))[-_EPOCHS_REMEMBERED:]


class Position:
    """Follows the pass that handed out a batch last. Lanes of 0 stand for "as many as ranks"."""

    def __init__(self, lanes: int | None) -> None:
        self._given_lanes = lanes or 0
        self._loaded_lanes = 0
        self.current = Pass(self.start_of(0))
        self.moves = 0

    @property
    def epoch(self) -> int:
        return self.current.start.epoch

    def progress(self, world_size: int, unused: int = 0) -> Progress:
        """Where the run stood after the batches handed out, but for the last `unused`."""
        current = self.current
        if not unused:
            return current.after(current.steps)._replace(lanes=current.start.lanes or world_size)
        passes = (*current.earlier, current)
        handed_out = sum(each.steps for each in passes)
        steps = handed_out - unused
        for each in passes:
            if 0 <= steps <= each.steps:
                return each.after(steps)
            steps -= each.steps
        raise ValueError(
            f"unused={unused} is more than the {handed_out} batches that were handed out since "
            "the feed was last moved."
        )

    def next_start(self, world_size: int) -> Progress:
        """Where an iterator would begin now."""
        start, is_over = self.current.start, self.current.ends_epoch
        if start.position and not is_over:
            return start
        return self.start_of(start.epoch + is_over, world_size)

    def start_of(self, epoch: int, world_size: int = 0) -> Progress:
        return Progress(epoch, 0, self._given_lanes or self._loaded_lanes or world_size)

    def begin(self, start: Progress, schedule: Schedule) -> Pass:
        earlier = self.current.earlier if start.epoch == self.epoch else self.current.history()
        self.current = Pass(start, schedule, earlier, live=True)
        return self.current

    def finish(self, finished: Pass) -> None:
        """An iterator has run out. That ends its epoch, unless a later one has begun."""
        if self.epoch <= finished.start.epoch:
            self.current = Pass(self.start_of(finished.start.epoch + 1), None, finished.history())

    def leave(self, left: Pass, interrupted: Pass) -> None:
        """An iterator is closed. If it only peeked, the loop that it interrupted counts again."""
        left.live = False
        if self.current is left and left.steps <= 1 and interrupted.live:
            self.current = interrupted

    def set_epoch(self, epoch: int) -> None:
        if epoch == self.epoch:
            self.current.again = self.current.again or self.current.ends_epoch
        else:
            self._move(self.start_of(epoch))

    def load(self, saved: Progress) -> None:
        self._loaded_lanes = saved.lanes
        self._move(saved if saved.position else self.start_of(saved.epoch))

    def _move(self, start: Progress) -> None:
        self.current = Pass(start)
        self.moves += 1
