"""WebDataset's row in the registry. Each sample is read as an Example of bytes features."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.damage import DamageLog
from recordfeed.core.options import ReadOptions
from recordfeed.decoders import implied
from recordfeed.decoders.base import Decoder
from recordfeed.formats.format import Advance
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Loader, Part
from recordfeed.formats.records.format import ReadRecordFormat
from recordfeed.formats.records.index import FileIndex, Index
from recordfeed.formats.records.indexing import TYPICAL_RATIO, Findings
from recordfeed.formats.records.load import CHANGED, Intervals, MarkLoader, around_losses
from recordfeed.formats.records.marked import Marked, marking
from recordfeed.formats.records.marks import Marker
from recordfeed.formats.webdataset.scan import BLOCK, Scanner
from recordfeed.source.protocol import Source
from recordfeed.storage.codecs import codec_for_head, suffixes_of
from recordfeed.storage.compression import first_bytes
from recordfeed.storage.files import File


class WebDataset(Marked, ReadRecordFormat):
    name, title, suffixes = "webdataset", "WebDataset", ("tar", "tgz")
    has_checksums = False
    is_archive = True

    def recognises(self, file: File, head: bytes) -> bool:
        if not head:
            return suffixes_of(file.path)[0] in self.suffixes
        codec = _codec_of(head)
        return _is_tar(head if codec == "none" else first_bytes(file, head, codec, BLOCK))

    def codec_of(self, file: File, options: ReadOptions) -> str:
        return options.compression or _codec_of(file.head())

    def open(self, files: Sequence[File], options: ReadOptions, damage: DamageLog) -> Source:
        if options.strings != "auto" and not isinstance(options.schema, pa.Schema):
            options = replace(options, strings=(*options.strings, "__key__"))
        return super().open(files, options, damage)

    def implied_decoders(self, source: Source) -> Mapping[str, Decoder]:
        return {name: made for name in source.schema().names if (made := implied.by_suffix(name))}

    def scan(self, part: Part, options: ReadOptions) -> Generator[Piece, None, None]:
        with closing(Scanner(part, self.codec_of(part.file, options), options.skip)) as scanner:
            yield from scanner.pieces()

    def index(self, part: Part, options: ReadOptions, threads: int, advance: Advance) -> FileIndex:
        codec = self.codec_of(part.file, options)
        marker = Marker(part.file.size * (1 if codec == "none" else TYPICAL_RATIO))
        with closing(Scanner(part, codec, persist=True)) as scanner:
            pieces = marking(scanner.pieces(), scanner.content, marker, advance)
            found = Findings.of(pieces, False, threads)
        marks = marker.finish()
        found.nbytes = int((marks.stops - marks.starts).sum())  # as stored, not as framed
        return found.index(part.file, codec, marks)

    def loader(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> Loader:
        return _SampleLoader(parts, index, options, random)


class _SampleLoader(MarkLoader):
    def _pieces(self, read: Intervals) -> list[Piece]:
        frames, bounds, starts, stops = _native.pick_samples(
            read.data, read.ends, read.counts, read.rows
        )
        if (is_lost := starts == stops).any():  # their place is their interval's
            starts[is_lost] = np.repeat(np.append(0, read.ends[:-1]), read.counts)[
                read.rows[is_lost]
            ]
        piece = Piece(
            read.path, frames, bounds[:-1], starts + read.shifts, read.numbers, stops + read.shifts
        )
        return list(around_losses(piece, is_lost, CHANGED)) if is_lost.any() else [piece]


def _is_tar(head: bytes) -> bool:
    """Whether it begins with a header whose checksum holds. A blank one can do so by chance."""
    is_stated = len(head) >= BLOCK and bool(head[148:156].strip(b"\0 "))
    return is_stated and _native.tar_member(head[:BLOCK])[0] in ("", "short")


def _codec_of(head: bytes) -> str:
    # A header comes first, since a name can begin with a codec's magic number.
    return "none" if _is_tar(head) or head[257:262] == b"ustar" else codec_for_head(head)
