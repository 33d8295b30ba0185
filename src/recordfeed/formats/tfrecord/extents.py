"""Reading chosen ranges of a compressed file's content: going forward, or at random."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import BinaryIO

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints
from recordfeed.core.errors import FormatError
from recordfeed.core.lru import LRU
from recordfeed.core.options import ReadOptions
from recordfeed.core.progress import size_text
from recordfeed.formats.records.index import Entry
from recordfeed.formats.records.marks import Marks
from recordfeed.storage.cache import Cache, Cached
from recordfeed.storage.compression import BrokenStream, Inflater
from recordfeed.storage.files import File

_MOST_CURSORS = 512
# Random access inflates at most this much to reach a record, and else unpacks the file.
_NEAR = 4 << 20
_STEP = 1 << 20


class ForwardRanges:
    """Keeps its place in each member that it has begun and not finished."""

    def __init__(self) -> None:
        self._cursors: LRU[Inflater] = LRU(_MOST_CURSORS)

    def read_into(
        self, file: File, entry: Entry, marks: Marks, starts: Ints, stops: Ints, out: Bytes
    ) -> None:
        entrances = marks.members[:, 1]
        members = np.searchsorted(entrances, starts, "right") - 1
        lasts = np.searchsorted(entrances, stops - 1, "right") - 1
        cursor, reach, filled = None, -1, 0
        for start, stop, member, last in np.stack([starts, stops, members, lasts], 1).tolist():
            if cursor is None or last > reach:
                cursor = self._cursors.pop((file.key, member)) if member == last else None
                if cursor is None or cursor.position > start:
                    cursor = _open(file, entry, marks, member, last)
                reach = last
            _skip(cursor, start - cursor.position)
            _fill(cursor, out[filled : filled + stop - start])
            filled += stop - start
        end = entrances[reach + 1] if reach + 1 < len(entrances) else marks.stops[-1]
        if cursor and cursor.position < end:
            self._cursors.put((file.key, reach), cursor, 1)

    def forget(self, file: File) -> None:
        self._cursors = LRU(_MOST_CURSORS)


class RandomRanges:
    """Inflates a short way when that is all it takes, and else unpacks the file into the cache."""

    def __init__(self, entries: Sequence[Entry], options: ReadOptions) -> None:
        self._cache = Cache("unpacked", options.cache_bytes)
        self._limit = self._cache.limit_bytes
        self._all_fit = sum(e.nbytes for e in entries if e.codec != "none") <= self._limit
        self._inflated: Counter[str] = Counter()
        self._unpacked: dict[str, int] = {}

    def read_into(
        self, file: File, entry: Entry, marks: Marks, starts: Ints, stops: Ints, out: Bytes
    ) -> None:
        entrances = marks.members[:, 1]
        detours = starts - entrances[np.searchsorted(entrances, starts, "right") - 1]
        key = f"{file.key}\0{marks.starts[0]}\0{marks.stops[-1]}"
        self._inflated[key] += int(detours.sum())
        # Unpacking pays once the detours add up to the file itself.
        pays = detours.max() > _NEAR or (self._all_fit and self._inflated[key] > entry.nbytes)
        inside = starts - marks.starts[0], stops - marks.starts[0]
        if pays and (copy := self._copy(key, file, entry, marks, *inside)):
            out[_native.read_ranges(copy.file.fileno(), *inside, out) :] = 0
        else:
            ForwardRanges().read_into(file, entry, marks, starts, stops, out)

    def _copy(
        self, key: str, file: File, entry: Entry, marks: Marks, starts: Ints, stops: Ints
    ) -> Cached | None:
        self._unpacked[key] = entry.nbytes
        if (needed := sum(list(self._unpacked.values()))) > self._limit:
            del self._unpacked[key]
            raise FormatError(
                f"{file.path} can only be read forward, and unpacking it for random access would "
                f"take the cache to {size_text(needed)}, over its limit of {size_text(self._limit)}"
                '. Rewrite the data with "recordfeed convert", or open with a larger cache_bytes=.'
            )
        ranges = zip(starts, stops, strict=True)
        return self._cache.fetch(key, lambda sink: _unpack(file, entry, marks, sink), ranges=ranges)

    def forget(self, file: File) -> None:
        for key in [key for key in list(self._unpacked) if key.startswith(f"{file.key}\0")]:
            self._cache.drop(key)


def _open(file: File, entry: Entry, marks: Marks, first: int, last: int) -> Inflater:
    stop = marks.member(last + 1).packed if last + 1 < len(marks.members) else None
    return Inflater(file, entry.codec, marks.member(first), stop)


def _unpack(file: File, entry: Entry, marks: Marks, sink: BinaryIO) -> None:
    start, stop = int(marks.starts[0]), int(marks.stops[-1])
    with closing(_open(file, entry, marks, marks.member_of[0], len(marks.members))) as cursor:
        _skip(cursor, start - cursor.position)
        for offset in range(start, stop, _STEP):
            buffer = _native.allocate(min(_STEP, stop - offset))
            _fill(cursor, buffer)
            sink.write(buffer.data)


def _skip(cursor: Inflater, count: int) -> None:
    with suppress(BrokenStream):  # `_fill` meets it again
        cursor.skip(count)


def _fill(cursor: Inflater, out: Bytes) -> None:
    """Go past breaks as indexing did. What cannot be had is zeros, which no header passes for."""
    filled = 0
    while filled < len(out):
        try:
            count = cursor.readinto(out[filled:].data)
        except BrokenStream:
            if cursor.resume():
                continue
            break
        if not count:
            break
        filled += count
    out[filled:] = 0
