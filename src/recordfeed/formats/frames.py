"""Frames in memory: the TFRecord format's `Block`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import CorruptRecordError
from recordfeed.source.protocol import Block, Decoded, Fault

if TYPE_CHECKING:
    from recordfeed.formats.example.decode import Decoding

FRAMING = 16  # a frame's header and footer
# A ref is a piece's number above these bits, and the frame's offset in that piece within them.
PIECE_SHIFT = 40
_OFFSET_MASK = (1 << PIECE_SHIFT) - 1


@dataclass(frozen=True, eq=False)
class Piece:
    """Frames of one file in one buffer.

    Attributes:
        starts: Where each frame begins in `data`, ascending.
        offsets: Where each begins in the uncompressed file.
        numbers: The number of each in the file, if known.
        error: Set if the piece stands for a record that was lost. It then has one empty row.
    """

    path: str
    data: Bytes
    starts: Ints
    offsets: Ints
    numbers: Ints | None
    error: CorruptRecordError | None = None

    @classmethod
    def lost(cls, error: CorruptRecordError) -> Piece:
        row = np.zeros(1, np.int64)
        numbers = None if error.index is None else row + error.index
        return cls(error.path, np.empty(0, np.uint8), row, row + error.offset, numbers, error)

    def place(self, row: int) -> Place:
        number = None if self.numbers is None else int(self.numbers[row])
        return Place(self.path, int(self.offsets[row]), number)

    def damage(self, row: int, reason: str = "fails its checksum") -> CorruptRecordError:
        """The error for a frame whose payload is bad."""
        if self.error:
            return self.error
        start = self.starts[row]
        length = int.from_bytes(self.data[start : start + 8].data, "little")
        return corrupt(self.place(row), int(self.offsets[row]) + length + FRAMING, reason)


class Frames(Block):
    """A choice of frames from some pieces, and the way to decode them."""

    def __init__(
        self, pieces: Sequence[Piece], refs: Ints, decoding: Decoding, row_bytes: float
    ) -> None:
        self.pieces = pieces
        self.refs = refs
        self._decoding = decoding
        self._row_bytes = row_bytes

    @classmethod
    def of(cls, piece: Piece, decoding: Decoding) -> Self:
        return cls([piece], piece.starts, decoding, len(piece.data) / len(piece.starts))

    def __len__(self) -> int:
        return len(self.refs)

    @property
    def nbytes(self) -> int:
        return int(self._row_bytes * len(self.refs))

    @property
    def buffers(self) -> list[Bytes]:
        return [piece.data for piece in self.pieces]

    def take(self, rows: Ints) -> Self:
        return self._with(self.refs[rows])

    def slice(self, start: int, stop: int) -> Self:
        return self._with(self.refs[start:stop])

    def _with(self, refs: Ints) -> Self:
        pieces = self.pieces
        if len(pieces) > 1 and len(refs):
            # Let go of unused pieces, or a stream's leftover rows would keep every one alive.
            first, last = int(refs.min()) >> PIECE_SHIFT, int(refs.max()) >> PIECE_SHIFT
            pieces = pieces[first : last + 1]
            refs = refs - (first << PIECE_SHIFT) if first else refs
        return type(self)(pieces, refs, self._decoding, self._row_bytes)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        pieces: list[Piece] = []
        refs = np.empty(sum(map(len, blocks)), np.int64)
        row = 0
        for block in blocks:
            np.add(block.refs, len(pieces) << PIECE_SHIFT, out=refs[row : row + len(block)])
            pieces += block.pieces
            row += len(block)
        row_bytes = sum(block.nbytes for block in blocks) / max(row, 1)
        return cls(pieces, refs, blocks[0]._decoding, row_bytes)

    def decode(self) -> Decoded:
        return self._decoding.decode(self)

    def check(self) -> Sequence[Fault]:
        if self._decoding.check_crc:
            rows = _native.bad_payloads(self.buffers, self.refs)
        else:
            is_lost = np.array([piece.error is not None for piece in self.pieces])
            rows = np.flatnonzero(is_lost[self.refs >> PIECE_SHIFT])
        return [Fault(row, self.damage(row)) for row in rows.tolist()]

    def payloads(self) -> Iterator[bytes]:
        return _native.iter_payloads(self.buffers, self.refs)

    def locate(self, row: int) -> Place:
        piece, row = self._find(row)
        return piece.place(row)

    def damage(self, row: int, reason: str = "fails its checksum") -> CorruptRecordError:
        piece, row = self._find(row)
        return piece.damage(row, reason)

    def _find(self, row: int) -> tuple[Piece, int]:
        ref = int(self.refs[row])
        piece = self.pieces[ref >> PIECE_SHIFT]
        return piece, int(np.searchsorted(piece.starts, ref & _OFFSET_MASK))
