"""Cutting a TFRecord file into parts: at the marks of its index, or anywhere."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from recordfeed.core.options import ReadOptions
from recordfeed.formats.records.marks import Marks
from recordfeed.formats.records.part import Part
from recordfeed.formats.tfrecord.content import codec_of_file


def anywhere(part: Part, options: ReadOptions, limit: int) -> list[Part]:
    """Cuts a whole, plain file, and leaves it to each part to find its records."""
    if part.start or part.stop is not None or codec_of_file(part.file, options) != "none":
        return [part]
    count = -(-part.size // limit)
    cuts = [part.size * number // count for number in range(1, count)]
    return [
        Part(part.file, start, stop, first=None if start else 0, searches=True)
        for start, stop in zip([0, *cuts], [*cuts, None], strict=True)
    ]


def at_marks(part: Part, marks: Marks, limit: int) -> Iterator[tuple[Part, int]]:
    """In a compressed file, only the first mark of a member will do."""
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
