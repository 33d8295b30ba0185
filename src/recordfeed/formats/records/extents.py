"""Reading chosen intervals of a compressed file's content: going forward, or at random.

A member can only be inflated from its start. What must be passed to reach an interval is a
*detour*. Where detours would cost more than the data, it is unpacked into the cache instead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Bytes, Ints, bounds_of, joined
from recordfeed.core.errors import FormatError
from recordfeed.core.lru import LRU
from recordfeed.core.options import ReadOptions
from recordfeed.core.progress import size_text
from recordfeed.formats.records.index import Entry
from recordfeed.formats.records.marks import Marks
from recordfeed.storage.cache import Cache
from recordfeed.storage.compression import Inflater
from recordfeed.storage.cursors import Cursors
from recordfeed.storage.files import File
from recordfeed.storage.packed import BrokenStream

# Random access inflates at most this much to reach a record, and else unpacks the file.
_NEAR = 4 << 20
# Going forward, a shorter detour is not remembered. It is over the members that recordfeed writes.
_SLIGHT = 512 << 10
# Unpacking pays once the detours add up to this share of the data.
_DETOURS = 0.25
_STEP = 1 << 20

# The detours of all forward readers, since each lane and epoch has its own.
_detours: LRU[int] = LRU(1 << 12)


class Extents(NamedTuple):
    """Ascending intervals of a file. One `is_finished` if its last record is being read."""

    file: File
    entry: Entry
    marks: Marks
    intervals: Ints
    is_finished: Bools

    def rows(self, start: int, stop: int) -> Extents:
        rows = slice(start, stop)
        return self._replace(intervals=self.intervals[rows], is_finished=self.is_finished[rows])

    def ranges(self) -> tuple[Ints, Ints]:
        return joined(self.marks.starts[self.intervals], self.marks.stops[self.intervals])

    def around(self) -> range:
        """All the intervals of the members in which these begin."""
        members = self.marks.member_of
        first, last = members[self.intervals[[0, -1]]]
        return range(*members.searchsorted([first, last + 1]))


class _Cursor:
    """Reads forward through some intervals. It can go back over what it was told to `keep`."""

    def __init__(self, wanted: Extents, intervals: range, read_bytes: int) -> None:
        marks = wanted.marks
        after = marks.members[:, 1].searchsorted(marks.stops[intervals[-1]])
        stop = marks.member(after).packed if after < len(marks.members) else None
        first = marks.member(marks.member_of[intervals[0]])
        self._marks = marks
        self._open = partial(
            Inflater, wanted.file, wanted.entry.codec, stop=stop, read_bytes=read_bytes
        )
        self.stream = self._open(first)
        self._kept: Bytes = np.empty(0, np.uint8)

    @property
    def floor(self) -> int:
        return self.stream.position - len(self._kept)

    @property
    def nbytes(self) -> int:
        return self.stream.nbytes + len(self._kept)

    def close(self) -> None:
        self.stream.close()

    def keep(self, last_bytes: Bytes) -> None:
        self._kept = last_bytes.copy()

    def read(self, start: int, out: Bytes) -> None:
        """What cannot be had is zeros, which is no header."""
        again = self._kept[max(start - self.floor, 0) :][: len(out)]
        out[: len(again)], filled, self._kept = again, len(again), self._kept[:0]
        while (gap := start + filled - self.stream.position) > 0 or filled < len(out):
            try:
                count = (
                    self.stream.skip(gap) if gap > 0 else self.stream.readinto(out[filled:].data)
                )
            except BrokenStream:
                if not self._pass_break():
                    break
                out[filled:] = 0
                filled = min(max(self.stream.position - start, 0), len(out))
                continue
            if not count:
                break
            filled += 0 if gap > 0 else count
        out[filled:] = 0

    def _pass_break(self) -> bool:
        """Go on where the index has the next member, so that new damage shifts no later byte."""
        after = self._marks.members[:, 0].searchsorted(self.stream.entered, "right")
        if after == len(self._marks.members):
            return False
        self.stream.close()
        self.stream = self._open(self._marks.member(int(after)))
        return True

    def read_all(self, wanted: Extents, out: Bytes) -> None:
        starts, stops = wanted.ranges()
        for start, place in zip(starts.tolist(), pairwise(bounds_of(stops - starts)), strict=True):
            self.read(start, out[slice(*place)])


class _Copy:
    """Some intervals of a file, unpacked in the cache."""

    def __init__(self, cache: Cache, wanted: Extents, intervals: range) -> None:
        self._cache, self._wanted, self._intervals = cache, wanted, intervals
        self.start = int(wanted.marks.starts[intervals[0]])
        self.size = int(wanted.marks.stops[intervals[-1]]) - self.start
        self.key = f"{wanted.file.key}\0{self.start}\0{self.start + self.size}"

    def read(self, out: Bytes, may_unpack: bool) -> bool:
        """False if there is no copy."""
        starts, stops = (offsets - self.start for offsets in self._wanted.ranges())
        ranges = zip(starts, stops, strict=True)
        if may_unpack:
            entry = self._cache.fetch(self.key, self._unpack, self.size, ranges)
        else:
            entry = self._cache.get(self.key, ranges)
        if entry:
            out[_native.read_ranges(entry.file.fileno(), starts, stops, out) :] = 0
        return bool(entry)

    def _unpack(self, sink: BinaryIO) -> None:
        cursor = _Cursor(self._wanted, self._intervals, self.size)
        with closing(cursor):
            for offset in range(0, self.size, _STEP):
                buffer = _native.allocate(min(_STEP, self.size - offset))
                cursor.read(self.start + offset, buffer)
                sink.write(buffer.data)


class ForwardRanges:
    """Keeps its place in each member that it has begun and not finished."""

    def __init__(self, options: ReadOptions) -> None:
        self._cache = Cache("unpacked", options.cache_bytes)
        self._cursors: Cursors[_Cursor] = Cursors()
        self._copied: set[str] = set()

    def read_into(self, wanted: Extents, out: Bytes) -> None:
        for stretch, place in _stretches(wanted):
            self._read(stretch, out[place])

    def _read(self, wanted: Extents, out: Bytes) -> None:
        marks, around = wanted.marks, wanted.around()
        first, last = wanted.intervals[[0, -1]].tolist()
        cursor, was_lost = self._cursors.take((wanted.file.key, marks.member_of[first]))
        if cursor is None or cursor.floor > marks.starts[first] or first == around[0]:
            if self._read_copy(wanted, around, was_lost, out):
                return
            cursor = _Cursor(wanted, around, len(out))
        cursor.read_all(wanted, out)
        if not wanted.is_finished[-1]:  # the next read begins in this interval
            cursor.keep(out[len(out) - (marks.stops[last] - marks.starts[last]) :])
        elif last == around[-1]:
            return
        cursor.stream.rest()
        self._cursors.put((wanted.file.key, marks.member_of[last]), cursor, cursor.nbytes)

    def _read_copy(self, wanted: Extents, around: range, was_lost: bool, out: Bytes) -> bool:
        """One detour, as for a resume, is cheaper than a copy. Lost cursors bring ever more."""
        copy = _Copy(self._cache, wanted, around)
        detour = int(wanted.marks.starts[wanted.intervals[0]]) - copy.start
        if not (detour > _SLIGHT or was_lost or copy.key in self._copied):
            return False
        earlier = _detours.pop(copy.key) or 0
        _detours.put(copy.key, earlier + detour, 1)
        pays = was_lost or (earlier > 0 and earlier + detour > _DETOURS * copy.size)
        # Copies that push each other out of the cache are not made again.
        if is_read := copy.read(out, pays and copy.key not in self._copied):
            self._copied.add(copy.key)
        return is_read

    def forget(self, file: File) -> None:
        self._cursors = Cursors()
        _drop_copies(self._cache, list(self._copied), file)


class RandomRanges:
    """Inflates a short way when that is all it takes, and else unpacks the file into the cache."""

    def __init__(self, entries: Sequence[Entry], options: ReadOptions) -> None:
        self._cache = Cache("unpacked", options.cache_bytes)
        self._limit = self._cache.limit_bytes
        self._all_fit = sum(e.nbytes for e in entries if e.codec != "none") <= self._limit
        self._inflated: Counter[str] = Counter()
        self._unpacked: dict[str, int] = {}

    def read_into(self, wanted: Extents, out: Bytes) -> None:
        marks, starts = wanted.marks, wanted.ranges()[0]
        entrances = marks.members[:, 1]
        detours = starts - entrances[np.searchsorted(entrances, starts, "right") - 1]
        copy = _Copy(self._cache, wanted, range(len(marks.starts)))
        self._inflated[copy.key] += int(detours.sum())
        pays = self._all_fit and self._inflated[copy.key] > max(_DETOURS * copy.size, _SLIGHT)
        if pays or detours.max() > _NEAR:
            self._claim(copy.key, wanted)
            if copy.read(out, may_unpack=True):
                return
        for stretch, place in _stretches(wanted):
            cursor = _Cursor(stretch, stretch.around(), place.stop - place.start)
            cursor.read_all(stretch, out[place])

    def _claim(self, key: str, wanted: Extents) -> None:
        self._unpacked[key] = wanted.entry.nbytes
        if (needed := sum(list(self._unpacked.values()))) > self._limit:
            del self._unpacked[key]
            raise FormatError(
                f"{wanted.file.path} can only be read forward, and unpacking it for random access "
                f"would take the cache to {size_text(needed)}, over its limit of "
                f"{size_text(self._limit)}. Rewrite the data with "
                '"recordfeed convert IN OUT.tfrecord", or open with a larger cache_bytes=.'
            )

    def forget(self, file: File) -> None:
        _drop_copies(self._cache, list(self._unpacked), file)


def _stretches(wanted: Extents) -> list[tuple[Extents, slice]]:
    """What one cursor serves, and its place in the output.

    That is the intervals of one member, and of those that follow if each is read to its very end.
    A member that is entered late stands alone, since it may have a cursor or a copy.
    """
    marks, intervals = wanted.marks, wanted.intervals
    members = marks.member_of[intervals]
    is_late = intervals[members.searchsorted(members)] > marks.member_of.searchsorted(members)
    goes_on = (np.diff(intervals) == 1) & wanted.is_finished[:-1] & ~is_late[:-1]
    cuts = [0, *(np.flatnonzero((np.diff(members) > 0) & ~goes_on) + 1).tolist(), len(intervals)]
    places = bounds_of(marks.stops[intervals] - marks.starts[intervals])
    return [(wanted.rows(a, b), slice(int(places[a]), int(places[b]))) for a, b in pairwise(cuts)]


def _drop_copies(cache: Cache, keys: list[str], file: File) -> None:
    for key in keys:
        if key.startswith(f"{file.key}\0"):
            cache.drop(key)
