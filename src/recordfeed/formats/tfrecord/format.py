"""TFRecord's row in the registry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from recordfeed.core.options import ReadOptions
from recordfeed.formats.format import Advance
from recordfeed.formats.records.catalog import build_index
from recordfeed.formats.records.container import Loader, Part
from recordfeed.formats.records.format import RecordFormat
from recordfeed.formats.records.index import FileIndex, Index
from recordfeed.formats.records.indexing import TYPICAL_RATIO, Findings
from recordfeed.formats.records.marked import Marked, marking
from recordfeed.formats.records.marks import Marker
from recordfeed.formats.tfrecord import parallel_verify, sniff, textindex
from recordfeed.formats.tfrecord.load import FrameLoader
from recordfeed.formats.tfrecord.scan import Scanner, scan
from recordfeed.formats.writer import StreamFormat
from recordfeed.storage.files import File


class TFRecord(Marked, RecordFormat, StreamFormat):
    name, title, suffixes = "tfrecord", "TFRecord", ("tfrecord",)

    scan = staticmethod(scan)
    codec_of = staticmethod(sniff.codec_of_file)
    count_if_whole = staticmethod(parallel_verify.count_if_whole)
    write_text_index = staticmethod(textindex.write)

    def recognises(self, file: File, head: bytes) -> bool:
        return sniff.sound_codec(file, head) is not None

    def index(self, part: Part, options: ReadOptions, threads: int, advance: Advance) -> FileIndex:
        found = _index(part, options, threads, advance)
        # Only a damaged file pays for the look at its repeats.
        is_doubtful = found.entry.notes and found.entry.codec != "none"
        return _index(part, options, threads, is_wary=True) if is_doubtful else found

    def loader(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> Loader:
        return FrameLoader(
            parts, index, options, random, lambda part: build_index(self, [part], options)
        )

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
    with closing(Scanner(part, options, persist=True, is_wary=is_wary, threads=threads)) as scanner:
        codec = scanner.content.codec
        marker = Marker(part.file.size * (1 if codec == "none" else TYPICAL_RATIO))
        pieces = marking(scanner.pieces(), scanner.content, marker, advance)
        found = Findings.of(pieces, options.check_crc, threads)
    return found.index(part.file, codec, marker.finish())
