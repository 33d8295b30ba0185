"""The rows in the registry for Riegeli and ArrayRecord. Each reads the other's files too."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from operator import call

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import runs_of
from recordfeed.core.options import ReadOptions, check_choice
from recordfeed.core.pool import ordered_map
from recordfeed.formats.format import Advance, WriteOptions
from recordfeed.formats.frames import FRAMING, Piece
from recordfeed.formats.guess import guess
from recordfeed.formats.records.container import Job, Loader, Part
from recordfeed.formats.records.format import ReadRecordFormat, RecordFormat
from recordfeed.formats.records.index import FileIndex, Index
from recordfeed.formats.records.indexing import Findings, probe
from recordfeed.formats.riegeli.chunks import Chunks, signature
from recordfeed.formats.riegeli.footer import Footer, footer_start, harmless_damage, read_footer
from recordfeed.formats.riegeli.loader import ChunkLoader
from recordfeed.formats.riegeli.table import Table, marks_of
from recordfeed.formats.riegeli.walk import Found, Walk
from recordfeed.formats.riegeli.writer import ArrayRecordWriter
from recordfeed.storage.codecs import suffixes_of
from recordfeed.storage.files import File
from recordfeed.storage.output import Output
from recordfeed.storage.zstd import MOST_RATIO

_CHUNKS_AT_ONCE = 1 << 16
_NAME = re.compile(r"(?i)array[-_]?record")


class Riegeli(ReadRecordFormat):
    name, title = "riegeli", "Riegeli"
    suffixes: tuple[str, ...] = ("riegeli",)
    stores_frames = False

    def recognises(self, file: File, head: bytes) -> bool:
        """By either end of the signature, so that damage to it does not hide the file."""
        return head[:8] == signature()[:8] or head[40:48] == signature()[40:48]

    def codec_of(self, file: File, options: ReadOptions) -> str:
        return "none"  # each chunk names its own

    def scan(self, part: Part, options: ReadOptions) -> Generator[Piece, None, None]:
        return _unpacked(self._found(part), options)

    def index(self, part: Part, options: ReadOptions, threads: int, advance: Advance) -> FileIndex:
        seen: list[Chunks] = []

        def noted() -> Iterator[Found]:
            for found in self._found(part):
                if not isinstance(found, Piece):
                    seen.append(found[0])
                    advance(len(found[1]))
                yield found

        findings = Findings.of(_unpacked(noted(), options), False, threads)
        findings.nbytes = _believable(findings.nbytes, part)
        return findings.index(part.file, "none", marks_of(seen))

    def _found(self, part: Part) -> Iterator[Found]:
        if not (footer := read_footer(part.file)):
            yield from self._walk(part)
            return
        if not part.start:
            yield from harmless_damage(part.file, 0, len(signature()), 0)
        for chunks in _listed(footer, part):
            for a, b in runs_of(chunks.read_numbers()):
                yield chunks[a:b], chunks[a:b].read()
        if part.stop is None:
            count = footer.table.firsts(np.array([len(footer.table)])).item()
            yield from harmless_damage(part.file, footer.stop, part.file.size, count)

    def _walk(self, part: Part) -> Walk:
        head, path = b"" if part.start else part.file.head(), part.file.path
        if head and not Riegeli.recognises(self, part.file, head) and (other := guess(head, path)):
            raise other.error(path, self.title)
        return Walk(part, self.has_outline)

    def loader(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> Loader:
        return ChunkLoader(parts, index, options.check_crc)

    def grain(self, parts: Sequence[Part], index: Index) -> int:
        """Twice a chunk of the fullest file, since a run of records begins and ends inside one."""
        number = int(np.diff(index.bounds).argmax())
        entry, chunks = index.entries[number], len(Table.stored(parts[number], index, number))
        return 2 * entry.nbytes // chunks if entry.records > chunks else 0

    def cut(self, part: Part, index: Index, number: int, limit: int) -> Iterator[tuple[Part, int]]:
        table = Table.stored(part, index, number)
        cuts = [a for a, _ in runs_of((table.starts.astype(np.int64) - part.start) // limit)]
        starts = [part.start, *table.starts[cuts[1:]].tolist()]
        firsts = table.firsts(np.array([*cuts, len(table)])).tolist()
        for n, (start, stop) in enumerate(zip(starts, [*starts[1:], part.stop], strict=True)):
            cut = Part(part.file, start, stop, first=firsts[n], count=firsts[n + 1] - firsts[n])
            yield cut, cut.size


class ArrayRecord(Riegeli, RecordFormat):
    name, title = "array_record", "ArrayRecord"
    suffixes = ("array_record", "arrayrecord")
    has_outline = True

    def recognises(self, file: File, head: bytes) -> bool:
        """Only its name tells one that was cut short from plain Riegeli."""
        if not super().recognises(file, head):
            return False
        return bool(_NAME.search(file.name)) or footer_start(file) is not None

    def outline(self, part: Part, options: ReadOptions) -> FileIndex:
        # The parts of one file must not share a fingerprint, under which scans are cached.
        findings = Findings(content=probe(part.file) + part.start)
        seen: list[Chunks] = []
        if footer := read_footer(part.file):
            seen += _listed(footer, part)
            share = sum(map(len, seen)) / max(len(footer.table), 1)
            findings.nbytes = round(footer.nbytes * share)
            findings.content += footer.digest << 32
        for found in () if footer else self._walk(part):
            if isinstance(found, Piece):
                findings.notes += Findings.of([found], False).notes
                continue
            chunks, data = found
            seen.append(chunks)
            findings.nbytes += int(_native.claimed_sizes(data, chunks.starts, chunks.stops).sum())
        findings.records = sum(int(chunks.counts.sum()) for chunks in seen)
        findings.nbytes = _believable(findings.nbytes + FRAMING * findings.records, part)
        return findings.index(part.file, "none", marks_of(seen))

    # The outline has the table, so none need be gathered on the way.
    index = RecordFormat.index

    def codec(self, options: WriteOptions) -> str:
        check_choice("compression", options.compression, (None, "none", "zstd"))
        if outer := suffixes_of(options.path)[1]:
            raise ValueError(
                f"ArrayRecord is not compressed as a whole. Take .{outer} off the name."
            )
        return options.compression or "zstd"

    def writer(
        self, output: Output, schema: pa.Schema | None, options: WriteOptions, threads: int
    ) -> ArrayRecordWriter:
        is_plain = self.codec(options) == "none"
        return ArrayRecordWriter(output, None if is_plain else options.compression_level or 3)


def _listed(footer: Footer, part: Part) -> Iterator[Chunks]:
    which = footer.table.between(part.start, part.stop)
    for first in which[::_CHUNKS_AT_ONCE]:
        yield footer.table.chunks(np.arange(first, min(first + _CHUNKS_AT_ONCE, which.stop)))


def _unpacked(found: Iterable[Found], options: ReadOptions) -> Generator[Piece, None, None]:
    def jobs(each: Found) -> list[Job]:
        if isinstance(each, Piece):
            return [lambda: [each]]
        return each[0].jobs(each[1], options.check_crc, seal=True)

    for pieces in ordered_map(call, (job for each in found for job in jobs(each)), options.workers):
        yield from pieces


def _believable(nbytes: int, part: Part) -> int:
    """An index that claims more counts as damaged, though Brotli can do better."""
    return min(nbytes, part.file.size * MOST_RATIO)
