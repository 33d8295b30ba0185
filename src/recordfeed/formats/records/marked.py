"""A container with no table of its records, which is walked from the marks in its index."""

from __future__ import annotations

from abc import ABC
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, pairwise

import numpy as np

from recordfeed.core.options import ReadOptions
from recordfeed.formats.format import Advance
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Container, Part
from recordfeed.formats.records.content import Content
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.marks import Marker, spacing
from recordfeed.storage.ahead import with_heads
from recordfeed.storage.files import File


class Marked(Container, ABC):
    def scan_all(self, parts: Sequence[Part], options: ReadOptions) -> Generator[Piece, None, None]:
        # Later files are fetched ahead only once the first is done, so that a peek stays cheap.
        later = with_heads(parts[1:], lambda part: (part.file, part.entrance, part.stop))
        with closing(later):
            for part in chain(parts[:1], later):
                yield from self.scan(part, options)

    def cut(self, part: Part, index: Index, number: int, limit: int) -> Iterator[tuple[Part, int]]:
        """At marks. In a compressed file, only the first mark of a member will do."""
        marks = index.marks(number)
        is_packed = len(marks.members) > 0
        stored = marks.members[marks.member_of, 0] if is_packed else marks.starts
        stored = stored - stored[0]
        share = -(-part.size // -(-part.size // limit))  # equal shares, none above the limit
        cuts = np.flatnonzero(np.diff(stored // share)) + 1
        # A member that gave no bytes would fall between two parts, and neither would tell of it.
        unseen = [note.end for note in index.entries[number].notes if note.start == note.end]
        cuts = cuts[~np.isin(marks.starts[cuts], unseen)]
        firsts = [*marks.firsts[[0, *cuts]].tolist(), int(marks.counts.sum())]
        sizes = np.diff([0, *stored[cuts], part.size]).tolist()
        bounds = pairwise([part.start, *marks.starts[cuts].tolist(), part.stop])
        for at, (mark, (start, stop)) in enumerate(zip([0, *cuts], bounds, strict=True)):
            member = marks.member(marks.member_of[mark]) if is_packed and mark else part.member
            first = None if part.first is None else part.first + firsts[at]
            count = firsts[at + 1] - firsts[at]
            yield Part(part.file, start or 0, stop, member, first, count), sizes[at]

    def slack_bytes(self, files: Sequence[File], index: Index | None) -> int:
        """The rest of a record's interval, in the file with the most records."""
        if index is None:
            return spacing(max(file.size for file in files))
        marks = index.marks(int(np.diff(index.bounds).argmax()))
        return int((marks.counts - 1) @ (marks.stops - marks.starts) // max(marks.counts.sum(), 1))


def marking(
    pieces: Iterator[Piece], content: Content, marker: Marker, advance: Advance
) -> Iterator[Piece]:
    """The pieces of a scan of `content`, each shown to `marker` on its way."""
    done = content.packed_position
    for piece in pieces:
        marker.members += content.members(len(marker.members))
        if piece.stops is not None:
            marker.add_ranges(piece.offsets, piece.stops)
        elif not piece.error:
            marker.add(piece.offsets, len(piece.data))
        advance(content.packed_position - done)
        done = content.packed_position
        yield piece
