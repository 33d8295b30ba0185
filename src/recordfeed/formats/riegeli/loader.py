"""Loading records by number, from the chunks that hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from recordfeed.core.arrays import Ints, changes, runs_of
from recordfeed.core.lru import LRU
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job, Part
from recordfeed.formats.records.index import MARKS_IN_MEMORY, Index
from recordfeed.formats.riegeli.chunks import Chunks
from recordfeed.formats.riegeli.table import Table

# A chunk is unpacked whole. One with this many records to spare is kept for the loads that follow.
_SPARE_RECORDS = 16
_KEPT_BYTES = 64 << 20


class ChunkLoader:
    def __init__(self, parts: Sequence[Part], index: Index, check: bool) -> None:
        self._parts, self._index, self._check = parts, index, check
        self._tables: LRU[Table] = LRU(MARKS_IN_MEMORY)
        self._kept: LRU[list[Piece]] = LRU(_KEPT_BYTES)

    def __call__(self, part: int, records: Ints) -> Iterator[Job]:
        table = self._tables.get(part, partial(self._table, part))
        records = records + (self._parts[part].first or 0)
        held_by = table.holding(records)
        bounds = np.append(changes(held_by), len(records))
        chunks = table.chunks(held_by[bounds[:-1]])
        # Only the ends of a run of records leave any to spare. A thin choice is not worth keeping.
        is_kept = chunks.counts - np.diff(bounds) >= _SPARE_RECORDS
        is_kept &= is_kept.sum() <= 2 * _SPARE_RECORDS
        for a, b in runs_of(np.where(is_kept, -chunks.starts, chunks.read_numbers())):
            load = self._load_kept if is_kept[a] else self._load
            yield partial(_picked, load, chunks[a:b], records[bounds[a] : bounds[b]])

    def _table(self, part: int) -> tuple[Table, int]:
        table = Table.stored(self._parts[part], self._index, part)
        return table, table.nbytes

    def _load(self, chunks: Chunks) -> Iterable[Piece]:
        jobs = chunks.jobs(chunks.read(), self._check, seal=False)
        return (piece for job in jobs for piece in job())

    def _load_kept(self, chunk: Chunks) -> Iterable[Piece]:
        def load() -> tuple[list[Piece], int]:
            [piece] = self._load(chunk)
            return [piece], len(piece.data) + 4 * piece.starts.nbytes

        return self._kept.get((chunk.file.key, int(chunk.starts[0])), load)


def _picked(
    load: Callable[[Chunks], Iterable[Piece]], chunks: Chunks, records: Ints
) -> Iterator[Piece]:
    for piece in load(chunks):
        assert piece.numbers is not None
        last = piece.numbers[-1] + (len(piece.starts) - 1 if piece.error else 0)
        count = records.searchsorted(last, "right")
        wanted, records = records[:count], records[count:]
        if len(wanted) == len(piece.starts):
            yield piece
        elif piece.error:
            yield Piece.lost(piece.error, len(wanted))
        else:
            yield piece.take(piece.numbers.searchsorted(wanted))
