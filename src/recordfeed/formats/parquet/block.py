"""Parquet rows in memory. Loading has already decoded them; `decode` only gathers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.damage import Place
from recordfeed.core.errors import CorruptRecordError
from recordfeed.formats.parquet.columns import no_columns
from recordfeed.formats.protocol import Block, Decoded, Fault, Ints

# Gathering from one batch beats gathering from several by about three times for narrow rows, so
# those are joined up to a size that is still far from the 2 GiB of Arrow's 32-bit offsets. For
# wide rows it matters little, and joining needs memory twice.
_JOIN_NARROW, _JOIN_WIDE, _WIDE_ROW = 512 << 20, 32 << 20, 1024


class Origin(NamedTuple):
    """Some rows' file, and their numbers in it."""

    path: str
    numbers: range | Ints


@dataclass(frozen=True, eq=False)
class Piece:
    """Rows that are contiguous in memory, or rows that were all lost to one error."""

    content: pa.RecordBatch | CorruptRecordError
    count: int
    nbytes: int
    origins: tuple[Origin, ...]

    @classmethod
    def of(cls, content: pa.RecordBatch | CorruptRecordError, origin: Origin) -> Piece:
        size = 0 if isinstance(content, CorruptRecordError) else content.get_total_buffer_size()
        return cls(content, len(origin.numbers), size, (origin,))

    def pick(self, numbers: Ints) -> Piece:
        """The rows with these ascending numbers, of a piece as it was read. Shares no memory."""
        if len(numbers) == self.count:
            return self
        path, own = self.origins[0]
        content = self.content
        if not isinstance(content, CorruptRecordError):
            content = _take(content, numbers - own[0])
        return Piece.of(content, Origin(path, numbers))

    @property
    def stop(self) -> int:
        """One more than the last row's number in its file."""
        return int(self.origins[-1].numbers[-1]) + 1


def joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """The same rows in few pieces."""
    run: list[Piece] = []
    size = count = 0
    for piece in pieces:
        is_lost = isinstance(piece.content, CorruptRecordError)
        limit = _JOIN_WIDE if size > count * _WIDE_ROW else _JOIN_NARROW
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


def _join(run: list[Piece]) -> Piece:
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
    batch = pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else no_columns(count)
    return Piece(batch, count, batch.get_total_buffer_size(), origins)


def _take(batch: pa.RecordBatch, rows: Ints) -> pa.RecordBatch:
    if not batch.num_columns:
        return no_columns(len(rows))
    buffer = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return batch.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer]))


class Rows(Block):
    """A choice of rows, numbered through `pieces` end to end."""

    def __init__(
        self, schema: pa.Schema, pieces: Sequence[Piece], rows: range | Ints | None = None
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

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        pieces = list(dict.fromkeys(piece for block in blocks for piece in block._pieces))
        starts = dict(zip(pieces, accumulate((p.count for p in pieces), initial=0), strict=False))
        rows = []
        for block in blocks:
            own, owners = block._numbered()
            moved = np.array([starts[piece] for piece in block._pieces], np.int64)
            rows.append(own + (moved - np.array(block._bounds[:-1], np.int64))[owners])
        return cls(blocks[0]._schema, pieces, np.concatenate(rows))

    def _numbered(self) -> tuple[Ints, Ints]:
        """The rows as an array, and the piece that each lies in."""
        rows = self._rows
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        return rows, np.searchsorted(self._bounds, rows, "right") - 1

    def decode(self) -> Decoded:
        only = self._pieces[0].content if len(self._pieces) == 1 else None
        if not isinstance(only, pa.RecordBatch):
            return Decoded(self._gather(), self.check())
        if isinstance(self._rows, range):
            return Decoded(only.slice(self._rows.start, len(self._rows)))
        return Decoded(_take(only, self._rows))

    def _gather(self) -> pa.RecordBatch:
        rows, owners = self._numbered()
        batches, places = [], []
        order = np.argsort(owners.astype(np.min_scalar_type(len(self._pieces))), kind="stable")
        cuts = np.cumsum(np.bincount(owners, minlength=len(self._pieces)))
        for piece, start, own in zip(
            self._pieces, self._bounds, np.split(order, cuts), strict=False
        ):
            if len(own) and not isinstance(piece.content, CorruptRecordError):
                batches.append(_take(piece.content, rows[own] - start))
                places.append(own)
        if not self._schema.names:
            return no_columns(sum(map(len, places)))
        if not batches:
            empty = [pa.nulls(0, field.type) for field in self._schema]
            return pa.RecordBatch.from_arrays(empty, schema=self._schema)
        if len(batches) == 1:
            return batches[0]
        batch, place = pa.concat_batches(batches), np.concatenate(places)
        in_order = (place[1:] > place[:-1]).all()
        return batch if in_order else _take(batch, np.argsort(place, kind="stable"))

    def check(self) -> Sequence[Fault]:
        lost = [isinstance(piece.content, CorruptRecordError) for piece in self._pieces]
        if not any(lost):
            return ()
        _, owners = self._numbered()
        rows = np.flatnonzero(np.array(lost)[owners]).tolist()
        return [Fault(row, self._pieces[owners[row]].content) for row in rows]

    def locate(self, row: int) -> Place:
        number = int(self._rows[row])
        for piece in self._pieces:
            for path, numbers in piece.origins:
                if number < len(numbers):
                    return Place(path, None, int(numbers[number]))
                number -= len(numbers)
        raise IndexError(row)
