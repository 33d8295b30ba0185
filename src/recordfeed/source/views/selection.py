"""Choices of records by number, as arithmetic or as one bit a record."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from recordfeed.core.arrays import Bools, Ints, bounds_of
from recordfeed.core.keys import digest

# Bits are counted ahead in groups of this many.
_GROUP = 256
_ONES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.uint8)


class Selection(Protocol):
    """Some of a parent's records, in the parent's order."""

    def __len__(self) -> int: ...

    def parents(self, records: Ints) -> Ints:
        """The parent's number for each of these, which ascend."""

    def before(self, parents: Ints) -> Ints:
        """How many are selected below each of the parent's numbers, which ascend."""

    def within(self, start: int, stop: int) -> Selection:
        """The selection of the parent's records `start` to `stop`, numbered from `start`."""

    def digest(self) -> str: ...


def is_selected(selection: Selection, parents: Ints) -> Bools:
    """For each of the parent's numbers, which ascend."""
    return selection.before(parents + 1) > selection.before(parents)


class Strided:
    """An ascending range."""

    def __init__(self, numbers: range) -> None:
        self._range = numbers

    def __len__(self) -> int:
        return len(self._range)

    def parents(self, records: Ints) -> Ints:
        return self._range.start + self._range.step * records

    def before(self, parents: Ints) -> Ints:
        return np.clip(-((self._range.start - parents) // self._range.step), 0, len(self))

    def within(self, start: int, stop: int) -> Strided:
        first, last = self.before(np.array([start, stop])).tolist()
        kept = self._range[first:last]
        return Strided(range(kept.start - start, kept.stop - start, kept.step))

    def digest(self) -> str:
        return digest(self._range.start, len(self), self._range.step)


class Bits:
    """Any subset. `packed` has a bit for each of the parent's records, as `np.packbits` has it."""

    def __init__(self, packed: npt.NDArray[np.uint8]) -> None:
        self._size = len(packed)
        self._groups = np.zeros((len(packed) * 8 // _GROUP + 1, _GROUP // 8), np.uint8)
        self._groups.ravel()[: len(packed)] = packed
        counts = _ONES[self._groups].sum(1, dtype=np.int64)
        self._before = bounds_of(counts)

    @classmethod
    def of_ranges(cls, size: int, ranges: Iterable[range]) -> Bits:
        return cls.of_numbers(size, (np.arange(each.start, each.stop) for each in ranges))

    @classmethod
    def of_numbers(cls, size: int, chunks: Iterable[Ints]) -> Bits:
        """From the selected numbers below `size`, an ascending chunk at a time."""
        packed = np.zeros(-(-size // 8), np.uint8)
        for numbers in filter(len, chunks):
            first, last = int(numbers[0]) // 8, int(numbers[-1]) // 8
            mask = np.zeros((last + 1 - first) * 8, bool)
            mask[numbers - first * 8] = True
            packed[first : last + 1] |= np.packbits(mask)
        return cls(packed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bits, (self.packed,)

    @property
    def packed(self) -> npt.NDArray[np.uint8]:
        return self._groups.ravel()[: self._size]

    def __len__(self) -> int:
        return int(self._before[-1])

    def parents(self, records: Ints) -> Ints:
        found = np.empty(len(records), np.int64)
        for start in range(0, len(records), 1 << 16):  # to bound the memory for unpacking
            chunk = records[start : start + (1 << 16)]
            owners = np.searchsorted(self._before, chunk, "right") - 1
            groups, slots = np.unique(owners, return_inverse=True)
            counts = self._before[groups + 1] - self._before[groups]
            ones = np.flatnonzero(np.unpackbits(self._groups[groups]).view(bool))
            rows = (np.cumsum(counts) - counts)[slots] + chunk - self._before[owners]
            found[start : start + len(chunk)] = owners * _GROUP + ones[rows] % _GROUP
        return found

    def before(self, parents: Ints) -> Ints:
        groups, bits = np.divmod(parents, _GROUP)
        rows = self._groups[groups]
        whole = np.arange(_GROUP // 8) < (bits // 8)[:, None]
        partial = rows[np.arange(len(rows)), bits // 8].astype(np.int64) >> (8 - bits % 8)
        counts: Ints = (_ONES[rows] * whole).sum(1, dtype=np.int64)
        counts += self._before[groups] + _ONES[partial]
        return counts

    def within(self, start: int, stop: int) -> Bits:
        bits = np.unpackbits(self._groups.ravel()[start // 8 : stop // 8 + 1])
        return Bits(np.packbits(bits[start % 8 : start % 8 + stop - start]))

    def digest(self) -> str:
        return digest(self._groups)
