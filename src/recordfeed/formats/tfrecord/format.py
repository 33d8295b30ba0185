"""TFRecord's row in the registry."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, pairwise

import numpy as np

from recordfeed.core.options import ReadOptions
from recordfeed.formats.format import Advance
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.catalog import build_index
from recordfeed.formats.records.container import Loader, Part
from recordfeed.formats.records.format import RecordFormat
from recordfeed.formats.records.index import FileIndex, Index
from recordfeed.formats.records.indexing import TYPICAL_RATIO, Findings
from recordfeed.formats.records.marks import Marker, spacing
from recordfeed.formats.tfrecord import content, parallel_verify, textindex
from recordfeed.formats.tfrecord.load import MarkLoader
from recordfeed.formats.tfrecord.scan import Scanner, scan
from recordfeed.formats.writer import StreamFormat
from recordfeed.storage.ahead import with_heads
from recordfeed.storage.files import File


class TFRecord(RecordFormat, StreamFormat):
    name, title, suffixes = "tfrecord", "TFRecord", ("tfrecord",)

    scan = staticmethod(scan)
    codec_of = staticmethod(content.codec_of_file)
    count_if_whole = staticmethod(parallel_verify.count_if_whole)
    write_text_index = staticmethod(textindex.write)

    def recognises(self, file: File, head: bytes) -> bool:
        return content.is_tfrecord(head)

    def scan_all(self, parts: Sequence[Part], options: ReadOptions) -> Generator[Piece, None, None]:
        # Later files are fetched ahead only once the first is done, so that a peek stays cheap.
        later = with_heads(parts[1:], lambda part: (part.file, part.entrance, part.stop))
        with closing(later):
            for part in chain(parts[:1], later):
                yield from scan(part, options)

    def index(
        self, part: Part, options: ReadOptions, threads: int, advance: Advance = lambda nbytes: None
    ) -> FileIndex:
        found = _index(part, options, threads, advance)
        # Only a damaged file pays for the look at its repeats.
        is_doubtful = found.entry.notes and found.entry.codec != "none"
        return _index(part, options, threads, is_wary=True) if is_doubtful else found

    def loader(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> Loader:
        return MarkLoader(
            parts, index, options, random, lambda part: build_index(self, [part], options)
        )

    def cut(self, part: Part, index: Index, number: int, limit: int) -> Iterator[tuple[Part, int]]:
        """At marks. In a compressed file, only the first mark of a member will do."""
        marks = index.marks(number)
        is_packed = len(marks.members) > 0
        stored = marks.members[marks.member_of, 0] if is_packed else marks.starts
        stored = stored - stored[0]
        share = -(-part.size // -(-part.size // limit))  # equal shares, none above the limit
        cuts = np.flatnonzero(np.diff(stored // share)) + 1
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

    def cut_by_search(self, part: Part, options: ReadOptions, limit: int) -> list[Part]:
        """Cuts a whole, plain file anywhere, and leaves it to each part to find its records."""
        if part.start or part.stop is not None or self.codec_of(part.file, options) != "none":
            return [part]
        count = -(-part.size // limit)
        cuts = [part.size * number // count for number in range(1, count)]
        return [
            Part(part.file, start, stop, first=None if start else 0, searches=True)
            for start, stop in zip([0, *cuts], [*cuts, None], strict=True)
        ]

    def text_indexes(
        self, path: str, files: Sequence[File], options: ReadOptions
    ) -> list[tuple[File, Callable[[], FileIndex]]]:
        pairs = zip(textindex.find(path, files, options) or (), files, strict=False)
        return [(text, partial(textindex.read, text, file)) for text, file in pairs]


def _index(
    part: Part,
    options: ReadOptions,
    threads: int,
    advance: Advance = lambda nbytes: None,
    is_wary: bool = False,
) -> FileIndex:
    with closing(Scanner(part, options, persist=True, is_wary=is_wary)) as scanner:
        codec = scanner.content.codec
        marker = Marker(part.file.size * (1 if codec == "none" else TYPICAL_RATIO))
        found = Findings.of(_marked(scanner, marker, advance), options.check_crc, threads)
    return found.index(part.file, codec, marker.finish())


def _marked(scanner: Scanner, marker: Marker, advance: Advance) -> Iterator[Piece]:
    content = scanner.content
    done = content.packed_position
    for piece in scanner.pieces():
        marker.members += content.members(len(marker.members))
        if not piece.error:
            marker.add(piece.offsets, len(piece.data))
        advance(content.packed_position - done)
        done = content.packed_position
        yield piece
