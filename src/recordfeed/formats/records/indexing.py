"""Building an index: one pass over each file that checks, counts and surveys it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from recordfeed import _native
from recordfeed.core.keys import digest
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all, ordered_map
from recordfeed.formats.example.survey import Survey
from recordfeed.formats.frames import FRAMING, Piece
from recordfeed.formats.records.container import Container, Part
from recordfeed.formats.records.index import Entry, FileIndex, Note
from recordfeed.formats.records.marks import Marks
from recordfeed.storage.files import File

_PROBE_BYTES = 1024
# Tar and ArrayRecord end in zeros, and can grow or shrink within them at the same size.
_PADDING_BYTES = 64 << 10
_SAMPLE_FILES = 32
_SAMPLE_BYTES = 16 << 20
# How much a compressed file is taken to hold, before it has been read.
TYPICAL_RATIO = 4


@dataclass
class Findings:
    """What some records of one file hold, and what is wrong with them, in `Entry`'s terms."""

    survey: Survey = field(default_factory=Survey)
    notes: list[Note] = field(default_factory=list)
    content: int = 0
    records: int = 0
    nbytes: int = 0

    @classmethod
    def of(cls, pieces: Iterable[Piece], check_crc: bool, threads: int = 0) -> Findings:
        found = cls()
        for each in ordered_map(lambda piece: _examine(piece, check_crc), pieces, threads):
            found.survey.merge(each.survey)
            found.notes += each.notes
            found.content += each.content
            found.records += each.records
            found.nbytes += each.nbytes
        return found

    def index(self, file: File, codec: str, marks: Marks | None = None) -> FileIndex:
        """A container that has its own table of where the records are needs no `marks`."""
        stored = marks.to_bytes() if marks else b""
        entry = Entry(
            name=file.name,
            size=file.size,
            version=_version_of(file),
            probe=probe(file, past_padding=True),
            content=self.content % 2**64,
            codec=codec,
            records=self.records,
            nbytes=self.nbytes,
            spans=marks.spans() if marks and codec != "none" else None,
            notes=self.notes,
            marks_bytes=len(stored),
            marks_crc=_native.crc32c(stored),
        )
        self.survey.sign(file.name)
        return FileIndex(entry, stored, self.survey)


def sample(container: Container, parts: Sequence[Part], options: ReadOptions) -> Survey:
    """A survey of the first records of files spread over the list, the first and last included."""
    parts = [part for part in parts if part.size]
    picks = np.unique(np.linspace(0, len(parts) - 1, _SAMPLE_FILES).round().astype(int))

    def one(number: int) -> Survey:
        survey, seen = Survey(), 0
        with closing(container.scan(parts[number], options)) as pieces:
            for piece in pieces:
                survey.merge(_examine(piece, options.check_crc).survey)
                if (seen := seen + len(piece.data)) * len(picks) >= _SAMPLE_BYTES:
                    break
        survey.sign(parts[number].file.name)
        return survey

    merged = Survey()
    for survey in map_all(one, picks.tolist(), parts[0].file.costs.threads(options)):
        merged.merge(survey)
    return merged


def _version_of(file: File) -> str:
    return digest(file.version)[:16]


def probe(file: File, past_padding: bool = False) -> int:
    """What tells a copy of a file, with its other times, from another file of the same size."""
    size = file.size
    if size <= 2 * _PROBE_BYTES:
        return _native.crc32c(file.read(0, size)) if size else 0
    head, tail = file.read(0, _PROBE_BYTES), file.read(size - _PROBE_BYTES, size)
    if past_padding and not any(tail):
        tail = file.read(max(size - _PADDING_BYTES, 0), size).rstrip(b"\0")[-_PROBE_BYTES:]
    return _native.crc32c(head + tail)


def is_described(file: File, entry: Entry) -> bool:
    """Whether `file` is the one that was indexed, or a copy of it."""
    if entry.version == _version_of(file) or entry.probe == probe(file, past_padding=True):
        return True
    return entry.probe == probe(file)  # as the first release found it


def _examine(piece: Piece, check_crc: bool) -> Findings:
    records = 0 if piece.is_gap else len(piece.starts)
    if piece.error:
        found, errors = Findings(records=records, nbytes=records * FRAMING), [piece.error]
    else:
        survey, bad = Survey.of(piece, check_crc)
        found = Findings(survey, [], _content_digest(piece), records, len(piece.data))
        errors = [piece.damage(row) for row in bad]
    each = max(records, 1) if piece.error else 1
    found.notes = [
        Note(e.offset, e.end or e.offset, e.index, e.reason, records > 0, each) for e in errors
    ]
    return found


def _content_digest(piece: Piece) -> int:
    """The stored checksums, weighted by offset: a sum, so it does not depend on the pieces."""
    data = piece.data
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
    footers = words[np.append(piece.starts[1:], len(data)) - 4].astype(np.uint64)
    return int(footers @ (2 * piece.offsets + 1).astype(np.uint64))
