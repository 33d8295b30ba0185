"""Loading the records of shards with declared counts: by walking on, or through an index.

A record's number counts the whole frames before it in its shard, as in the index. What a shard
lacks is lost rows at its end, and what it has too many of is damage.
"""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.example.decode import Decoding
from recordfeed.formats.frames import FRAMING, Frames, Piece
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.part import Part
from recordfeed.formats.records.source import RecordSource
from recordfeed.formats.tfds.folder import INFO
from recordfeed.formats.tfrecord.content import codec_of_file
from recordfeed.formats.tfrecord.load import IndexedReader
from recordfeed.formats.tfrecord.scan import scan
from recordfeed.source.protocol import Reader
from recordfeed.storage.files import File

if TYPE_CHECKING:
    from recordfeed.formats.tfds.shards import Shards

# A look at a few records indexes only their shards.
_FEW_SHARDS = 4


class Walk:
    """A place in a shard: the byte `offset` of the record `number`."""

    def __init__(self, part: Part, options: ReadOptions) -> None:
        self.offset = self.number = 0
        self.loss: CorruptRecordError | None = None
        self._file, self._count = part.file, part.count or 0
        # TFDS never compresses, though people do afterwards. A remote look is not worth a request.
        codec = "none" if part.file.remote else codec_of_file(part.file)
        self._options = replace(options, compression=options.compression or codec)

    def pieces(self, wanted: int | None = None) -> Generator[Piece, None, None]:
        """Pieces from here up to the record `wanted`, or to the end, with damage as lost ones."""
        is_to_end = wanted is None or wanted == self._count
        last = self._count if wanted is None else wanted
        with closing(self._scan(None if is_to_end else last)) as pieces:
            for piece in pieces:
                if piece.error:
                    self.loss = piece.error
                    self.offset = piece.error.end or self.offset
                    yield piece
                    continue
                if kept := min(last - self.number, len(piece.starts)):
                    yield self._advance(piece, kept)
                if self.number == last and not is_to_end:
                    return
                if kept < len(piece.starts):
                    yield Piece.lost(_surplus(self._file, self.offset, self._count))
                    return
        if self.number < last and not self.loss:
            self.loss = _shortfall(self._file, self.number, self._count)
            yield Piece.lost(self.loss)

    def _scan(self, last: int | None) -> Generator[Piece, None, None]:
        # A scan reads megabytes ahead, which a window's share of each of many shards cannot afford.
        if last is not None and self._options.compression == "none":
            reach = int(1.1 * (last + 1 - self.number) * self._file.size / self._count) + 4096
            near = Part(self._file, self.offset, self.offset + reach, first=self.number)
            with closing(
                scan(near, replace(self._options, on_damage="raise", max_damage=None))
            ) as pieces:
                yield from takewhile(lambda piece: not piece.error, pieces)
        yield from scan(Part(self._file, self.offset, first=self.number), self._options)

    def _advance(self, piece: Piece, kept: int) -> Piece:
        start = int(piece.starts[kept - 1])
        size = int.from_bytes(piece.data[start : start + 8].data, "little") + FRAMING
        self.offset, self.number = int(piece.offsets[kept - 1]) + size, self.number + kept
        return _rows(piece, slice(kept), piece.data[: start + size], piece.starts[:kept])


class Walking(Reader):
    """Reads each shard forward from where it last stopped."""

    def __init__(self, shards: Shards, decoding: Decoding) -> None:
        self._shards = shards
        self._decoding = decoding
        self._walks: dict[int, Walk] = {}

    def load(self, records: Ints) -> Frames:
        threads = self._shards.files[0].costs.threads(self._shards.options)
        loaded = map_all(lambda job: self._load(*job), self._shards.by_shard(records), threads)
        return Frames.concat([block for blocks in loaded for block in blocks])

    def _load(self, shard: int, records: Ints) -> list[Frames]:
        walk = self._walks.pop(shard, None)  # so that a walk that fails is not used again
        if walk is None or walk.number > records[0]:
            walk = Walk(self._shards.parts[shard], self._shards.options)
        blocks = []
        for piece in walk.pieces(int(records[-1]) + 1):
            if piece.error:
                # Where it raises, it does so in the turn of the first row that it costs.
                if self._shards.damage.skip or walk.number > records[-1]:
                    self._shards.damage.report(piece.error)
                continue
            first = walk.number - len(piece.starts)
            rows = records[slice(*np.searchsorted(records, [first, walk.number]))] - first
            if 0 < len(rows) < len(piece.starts):
                piece = _rows(piece, rows, *_native.gather_frames(piece.data, piece.starts[rows]))
            if len(rows):
                blocks.append(Frames.of(piece, self._decoding))
        if walk.loss and (lost := int(np.count_nonzero(records >= walk.number))):
            blocks.append(_lost(walk.loss, lost, self._decoding))
        self._walks[shard] = walk
        return blocks


class Seeking(Reader):
    """Reads through an index: one shard's while few have been touched, and then that of all."""

    def __init__(self, shards: Shards, decoding: Decoding) -> None:
        self._shards = shards
        self._decoding = decoding
        self._lock = threading.Lock()
        self._single: dict[int, tuple[Index, IndexedReader]] = {}
        self._whole: tuple[Index, IndexedReader] | None = None

    def load(self, records: Ints) -> Frames:
        groups = self._shards.by_shard(records)
        with self._lock:
            touched = self._single.keys() | {shard for shard, _ in groups}
            if not self._whole and (len(touched) > _FEW_SHARDS or self._shards.options.index):
                self._whole = self._open(self._shards.parent)
        if self._whole and np.array_equal(self._whole[0].bounds, self._shards.layout().bounds):
            return self._whole[1].load(records)
        return Frames.concat([block for group in groups for block in self._load(*group)])

    def _load(self, shard: int, records: Ints) -> Iterator[Frames]:
        part, options, damage = self._shards.parts[shard], self._shards.options, self._shards.damage
        with self._lock:
            if not self._whole and shard not in self._single:
                self._single[shard] = self._open(RecordSource([part], options, damage))
            (index, reader), at = (self._whole, shard) if self._whole else (self._single[shard], 0)
        entry = index.entries[at]
        if len(present := records[records < entry.records]):
            yield reader.load(present + index.bounds[at])
        if lost := len(records) - len(present):
            gaps = [note.error(part.file.path) for note in entry.notes if not note.keeps_position]
            error = gaps[-1] if gaps else _shortfall(part.file, entry.records, part.count or 0)
            yield _lost(error, lost, self._decoding)

    def _open(self, source: RecordSource) -> tuple[Index, IndexedReader]:
        index = source.index()
        reader = IndexedReader(source.parts, index, source.options, self._decoding, True)
        for first, part, entry in zip(index.bounds, source.parts, index.entries, strict=False):
            for note in entry.notes:
                if not note.keeps_position:  # it moves the records after it
                    source.damage.report(note.error(part.file.path))
            if entry.records > (count := part.count or 0):
                place = reader.load(np.array([first + count])).locate(0)
                source.damage.report(_surplus(part.file, place.offset or 0, count))
        return index, reader


def _rows(piece: Piece, rows: Ints | slice, data: Bytes, starts: Ints) -> Piece:
    numbers = None if piece.numbers is None else piece.numbers[rows]
    return Piece(piece.path, data, starts, piece.offsets[rows], numbers)


def _lost(error: CorruptRecordError, rows: int, decoding: Decoding) -> Frames:
    return Frames.of(Piece.lost(error), decoding).take(np.zeros(rows, np.int64))


def _shortfall(file: File, found: int, count: int) -> CorruptRecordError:
    reason = f"is missing: the shard ends after {found:,} records, and {INFO} lists {count:,}"
    return corrupt(Place(file.path, file.size, found), file.size, reason)


def _surplus(file: File, offset: int, count: int) -> CorruptRecordError:
    reason = f"is one too many: {INFO} lists {count:,} records in this shard"
    return corrupt(Place(file.path, offset, count), max(offset, file.size), reason)
