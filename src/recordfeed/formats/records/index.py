"""The index of a list of files of records, and its stored form, which docs/index-format.md gives.

    magic, u32 version | each file's marks | summary | u64 its length, u32 its CRC-32C

The summary is zlib-compressed JSON: an entry for each file and the survey of them all. Planning
needs nothing else, so the marks, which are far larger, are read one file at a time on demand.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from isal import isal_zlib
from isal.igzip_lib import IsalError

from recordfeed import _native
from recordfeed.core.bulk import in_bulk
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import CorruptRecordError, StateError
from recordfeed.core.lazy import lazy
from recordfeed.core.lru import LRU
from recordfeed.formats.example.survey import KINDS, Feature, Survey
from recordfeed.formats.frames import FRAMING
from recordfeed.formats.records.marks import Marks
from recordfeed.source.protocol import Layout
from recordfeed.storage.codecs import CODECS
from recordfeed.storage.zstd import MOST_RATIO

VERSION = 1
_MAGIC = b"RFINDEX\0"
_HEAD = struct.Struct("<8sI")
_TAIL = struct.Struct("<QI")

# Past this many members in all, a file of short members counts as one seekable span, which keeps
# the summary small. The feed's order depends on both figures.
_MOST_SPANS = 1 << 18
_SHORT_MEMBER = 4 << 20
# A shuffled window reads from 256 files. If their marks do not fit, each window fetches them again.
MARKS_IN_MEMORY = 192 << 20
_NONSENSE = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError


class Note(NamedTuple):
    """Damage found at indexing. With `keeps_position`, it is `records` that have numbers."""

    start: int
    end: int
    number: int | None
    reason: str
    keeps_position: bool
    records: int = 1

    def error(self, path: str) -> CorruptRecordError:
        return corrupt(Place(path, self.start, self.number), self.end, self.reason)


class Entry(NamedTuple):
    """One file.

    Attributes:
        name: Without its folder, so that the data may move.
        version: A digest of its times or etag. Where that differs, `probe` decides.
        probe: A checksum of its first and last bytes.
        content: A digest of every payload's checksum.
        nbytes: The uncompressed size of its frames.
        spans: Records and bytes for each forward-only span; None if the file is seekable.
        marks_crc: The CRC-32C of its stored marks, which take `marks_bytes`.
    """

    name: str
    size: int
    version: str
    probe: int
    content: int
    codec: str
    records: int
    nbytes: int
    spans: list[tuple[int, int]] | None
    notes: list[Note]
    marks_bytes: int
    marks_crc: int

    def bad_records(self) -> list[int]:
        """The numbers in the file of those whose payloads are damaged."""
        firsts = [(n.number, n.records) for n in self.notes if n.keeps_position]
        return [at + n for at, count in firsts if at is not None for n in range(count)]

    def to_json(self) -> tuple[object, ...]:
        """A note of one record has no count, as in the first release, which can thus read it."""
        notes: Any = [note[:-1] if note.records == 1 else note for note in self.notes]
        return self._replace(notes=notes)


class FileIndex(NamedTuple):
    """All that indexing learns of one file. It pickles, so a cluster can make many at once."""

    entry: Entry
    marks: bytes
    survey: Survey


def write_index(write: Callable[[bytes], object], files: Iterable[FileIndex]) -> None:
    write(_HEAD.pack(_MAGIC, VERSION))
    entries: list[Entry] = []
    survey, spans = Survey(), 0
    for entry, marks, file_survey in files:
        write(marks)
        survey.merge(file_survey)
        spans += len(entry.spans or ())
        entries.append(_coarse(entry) if spans > _MOST_SPANS else entry)
    if spans > _MOST_SPANS:
        entries = [_coarse(entry) for entry in entries]
    stored = [entry.to_json() for entry in entries]
    text = json.dumps({"files": stored, "survey": survey.to_json()}, separators=(",", ":"))
    summary = isal_zlib.compress(text.encode())
    write(summary + _TAIL.pack(len(summary), _native.crc32c(summary)))


def _coarse(entry: Entry) -> Entry:
    is_fine = entry.spans and all(nbytes <= _SHORT_MEMBER for _, nbytes in entry.spans)
    return entry._replace(spans=None) if is_fine else entry


class Index:
    """A stored index of `size` bytes, which `read(start, stop)` gives. `name` is for messages.

    `confirmed` has the numbers of the files that are known to be the ones that it describes.
    """

    def __init__(self, name: str, size: int, read: Callable[[int, int], bytes]) -> None:
        self.name = name
        self.size = size
        self.confirmed: set[int] = set()
        self._read = read
        self._marks: LRU[Marks] = LRU(MARKS_IN_MEMORY)
        try:
            with in_bulk():
                self._load_summary()
        except _NONSENSE as error:
            raise self.damaged() from error

    def _load_summary(self) -> None:
        size = self.size
        head = self._read(0, min(size, _HEAD.size))
        if size < _HEAD.size + _TAIL.size or not head.startswith(_MAGIC):
            raise StateError(
                f'{self.name} is not a recordfeed index. "recordfeed index --out" writes one.'
            )
        if (version := _HEAD.unpack(head)[1]) != VERSION:
            raise StateError(f"{self.name} is an index of version {version}. Upgrade recordfeed.")
        length, crc = _TAIL.unpack(self._read(size - _TAIL.size, size))
        start = size - _TAIL.size - length
        if start < _HEAD.size or _native.crc32c(data := self._read(start, start + length)) != crc:
            raise self.damaged()
        try:
            summary = json.loads(isal_zlib.decompress(data))
        except IsalError:  # type: ignore[misc]
            raise self.damaged() from None
        self.entries = [Entry(*entry) for entry in summary["files"]]
        for entry in self.entries:
            entry.notes[:] = [Note(*note) for note in entry.notes]
        self.survey = Survey.from_json(summary["survey"])
        self._check_summary()
        self._offsets = np.cumsum([_HEAD.size, *(entry.marks_bytes for entry in self.entries)])
        self.bounds = np.cumsum([0, *(entry.records for entry in self.entries)], dtype=np.int64)
        if self._offsets[-1] != start:
            raise self.damaged()

    def _check_summary(self) -> None:
        """A checksum shows that the summary is as it was written, not that it makes sense."""
        survey, features = self.survey, list(self.survey.features.values())
        _check_types(Entry, self.entries)
        _check_types(Note, [note for entry in self.entries for note in entry.notes])
        _check_types(Survey, [survey])
        _check_types(Feature, features)
        has_known_sorts = survey.files.keys() <= {"examples", "other"}
        has_known_kinds = not any(feature.kinds.keys() - KINDS for feature in features)
        if not (has_known_sorts and has_known_kinds and all(map(_is_sound, self.entries))):
            raise ValueError("the summary contradicts itself")

    @property
    def is_surveyed(self) -> bool:
        """False for text indexes and outlines, which do not say what the records hold."""
        return bool(self.survey.records or not self.bounds[-1])

    @lazy
    def layout(self) -> Layout:
        spans = [
            (*span, entry.spans is None)
            for entry in self.entries
            for span in ([(entry.records, entry.nbytes)] if entry.spans is None else entry.spans)
        ]
        counts, nbytes, seekable = np.array(spans, np.int64).reshape(-1, 3).T.copy()
        return Layout(counts, nbytes, seekable.astype(bool))

    def stored_marks(self, file: int) -> bytes:
        data = self._read(int(self._offsets[file]), int(self._offsets[file + 1]))
        if _native.crc32c(data) != self.entries[file].marks_crc:
            raise self.damaged()
        return data

    def marks(self, file: int) -> Marks:
        return self._marks.get(file, lambda: self._load_marks(file))

    def _load_marks(self, file: int) -> tuple[Marks, int]:
        try:
            marks = Marks.from_bytes(self.stored_marks(file))
        except ValueError as error:
            raise self.damaged() from error
        if not _agree(marks, self.entries[file]):
            raise self.damaged()
        return marks, marks.nbytes

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, 8 << 20):
            yield self._read(start, min(start + (8 << 20), self.size))

    def damaged(self) -> StateError:
        return StateError(
            f'The index {self.name} is damaged. Write it again with "recordfeed index --out".'
        )


def _check_types(kind: type, values: Sequence[object]) -> None:
    for name, hint in get_type_hints(kind).items():
        options = get_args(hint) if isinstance(hint, UnionType) else [hint]
        found = set(map(type, map(attrgetter(name), values)))
        if not found <= {get_origin(option) or option for option in options}:
            raise TypeError(f"{name} has the wrong type")


def _is_sound(entry: Entry) -> bool:
    spans = entry.spans
    if spans is not None and (
        sum(count for count, _ in spans) != entry.records
        or not all(type(n) is int and 0 <= n <= entry.nbytes for span in spans for n in span)
    ):
        return False
    return (
        # Empty records may take no room at all.
        0 <= entry.records * FRAMING <= entry.nbytes <= (entry.size + 1024) * MOST_RATIO
        and entry.marks_bytes >= 0
        and all(0 < note.records <= max(entry.records, 1) for note in entry.notes)
    )


def _agree(marks: Marks, entry: Entry) -> bool:
    sizes, is_plain = marks.stops - marks.starts, entry.codec == "none"
    if (marks.counts.sum(), sizes.sum()) != (entry.records, entry.nbytes):
        return False
    if not entry.records:
        return True
    return bool(
        entry.codec in ("none", *CODECS)
        and ((marks.counts > 0) & (marks.counts <= sizes // FRAMING)).all()
        and marks.stops[-1] <= entry.size * (1 if is_plain else MOST_RATIO)
        and (is_plain or (marks.member_of[0] >= 0 and marks.members[-1, 0] <= entry.size))
    )
