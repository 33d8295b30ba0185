"""Which positions of an epoch one rank gets at each step. Pure arithmetic, with no I/O.

A step takes the next `batch_size * world_size` positions and sorts them by (lane, position). A
position's number in that sorted list is its *slot*, and each rank gets a stretch of slots.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.lazy import lazy
from recordfeed.feed.order import lane_start


class Share(NamedTuple):
    """A rank's rows in consecutive steps: the i-th step has `bounds[i]:bounds[i + 1]`.

    `valid` is false where a row only repeats another to fill the last step.
    """

    positions: Ints
    bounds: list[int]
    valid: Bools


@dataclass(frozen=True)
class Schedule:
    """The steps from position `start` to the end of an epoch of `total` positions."""

    total: int
    start: int
    lanes: int
    batch_size: int
    rank: int
    world_size: int
    tail: str

    @lazy
    def stride(self) -> int:
        return self.batch_size * self.world_size

    @property
    def lanes_read(self) -> int:
        """From how many lanes this rank takes its records."""
        first = self.rank * self.lanes // self.world_size
        return -(-(self.rank + 1) * self.lanes // self.world_size) - first

    @lazy
    def _full_steps(self) -> int:
        return (self.total - self.start) // self.stride

    def __len__(self) -> int:
        has_tail = self.tail != "drop" and (self.total - self.start) % self.stride > 0
        return self._full_steps + has_tail

    def position(self, step: int) -> int:
        """The position that is reached after this many steps."""
        return min(self.start + step * self.stride, self.total)

    def share(self, first: int, stop: int) -> Share:
        """This rank's rows in the steps from `first` to `stop`."""
        positions = self._full_positions(first, min(stop, self._full_steps))
        bounds = list(range(0, len(positions) + 1, self.batch_size))
        valid = np.ones(len(positions), bool)
        if stop <= self._full_steps:
            return Share(positions, bounds, valid)
        tail, tail_valid = self._tail
        bounds.append(len(positions) + len(tail))
        return Share(np.append(positions, tail), bounds, np.append(valid, tail_valid))

    def needs(self, stretch: range) -> Bools | None:
        """Which of these positions this rank will ask for; None if it owns their lane."""
        lane = stretch.start % self.lanes
        if stretch.step == self.lanes == self.world_size and lane == self.rank:
            return None
        if self.world_size == 1:
            return None
        positions = np.arange(stretch.start, stretch.stop, stretch.step)
        step, offset = np.divmod(positions - self.start, self.stride)
        slot = self._slots_before(positions % self.lanes, positions - offset, self.stride)
        slot += offset // self.lanes
        mine = (slot // self.batch_size == self.rank) & (step >= 0) & (step < self._full_steps)
        if len(self) > self._full_steps:
            mine |= np.isin(positions, self._tail[0])
        return np.asarray(mine)

    def _full_positions(self, first: int, stop: int) -> Ints:
        size = self.batch_size
        if self.lanes == self.world_size:  # the usual case: rank r simply follows lane r
            origin = self.start + (self.rank - self.start) % self.lanes
            return origin + np.arange(first * size, stop * size) * self.lanes
        starts = self.start + np.arange(first, stop)[:, None] * self.stride
        slots = np.arange(self.rank * size, (self.rank + 1) * size)
        return self._positions(slots, starts, self.stride).ravel()

    @lazy
    def _tail(self) -> tuple[Ints, Bools]:
        start = self.position(self._full_steps)
        size = self.stride if self.tail == "pad" else self.total - start
        slots = np.arange(*lane_start(size, self.world_size, self.rank + np.arange(2)))
        positions = self._positions(slots, np.array([start]), size)
        valid = positions < self.total
        return np.where(valid, positions, self._repeats(positions)), valid

    def _repeats(self, positions: Ints) -> Ints:
        """What fills positions past the end: the lane's last records, which are still in memory.

        They do not depend on how the step is divided among ranks.
        """
        index, lane = np.divmod(positions, self.lanes)
        lane %= self.total  # a lane with no records borrows from another
        size = (self.total - lane + self.lanes - 1) // self.lanes
        cycle = np.minimum(size, max(1, self.stride // self.lanes))
        return np.asarray((size - cycle + (index - size) % cycle) * self.lanes + lane)

    def _positions(self, slots: Ints, starts: Ints, size: int) -> Ints:
        """The position in each slot of the steps of `size` positions that begin at `starts`."""
        lane = np.zeros(np.broadcast_shapes(slots.shape, starts.shape), np.int64)
        for bit in reversed(range((self.lanes - 1).bit_length())):
            higher = np.minimum(lane + (1 << bit), self.lanes - 1)
            lane = np.where(self._slots_before(higher, starts, size) <= slots, higher, lane)
        inside = slots - self._slots_before(lane, starts, size)
        return starts + (lane - starts) % self.lanes + inside * self.lanes

    def _slots_before(self, lane: Ints, starts: Ints, size: int) -> Ints:
        return lane_start(starts + size, self.lanes, lane) - lane_start(starts, self.lanes, lane)
