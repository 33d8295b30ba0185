"""Cutting TFRecord files into groups of parts.

The parts of a file meet end to end and cover all of it, so that damage falls in one of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.marks import Marks
from recordfeed.formats.records.part import Part
from recordfeed.formats.tfrecord.content import codec_of_file
from recordfeed.source.partitions import pack

_Sized = tuple[Part, int]


def by_index(parts: Sequence[Part], index: Index, limit: int) -> list[list[Part]]:
    """Cuts at marks, and in a compressed file at the first mark of a member."""

    def cut(number: int) -> list[_Sized]:
        records = index.entries[number].records
        part = replace(parts[number], count=records)
        if part.size <= limit or records < 2 or part.searches:
            return [(part, part.size)]
        return list(_at_marks(part, index.marks(number), limit))

    # The marks of a large shared index are fetched a file at a time, and it lies with the data.
    cuts = map_all(cut, range(len(parts)), parts[0].file.costs.requests)
    return list(pack(chain.from_iterable(cuts), limit))


def by_file(parts: Sequence[Part], limit: int) -> list[list[Part]]:
    """Cuts nothing, and so reads nothing."""
    return list(pack(((part, part.size) for part in parts), limit))


def by_search(parts: Sequence[Part], options: ReadOptions, limit: int) -> list[list[Part]]:
    """Cuts plain files anywhere, and leaves it to each part to find its records."""

    def cut(part: Part) -> list[Part]:
        if part.size <= limit or codec_of_file(part.file, options) != "none":
            return [part]
        if part.start or part.stop is not None:
            return [part]
        count = -(-part.size // limit)
        cuts = [part.size * number // count for number in range(1, count)]
        return [
            Part(part.file, start, stop, first=None if start else 0, searches=True)
            for start, stop in zip([0, *cuts], [*cuts, None], strict=True)
        ]

    groups = map_all(cut, list(parts), parts[0].file.costs.threads(options))
    return list(pack(((part, part.size) for group in groups for part in group), limit))


def _at_marks(part: Part, marks: Marks, limit: int) -> Iterator[_Sized]:
    is_packed = len(marks.members) > 0
    stored = marks.members[marks.member_of, 0] if is_packed else marks.starts
    stored = stored - stored[0]
    share = -(-part.size // -(-part.size // limit))  # equal shares, none above the limit
    cuts = np.flatnonzero(np.diff(stored // share)) + 1
    firsts = [*marks.firsts[[0, *cuts]].tolist(), int(marks.counts.sum())]
    sizes = np.diff([0, *stored[cuts], part.size]).tolist()
    bounds = pairwise([part.start, *marks.starts[cuts].tolist(), part.stop])
    for number, (mark, (start, stop)) in enumerate(zip([0, *cuts], bounds, strict=True)):
        member = marks.member(marks.member_of[mark]) if is_packed and mark else part.member
        first = None if part.first is None else part.first + firsts[number]
        count = firsts[number + 1] - firsts[number]
        yield Part(part.file, start or 0, stop, member, first, count), sizes[number]
