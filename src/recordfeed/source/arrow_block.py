"""The block of rows that are already Arrow, as Parquet's are, and the pieces that hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import batch_of, gather, take
from recordfeed.core.damage import Place
from recordfeed.core.errors import Error
from recordfeed.source.block import Block, Decoded, Fault

# Gathering from one batch beats gathering from several by about three times for narrow rows, so
# those are joined up to a size that is still far from the 2 GiB of Arrow's 32-bit offsets. For
# wide rows it matters little, and joining needs memory twice.
_JOIN_NARROW, _JOIN_WIDE, _WIDE_ROW = 512 << 20, 32 << 20, 1024


class Origin(NamedTuple):
    """Some rows' file, or the block that they were decoded from, and their numbers in it."""

    home: str | Block
    numbers: range | Ints


@dataclass(frozen=True, eq=False)
class ArrowPiece:
    """Rows that are contiguous in memory, or rows that were all lost to one error."""

    content: pa.RecordBatch | Error
    count: int
    nbytes: int
    origins: tuple[Origin, ...] = ()

    @classmethod
    def of(cls, content: pa.RecordBatch | Error, origin: Origin) -> ArrowPiece:
        size = 0 if isinstance(content, Error) else content.get_total_buffer_size()
        return cls(content, len(origin.numbers), size, (origin,))

    def pick(self, numbers: Ints) -> ArrowPiece:
        """The rows with these ascending numbers, of a piece as it was read. Shares no memory."""
        if len(numbers) == self.count:
            return self
        home, own = self.origins[0]
        content = self.content
        if not isinstance(content, Error):
            content = take(content, numbers - own[0])
        run = range(numbers[0], numbers[-1] + 1)
        return ArrowPiece.of(content, Origin(home, run if len(run) == len(numbers) else numbers))

    def slice(self, start: int, stop: int) -> ArrowPiece:
        if stop - start == self.count:
            return self
        origins, at = [], 0
        for home, numbers in self.origins:
            if start - len(numbers) < at < stop:
                origins.append(Origin(home, numbers[max(start - at, 0) : stop - at]))
            at += len(numbers)
        content = self.content
        if not isinstance(content, Error):
            content = content.slice(start, stop - start)
        count = stop - start
        return ArrowPiece(content, count, self.nbytes * count // self.count, tuple(origins))

    @property
    def stop(self) -> int:
        """One more than the last row's number in its file."""
        return int(self.origins[-1].numbers[-1]) + 1


def joined(pieces: Iterable[ArrowPiece], most: int = _JOIN_NARROW) -> Iterator[ArrowPiece]:
    """The same rows in few pieces. None is joined to more than `most` bytes."""
    run: list[ArrowPiece] = []
    size = count = 0
    for piece in pieces:
        is_lost = isinstance(piece.content, Error)
        limit = min(most, _JOIN_WIDE) if size > count * _WIDE_ROW else most
        if run and (is_lost or size + piece.nbytes > limit):
            yield _join(run)
            size = count = 0
        if is_lost:
            yield piece
        else:
            run.append(piece)
            size, count = size + piece.nbytes, count + piece.count
    if run:
        yield _join(run)


def _join(run: list[ArrowPiece]) -> ArrowPiece:
    """Empties `run`, and lets go of each column once it is copied."""
    if len(run) == 1:
        return run.pop()
    count = sum(piece.count for piece in run)
    origins = tuple(origin for piece in run for origin in piece.origins)
    batches: list[pa.RecordBatch] = [piece.content for piece in run]
    schema = batches[0].schema
    columns = list(zip(*(batch.columns for batch in batches), strict=True))
    del batches[:], run[:]
    arrays = [pa.concat_arrays(columns.pop(0)) for _ in schema]
    batch = batch_of(arrays, schema, count)
    return ArrowPiece(batch, count, batch.get_total_buffer_size(), origins)


class ArrowBlock(Block):
    """A choice of rows, numbered through `pieces` end to end. `decode` only gathers."""

    def __init__(
        self, schema: pa.Schema, pieces: Sequence[ArrowPiece], rows: range | Ints | None = None
    ) -> None:
        self._schema = schema
        self._pieces = pieces
        self._bounds = list(accumulate((piece.count for piece in pieces), initial=0))
        self._rows = range(self._bounds[-1]) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self._pieces) * len(self) // max(self._bounds[-1], 1)

    def take(self, rows: Ints) -> Self:
        own = self._rows
        return type(self)(
            self._schema, self._pieces, rows + own.start if isinstance(own, range) else own[rows]
        )

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self._schema, self._pieces, self._rows[start:stop])

    def onward(self, distances: Ints) -> Self:
        """For each row, those that lie these distances after it in its piece."""
        return type(self)(self._schema, self._pieces, (self._array()[:, None] + distances).ravel())

    def joined(self, most: int) -> Self:
        """The same block, with small pieces copied together into ones of at most `most` bytes."""
        return type(self)(self._schema, list(joined(self._pieces, most)), self._rows)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        schema, every = blocks[0]._schema, [piece for block in blocks for piece in block._pieces]
        if len(set(every)) == len(every) and all(isinstance(b._rows, range) for b in blocks):
            return cls(schema, [piece for block in blocks for piece in block._trimmed()])
        starts: dict[ArrowPiece, int] = {}
        rows, total = [], 0
        for block in blocks:
            own, owners = block._numbered()
            shifts = np.zeros(len(block._pieces), np.int64)
            for used in np.flatnonzero(np.bincount(owners)).tolist():
                if (piece := block._pieces[used]) not in starts:
                    starts[piece], total = total, total + piece.count
                shifts[used] = starts[piece] - block._bounds[used]
            rows.append(own + shifts[owners])
        return cls(schema, list(starts), np.concatenate(rows))

    def _trimmed(self) -> list[ArrowPiece]:
        """A range of rows, as slices of the pieces."""
        assert isinstance(self._rows, range)
        first, last = self._rows.start, self._rows.stop
        return [
            piece.slice(max(first - at, 0), min(last - at, piece.count))
            for piece, at in zip(self._pieces, self._bounds, strict=False)
            if max(first, at) < min(last, at + piece.count)
        ]

    def _array(self) -> Ints:
        rows = self._rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    def _numbered(self) -> tuple[Ints, Ints]:
        """The rows as an array, and the piece that each lies in."""
        rows = self._array()
        return rows, np.searchsorted(self._bounds, rows, "right") - 1

    def sources(self) -> tuple[list[pa.RecordBatch], Ints, Ints]:
        """The batches that a block with no faults draws on, and each row's batch and row there."""
        rows, owners = self._numbered()
        used, places = np.unique(owners, return_inverse=True)
        batches = [self._pieces[piece].content for piece in used.tolist()]
        return batches, places, rows - np.take(self._bounds, owners)

    def decode(self) -> Decoded:
        faults = self.check()
        if isinstance(self._rows, range):
            contents = (piece.content for piece in self._trimmed())
            batch = self._chained([c for c in contents if not isinstance(c, Error)])
        elif len(self._pieces) == 1 and isinstance(self._pieces[0].content, pa.RecordBatch):
            batch = take(self._pieces[0].content, self._rows)
        else:
            rows, owners = self._numbered()
            if faults:
                rows, owners = np.delete([rows, owners], [fault.row for fault in faults], 1)
            rows = rows - np.take(self._bounds, owners)
            batches = [piece.content for piece in self._pieces]
            batch = gather(batches, owners, rows) if len(rows) else self._chained([])
        return Decoded(batch, faults)

    def _chained(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        if len(batches) == 1:
            return batches[0]
        if not batches or not self._schema.names:
            empty = [pa.nulls(0, field.type) for field in self._schema]
            return batch_of(empty, self._schema, sum(map(len, batches)))
        return pa.concat_batches(batches)

    def check(self) -> Sequence[Fault]:
        lost = [isinstance(piece.content, Error) for piece in self._pieces]
        if not any(lost):
            return ()
        _, owners = self._numbered()
        rows = np.flatnonzero(np.array(lost)[owners]).tolist()
        return [Fault(row, self._pieces[owners[row]].content) for row in rows]

    def locate(self, row: int) -> Place:
        number = int(self._rows[row])
        for piece in self._pieces:
            for home, numbers in piece.origins:
                if number < len(numbers):
                    at = int(numbers[number])
                    return Place(home, None, at) if isinstance(home, str) else home.locate(at)
                number -= len(numbers)
        raise IndexError(row)
