"""Records in memory: the `Block` of every container.

A *frame* is a record as TFRecord stores it: a length, the payload, and a checksum of each. Other
containers frame what they read, so that one native decoder serves them all.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import CorruptRecordError
from recordfeed.source.block import Block, Decoded, Fault

FRAMING = 16  # a frame's header and footer
NO_OFFSET = -1  # for a record that has no bytes of its own in its file
# A ref is a piece's number above these bits, and the frame's offset in that piece within them.
_PIECE_SHIFT = 40
_OFFSET_MASK = (1 << _PIECE_SHIFT) - 1
# Below this mean size, and above this count, three numbers a frame are worth saving.
_SMALL_FRAME, _MANY_FRAMES = 256, 1024


@dataclass(frozen=True, eq=False)
class Piece:
    """Frames of one file in one buffer.

    Attributes:
        starts: Where each frame begins in `data`, ascending.
        offsets: Where each record begins in the uncompressed file.
        numbers: The number of each in the file, if known.
        stops: Where each ends there, if the file does not hold it as a frame.
        error: Set if the piece stands for what was lost. Its rows are then empty.
        is_gap: What was lost lies between records, so its one row has no number of its own.
        may_repeat: The frames were inflated, and may include copies that damage made.
    """

    path: str
    data: Bytes
    starts: Ints
    offsets: Ints
    numbers: Ints | None
    stops: Ints | None = None
    error: CorruptRecordError | None = None
    is_gap: bool = False
    may_repeat: bool = False

    @classmethod
    def lost(cls, error: CorruptRecordError, records: int = 0) -> Piece:
        """The stand-in for some records or, by default, for a gap."""
        rows = np.zeros(max(records, 1), np.int64)
        numbers = None if error.index is None else rows + error.index
        nothing = np.empty(0, np.uint8)
        return cls(
            error.path, nothing, rows, rows + error.offset, numbers, None, error, not records
        )

    def take(self, rows: Ints | slice) -> Piece:
        """A copy of some rows, which keeps no others in memory."""
        return self._with(rows, *_native.gather_frames(self.data, self.starts[rows]))

    def head(self, count: int) -> Piece:
        end = self.starts[count] if count < len(self.starts) else None
        return self._with(slice(count), self.data[:end], self.starts[:count])

    def outline(self) -> Piece:
        """The same data, listing only the frames that do not follow from the one before."""
        is_head = np.diff(self.offsets - self.starts) != 0
        if self.numbers is not None:
            is_head |= np.diff(self.numbers) != 1
        heads = np.flatnonzero(np.append(True, is_head))
        return self._with(heads, self.data, self.starts[heads])

    def following(self, row: int, start: int) -> Piece:
        """The frame at `start` alone, which an outline leaves out after its frame `row`."""
        head, rows = int(self.starts[row]), slice(row, row + 1)
        between = len(_native.walk(self.data[:start], head, False)[0])
        numbers = None if self.numbers is None else self.numbers[rows] + between
        offsets = self.offsets[rows] + start - head
        return replace(self, starts=np.array([start]), offsets=offsets, numbers=numbers)

    def _with(self, rows: Ints | slice, data: Bytes, starts: Ints) -> Piece:
        numbers, stops = (None if a is None else a[rows] for a in (self.numbers, self.stops))
        offsets = self.offsets[rows]
        return Piece(self.path, data, starts, offsets, numbers, stops, may_repeat=self.may_repeat)

    def bad_rows(self, check_crc: bool = True) -> list[int]:
        if not (self.error or check_crc):
            return []
        return list(_native.bad_payloads([self.data], self.starts).tolist())

    def end(self, row: int) -> int:
        """Where a record ends in the uncompressed file."""
        if self.stops is not None:
            return int(self.stops[row])
        length = self.data[self.starts[row] :][:8]
        return int(self.offsets[row]) + int.from_bytes(length.data, "little") + FRAMING

    def place(self, row: int) -> Place:
        number = None if self.numbers is None else int(self.numbers[row])
        offset = int(self.offsets[row])
        return Place(self.path, None if offset == NO_OFFSET else offset, number)

    def damage(self, row: int, reason: str = "fails its checksum") -> CorruptRecordError:
        """The error for a frame whose payload is bad."""
        if self.error:
            return self.error
        place = self.place(row)
        return corrupt(
            place, None if place.offset is None else self.end(row), reason, self.may_repeat
        )


class Payload(Protocol):
    """What the records hold, and how that becomes columns."""

    check_crc: bool

    def decode(self, frames: Frames) -> Decoded: ...

    def row(self, data: Bytes, start: int) -> list[Any] | None:
        """`Block.only_row` of the frame at `start`."""


class Frames(Block):
    """A choice of frames from some pieces, and the way to decode them."""

    def __init__(
        self, pieces: Sequence[Piece], refs: Ints, payload: Payload, row_bytes: float
    ) -> None:
        self.pieces = pieces
        self.refs = refs
        self._payload = payload
        self._row_bytes = row_bytes

    @classmethod
    def of(cls, piece: Piece, payload: Payload) -> Self:
        return cls([piece], piece.starts, payload, len(piece.data) / len(piece.starts))

    @classmethod
    def to_hold(cls, piece: Piece, payload: Payload) -> Self:
        """As `of`, in less memory where the frames are small: `pieces` may then be outlines."""
        block = cls.of(piece, payload)
        is_plain = piece.stops is None and not piece.error
        if is_plain and len(block) > _MANY_FRAMES and block._row_bytes < _SMALL_FRAME:
            block.pieces = [piece.outline()]
        return block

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
            first, last = int(refs.min()) >> _PIECE_SHIFT, int(refs.max()) >> _PIECE_SHIFT
            pieces = pieces[first : last + 1]
            refs = refs - (first << _PIECE_SHIFT) if first else refs
        return type(self)(pieces, refs, self._payload, self._row_bytes)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        return blocks[0] if len(blocks) == 1 else cls.chained(blocks, sum(map(len, blocks)))

    @classmethod
    def chained(cls, blocks: Iterable[Self], count: int) -> Self:
        """As `concat` of `count` rows in all, but each block may go once it has been seen."""
        pieces: list[Piece] = []
        refs = np.empty(count, np.int64)
        row = nbytes = 0
        for block in blocks:
            np.add(block.refs, len(pieces) << _PIECE_SHIFT, out=refs[row : row + len(block)])
            pieces += block.pieces
            row, nbytes = row + len(block), nbytes + block.nbytes
        assert row == count
        return cls(pieces, refs, block._payload, nbytes / max(count, 1))

    def decode(self) -> Decoded:
        return self._payload.decode(self)

    def only_row(self) -> list[Any] | None:
        ref = self.refs.item()
        return self._payload.row(self.pieces[ref >> _PIECE_SHIFT].data, ref & _OFFSET_MASK)

    def check(self) -> Sequence[Fault]:
        if self._payload.check_crc:
            rows = _native.bad_payloads(self.buffers, self.refs)
        else:
            is_lost = np.array([piece.error is not None for piece in self.pieces])
            rows = np.flatnonzero(is_lost[self.refs >> _PIECE_SHIFT])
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
        piece, start = self.pieces[ref >> _PIECE_SHIFT], ref & _OFFSET_MASK
        row = int(np.searchsorted(piece.starts, start))
        if row < len(piece.starts) and piece.starts[row] == start:
            return piece, row
        return piece.following(row - 1, start), 0
