"""Marks: the places in one file at which a walk over its frames can begin.

They are a matter of I/O alone. The feed's order does not depend on them, and they are loaded
only for the files that are being read.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from isal import isal_zlib
from isal.igzip_lib import IsalError

from recordfeed.core.arrays import Ints, changes
from recordfeed.core.lazy import lazy
from recordfeed.storage.compression import Member

# A read begins and ends on marks, so it takes about one spacing more than it needs.
_MARKS_PER_FILE = 1 << 14
_LEAST_SPACING = 1 << 10
_MOST_SPACING = 64 << 10


@dataclass(frozen=True, eq=False)
class Marks:
    """Intervals of a file, each an unbroken run of frames. Damage lies between intervals.

    Attributes:
        counts: The records in each interval.
        starts: Where each begins, in uncompressed bytes.
        stops: Where each ends.
        members: A row of (packed, unpacked) offsets for each member of a compressed file.
    """

    counts: Ints
    starts: Ints
    stops: Ints
    members: Ints

    @lazy
    def firsts(self) -> Ints:
        """The number of each interval's first record."""
        return np.cumsum(self.counts) - self.counts

    @lazy
    def member_of(self) -> Ints:
        """For each interval, the member in which it begins."""
        return np.searchsorted(self.members[:, 1], self.starts, "right") - 1

    @property
    def nbytes(self) -> int:
        return 5 * self.counts.nbytes + self.members.nbytes

    def holding(self, records: Ints) -> tuple[Ints, Ints]:
        """The intervals that hold some ascending records, and their bounds among the records."""
        low, high = self.firsts.searchsorted(records[[0, -1]], "right") - 1
        if high - low < len(records):  # search for whichever are fewer
            bounds = np.append(records.searchsorted(self.firsts[low : high + 1]), len(records))
            used = np.flatnonzero(bounds[1:] != bounds[:-1])
            return used + low, np.append(bounds[used], len(records))
        intervals = self.firsts.searchsorted(records, "right") - 1
        rows = changes(intervals)
        return intervals[rows], np.append(rows, len(records))

    def member(self, number: int) -> Member:
        return Member(*self.members[number].tolist())

    def spans(self) -> list[tuple[int, int]]:
        """The records and bytes that begin in each member, for those in which any does."""
        cuts = np.flatnonzero(np.diff(self.member_of, prepend=-1))
        if not len(cuts):
            return []
        counts = np.add.reduceat(self.counts, cuts)
        sizes = np.add.reduceat(self.stops - self.starts, cuts)
        return list(zip(counts.tolist(), sizes.tolist(), strict=True))

    def to_bytes(self) -> bytes:
        gaps = self.starts - np.concatenate([[0], self.stops])[:-1]
        steps = np.diff(self.members, axis=0, prepend=0).ravel()
        count = np.array([len(self.counts)])
        parts = [count, self.counts, self.stops - self.starts, gaps, steps]
        return isal_zlib.compress(np.concatenate(parts).astype("<i8").tobytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Marks:
        """Raises ValueError unless `data` came from `to_bytes`."""
        try:
            numbers = np.frombuffer(isal_zlib.decompress(data), "<i8")
        except IsalError as error:  # type: ignore[misc]
            raise ValueError(str(error)) from None
        if not len(numbers) or numbers.min() < 0 or numbers.sum(dtype=float) > 2**60:
            raise ValueError("marks are out of range")
        count = int(numbers[0])
        counts, sizes, gaps = numbers[1 : 1 + 3 * count].reshape(3, count)
        members = np.cumsum(numbers[1 + 3 * count :].reshape(-1, 2), axis=0)
        stops = np.cumsum(sizes + gaps)
        return cls(counts.copy(), stops - sizes, stops, members)


def spacing(nbytes: int) -> int:
    """About how far apart the marks are in a file of this size."""
    return min(max(nbytes // _MARKS_PER_FILE, _LEAST_SPACING), _MOST_SPACING)


class Marker:
    """Makes the marks of one file from its pieces, in order."""

    def __init__(self, expected_bytes: int) -> None:
        self._spacing = spacing(expected_bytes)
        self.members: list[Member] = []
        self._columns: list[Ints] = [np.empty((3, 0), np.int64)]
        self._count = 0
        self._end = self._last_key = -1

    def add(self, offsets: Ints, nbytes: int) -> None:
        """Frames at these offsets, which follow each other and take `nbytes` in all."""
        # Both terms only grow, so their sum changes wherever either does.
        keys = offsets // self._spacing + self._members_before(offsets)
        follows = offsets[0] == self._end
        rows = np.flatnonzero(np.diff(keys, prepend=self._last_key if follows else -1))
        previous_stops = offsets[rows]
        if not follows:
            previous_stops[0] = self._end
        self._columns.append(np.stack([rows + self._count, offsets[rows], previous_stops]))
        self._count += len(offsets)
        self._end, self._last_key = int(offsets[0]) + nbytes, int(keys[-1])

    def add_ranges(self, starts: Ints, stops: Ints) -> None:
        """Records that may have other things between them."""
        keys = starts // self._spacing + self._members_before(starts)
        previous_stops = np.append(self._end, stops[:-1])
        rows = np.flatnonzero(np.diff(keys, prepend=self._last_key) | (starts != previous_stops))
        self._columns.append(np.stack([rows + self._count, starts[rows], previous_stops[rows]]))
        self._count += len(starts)
        self._end, self._last_key = int(stops[-1]), int(keys[-1])

    def _members_before(self, offsets: Ints) -> Ints | int:
        first = bisect_right(self.members, offsets[0], key=lambda member: member.unpacked)
        later = [member.unpacked for member in self.members[first:]]
        return first + np.searchsorted(later, offsets, "right") if later else first

    def finish(self) -> Marks:
        firsts, starts, previous_stops = np.concatenate(self._columns, axis=1)
        members = np.array(self.members, np.int64).reshape(-1, 2)
        stops = np.append(previous_stops, self._end)[1:]
        return Marks(np.diff(firsts, append=self._count), starts, stops, members)
