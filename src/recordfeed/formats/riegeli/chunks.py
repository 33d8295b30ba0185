"""Some chunks of one file: reading them, and unpacking them into pieces."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints, bounds_of, joined, ranges, runs_of
from recordfeed.core.damage import Place, corrupt
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job
from recordfeed.storage.files import File

BLOCK_BYTES = 1 << 16
# Unpacking passes over its bytes several times, which is cheap while they stay in a core's cache.
_PIECE_BYTES = 1 << 20
# Records of this size are unpacked one at a time, so a piece may have many megabytes of them.
_LARGE_BYTES = 32 << 10
NO_RECORDS_LOST = "would come after some damaged bytes, which hold no records"
CODEC_ERRORS = OSError, ValueError, pa.ArrowException


def signature() -> bytes:
    """The 64 bytes that begin every file."""
    return _native.encode_chunk(0, "s", 0, 0, b"")


@dataclass(frozen=True, eq=False)
class Chunks:
    """Where each lies, in ascending order; the number of its first record; and how many it has."""

    file: File
    starts: Ints
    stops: Ints
    firsts: Ints
    counts: Ints

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Ints | slice) -> Chunks:
        columns = self.starts, self.stops, self.firsts, self.counts
        return Chunks(self.file, *(column[which] for column in columns))

    def read_numbers(self) -> Ints:
        """For each chunk, which read it belongs to, if each read is of the size that suits."""
        # Reads differ a little. Midway between two sizes of recycled block, all fit one size.
        return bounds_of(self.stops - self.starts)[:-1] // (self.file.costs.read_bytes * 17 // 16)

    def read(self) -> Bytes:
        data = _native.allocate(int((self.stops - self.starts).sum()))
        self.file.read_into(*joined(self.starts, self.stops), data)
        return data

    def jobs(self, data: Bytes, check: bool, seal: bool) -> list[Job]:
        """They unpack what `read` gave, a megabyte or a few each, or one chunk if that is larger.

        `seal` gives the frames checksums. Only an index and a survey look at those.
        """
        sizes = _native.claimed_sizes(data, self.starts, self.stops)
        bounds = bounds_of(self.stops - self.starts)
        most = _PIECE_BYTES * (8 if len(data) >= _LARGE_BYTES * self.counts.sum() else 1)
        return [
            partial(self[a:b].pieces, data[bounds[a] : bounds[b]], check, seal)
            for a, b in runs_of(bounds_of(sizes)[:-1] // most)
        ]

    def pieces(self, data: Bytes, check: bool, seal: bool) -> list[Piece]:
        for is_last in self.file.tries():
            pieces = self._unpack(data, check, seal)
            if is_last or not any(piece.error for piece in pieces):
                break
            self.file.forget()
            data = self.read()
        return pieces

    def unpacker(self, data: Bytes, check: bool = True) -> _native.Unpacker:
        """With everything decompressed. Raises one of `CODEC_ERRORS` if something cannot be."""
        unpacker = _native.Unpacker(data, self.starts, self.stops, self.counts, check)
        while request := unpacker.request():
            unpacker.supply(_decompress(*request))
        return unpacker

    def _unpack(self, data: Bytes, check: bool, seal: bool) -> list[Piece]:
        try:
            frames, bounds, faults = self.unpacker(data, check).frames(seal)
        except CODEC_ERRORS as error:
            if not (half := len(self) // 2):
                return [self._lost(0, f"cannot be unpacked ({error})")]
            cut = (self.stops - self.starts)[:half].sum()
            halves = (self[:half], data[:cut]), (self[half:], data[cut:])
            return [p for chunks, stored in halves for p in chunks._unpack(stored, check, seal)]
        if not faults and len(bounds) > 1:
            return [self._piece(frames, bounds[:-1])]
        return list(self._around(faults, frames, bounds))

    def _around(self, faults: dict[int, str], frames: Bytes, bounds: Ints) -> Iterator[Piece]:
        first = 0
        for chunk in (*faults, len(self)):
            good = self[first:chunk]
            if rows := int(good.counts.sum()):
                yield good._piece(frames[bounds[0] : bounds[rows]], bounds[:rows] - bounds[0])
            if chunk in faults:
                yield self._lost(chunk, faults[chunk])
            first, bounds = chunk + 1, bounds[rows:]

    def _piece(self, frames: Bytes, starts: Ints) -> Piece:
        """As in Riegeli, a record's offset is its chunk's, plus its number in the chunk."""
        path, counts = self.file.path, self.counts
        if (counts == 1).all():
            return Piece(path, frames, starts, self.starts, self.firsts, self.stops)
        offsets, numbers = ranges(self.starts, counts), ranges(self.firsts, counts)
        return Piece(path, frames, starts, offsets, numbers, np.repeat(self.stops, counts))

    def _lost(self, chunk: int, reason: str) -> Piece:
        count = int(self.counts[chunk])
        if count > 1:
            reason += f", and all {count:,} records of its chunk are lost"
        elif not count:
            reason = NO_RECORDS_LOST
        place = Place(self.file.path, int(self.starts[chunk]), int(self.firsts[chunk]))
        return Piece.lost(corrupt(place, int(self.stops[chunk]), reason), count)


def _decompress(codec: str, packed: Bytes, size: int) -> memoryview:
    if codec != "brotli":
        return memoryview(pa.decompress(packed, size, codec))
    # Only a stream goes on from one member to the next. The extra byte shows if there is too much.
    return memoryview(pa.input_stream(pa.py_buffer(packed), codec).read_buffer(size + 1))
