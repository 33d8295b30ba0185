"""Building an index: one pass over each file that checks, counts, marks and surveys it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.keys import digest
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all, ordered_map
from recordfeed.formats.example.survey import Survey
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.index import Entry, FileIndex, Note
from recordfeed.formats.records.marks import Marker, Marks
from recordfeed.formats.records.part import Part
from recordfeed.formats.tfrecord.scan import Scanner, scan
from recordfeed.storage.files import File

_PROBE_BYTES = 1024
_SAMPLE_FILES = 32
_SAMPLE_BYTES = 16 << 20
# How much a compressed file is taken to hold, before it has been read.
TYPICAL_RATIO = 4


class _Findings(NamedTuple):
    survey: Survey
    notes: list[Note]
    content: int


def index_part(
    part: Part,
    options: ReadOptions,
    threads: int = 0,
    advance: Callable[[int], None] = lambda nbytes: None,
) -> FileIndex:
    """Index one part. Damage is noted and never raised, so one index serves every `on_damage`."""
    survey, content = Survey(), 0
    notes: list[Note] = []
    with closing(Scanner(part, options, persist=True)) as scanner:
        codec = scanner.window.codec
        marker = Marker(part.file.size * (1 if codec == "none" else TYPICAL_RATIO))
        pieces = _marked(scanner, marker, advance)
        for found in ordered_map(lambda p: _examine(p, options.check_crc), pieces, threads):
            survey.merge(found.survey)
            notes += found.notes
            content += found.content
    survey.sign(part.file.path)
    return file_index(part.file, codec, marker.finish(), survey, notes, content)


def file_index(
    file: File, codec: str, marks: Marks, survey: Survey, notes: list[Note], content: int
) -> FileIndex:
    stored = marks.to_bytes()
    entry = Entry(
        name=os.path.basename(file.path),
        size=file.size,
        version=version_of(file),
        probe=probe(file),
        content=content % 2**64,
        codec=codec,
        records=int(marks.counts.sum()),
        nbytes=int((marks.stops - marks.starts).sum()),
        spans=None if codec == "none" else marks.spans(),
        notes=notes,
        marks_bytes=len(stored),
        marks_crc=_native.crc32c(stored),
    )
    return FileIndex(entry, stored, survey)


def sample(parts: Sequence[Part], options: ReadOptions) -> Survey:
    """A survey of the first records of files spread over the list, the first and last included."""
    parts = [part for part in parts if part.size]
    picks = np.unique(np.linspace(0, len(parts) - 1, _SAMPLE_FILES).round().astype(int))

    def one(number: int) -> Survey:
        survey, seen = Survey(), 0
        with closing(scan(parts[number], options)) as pieces:
            for piece in pieces:
                survey.merge(_examine(piece, options.check_crc).survey)
                if (seen := seen + len(piece.data)) * len(picks) >= _SAMPLE_BYTES:
                    break
        survey.sign(parts[number].file.path)
        return survey

    merged = Survey()
    for survey in map_all(one, picks.tolist(), parts[0].file.costs.threads(options)):
        merged.merge(survey)
    return merged


def version_of(file: File) -> str:
    return digest(file.version)[:16]


def probe(file: File) -> int:
    """What tells a copy of a file, with its other times, from another file of the same size."""
    size = file.size
    if size <= 2 * _PROBE_BYTES:
        return _native.crc32c(file.read(0, size)) if size else 0
    return _native.crc32c(file.read(0, _PROBE_BYTES) + file.read(size - _PROBE_BYTES, size))


def _marked(scanner: Scanner, marker: Marker, advance: Callable[[int], None]) -> Iterator[Piece]:
    window = scanner.window
    done = window.packed_position
    for piece in scanner.pieces():
        marker.members += window.members(len(marker.members))
        if not piece.error:
            marker.add(piece.offsets, len(piece.data))
        advance(window.packed_position - done)
        done = window.packed_position
        yield piece


def _examine(piece: Piece, check_crc: bool) -> _Findings:
    if piece.error:
        errors, survey, content = [piece.error], Survey(), 0
    else:
        survey, bad = Survey.of(piece, check_crc)
        errors, content = [piece.damage(row) for row in bad], _content_digest(piece)
    notes = [Note(e.offset, e.end or e.offset, e.index, e.reason, not piece.error) for e in errors]
    return _Findings(survey, notes, content)


def _content_digest(piece: Piece) -> int:
    """The stored checksums, weighted by offset: a sum, so it does not depend on the pieces."""
    data = piece.data
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
    footers = words[np.append(piece.starts[1:], len(data)) - 4].astype(np.uint64)
    return int(footers @ (2 * piece.offsets + 1).astype(np.uint64))
