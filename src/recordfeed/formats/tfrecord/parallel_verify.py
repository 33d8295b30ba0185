"""Showing quickly that a plain TFRecord file is whole: each thread reads a stretch of its own.

The cuts are found by search, and a payload that holds frames can fool that. But then the stretch
before a false cut ends inside a record, so if every stretch is whole, the file is.

Unlike a partition's, this search gives up after a few megabytes. Looking through records of 16 MB
to their ends, from both sides of each cut, more than doubled the work.
"""

from __future__ import annotations

from contextlib import closing
from itertools import pairwise

from recordfeed import _native
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import ordered_map
from recordfeed.formats.format import Advance
from recordfeed.formats.records.container import Part
from recordfeed.formats.tfrecord.header import starts_with_header
from recordfeed.formats.tfrecord.scan import Scanner
from recordfeed.storage.files import File

_LEAST_BYTES = 4 << 20
_STRETCHES_PER_THREAD = 4
_SEARCH_BYTES = (16 << 10, 256 << 10, 4 << 20)


def count_if_whole(file: File, options: ReadOptions, advance: Advance) -> int | None:
    """The number of records; None if the file is damaged, or is not one to be read this way."""
    count = min(options.workers * _STRETCHES_PER_THREAD, file.size // _LEAST_BYTES)
    if options.workers == 1 or count < 2 or file.remote:
        return None
    if options.compression not in (None, "none") or not starts_with_header(file.head()):
        return None
    cuts = sorted({0, file.size, *(_cut(file, file.size * n // count) for n in range(1, count))})
    parts = [Part(file, start, stop, first=None) for start, stop in pairwise(cuts)]
    total = 0
    counts = ordered_map(lambda part: _count(part, options, advance), parts, options.workers)
    with closing(counts):
        for records in counts:
            if records is None:
                return None
            total += records
    return total


def _cut(file: File, offset: int) -> int:
    """The first good header from `offset` on; 0, which cuts nothing, if none is near."""
    for size in _SEARCH_BYTES:
        if (found := _native.find_header(file.read(offset, offset + size), 0)) is not None:
            return offset + found
    return 0


def _count(part: Part, options: ReadOptions, advance: Advance) -> int | None:
    records = 0
    with closing(Scanner(part, options, persist=False)) as scanner:
        for piece in scanner.pieces():
            if piece.bad_rows():
                return None
            records += len(piece.starts)
            advance(len(piece.data))
    return records
