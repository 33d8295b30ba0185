"""Runs of decoded rows that know where they came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import batch_of, take
from recordfeed.core.errors import Error
from recordfeed.source.protocol import Block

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
        return ArrowPiece.of(content, Origin(home, numbers))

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
