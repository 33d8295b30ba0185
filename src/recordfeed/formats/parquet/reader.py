"""Loads Parquet records by number: going forward through row groups, or at random."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from operator import call
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, runs_of
from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.keys import digest
from recordfeed.core.lru import LRU
from recordfeed.core.pool import ordered_map
from recordfeed.formats.parquet.catalog import Catalog
from recordfeed.formats.parquet.groups import PIECE_BYTES, RowGroups
from recordfeed.formats.parquet.scan import ReadPlan, Task
from recordfeed.source.arrow_block import ArrowBlock, ArrowPiece, Origin, joined
from recordfeed.source.protocol import Layout, Reader
from recordfeed.storage.cache import Cache, Cached, Uncacheable

_SHORT_BYTES = 512 << 10  # a row group that is cheaper to decode again than to keep a place in
_CURSOR_PIECE_BYTES = 2 << 20
_CURSORS_BYTES = 512 << 20
_MEMORY_BYTES = 256 << 20
_MAPPING_COST = 64 << 10  # the least that a mapped file counts as, which bounds how many there are

# A row group, and the cache entry that it is mapped from. It is empty if it could not be kept.
_Decoded = tuple[list[ArrowPiece], Cached | None]


class _Wanted(NamedTuple):
    """Some rows of one row group, by their number in it."""

    part: int
    group: int
    rows: Ints


class _ByGroup(Reader):
    def __init__(self, catalog: Catalog, layout: Layout, columns: ReadPlan) -> None:
        self._catalog = catalog
        self._layout = layout
        self._columns = columns
        self._options = catalog.options
        self._parts, self._groups = catalog.spans()

    def load(self, records: Ints) -> ArrowBlock:
        bounds = self._layout.bounds
        spans = np.searchsorted(bounds, records, "right") - 1
        wanted = []
        for start, stop in runs_of(spans):
            span = spans[start]
            rows = records[start:stop] - bounds[span]
            wanted.append(_Wanted(int(self._parts[span]), int(self._groups[span]), rows))
        threads = min(self._catalog.threads, len(wanted))
        with closing(ordered_map(call, self._tasks(wanted), threads if threads > 1 else 0)) as done:
            return ArrowBlock(self._columns.schema, list(joined(chain.from_iterable(done))))

    @abstractmethod
    def _tasks(self, wanted: list[_Wanted]) -> Iterator[Task]: ...

    def _open(self, number: int) -> RowGroups:
        part = self._catalog.parts[number]
        return self._columns.open(part, self._catalog.footer(part.file))


def _picked(pieces: list[ArrowPiece], numbers: Ints) -> list[ArrowPiece]:
    """The rows with these numbers in their file, from pieces that between them hold all."""
    cuts = np.searchsorted(numbers, [piece.stop for piece in pieces]).tolist()
    runs = zip(pieces, [0, *cuts], cuts, strict=False)
    return [piece.pick(numbers[start:stop]) for piece, start, stop in runs if stop > start]


class _GroupCursor:
    """A place in a row group."""

    def __init__(self, groups: RowGroups, group: int, threads: bool) -> None:
        self.footprint = groups.footprint(group) + min(groups.sizes[group], _CURSOR_PIECE_BYTES)
        self._first = int(groups.footer.firsts[group])
        self._pieces = groups.forward(group, _CURSOR_PIECE_BYTES, threads)
        self._current: ArrowPiece | None = None

    def reaches(self, row: int) -> bool:
        current = self._current
        return current is not None and self._first + row >= current.stop - current.count

    def read(self, rows: Ints) -> list[ArrowPiece]:
        numbers, found = rows + self._first, []
        piece, self._current = self._current, None  # after an exception, it reaches nothing
        while len(numbers):
            while piece is None or piece.stop <= numbers[0]:
                piece = next(self._pieces)
            cut = np.searchsorted(numbers, piece.stop)
            found.append(piece.pick(numbers[:cut]))
            numbers = numbers[cut:]
        self._current = piece
        return found


class ForwardReader(_ByGroup):
    """Keeps its place in the row groups that it has not finished, as far as memory allows."""

    def __init__(self, catalog: Catalog, layout: Layout, columns: ReadPlan) -> None:
        super().__init__(catalog, layout, columns)
        self._cursors: dict[tuple[int, int], _GroupCursor] = {}
        self._held = 0

    def _tasks(self, wanted: list[_Wanted]) -> Iterator[Task]:
        threads = len(wanted) < self._options.workers
        in_use = {want[:2] for want in wanted}
        idle = [key for key in reversed(self._cursors) if key not in in_use]
        for part, wants in groupby(wanted, lambda want: want.part):
            groups, rows = self._open(part), {want.group: want.rows for want in wants}
            for is_short, run in groupby(rows, (groups.sizes <= _SHORT_BYTES).__getitem__):
                if is_short:
                    for some in groups.runs(run):
                        yield partial(_read_short, groups, {group: rows[group] for group in some})
                    continue
                for group in run:
                    cursor = self._release((part, group))
                    if cursor is None or not cursor.reaches(rows[group][0]):
                        cursor = _GroupCursor(groups, group, threads)
                    if rows[group][-1] + 1 < groups.footer.counts[group]:
                        self._keep((part, group), cursor, idle)
                    yield partial(cursor.read, rows[group])

    def _release(self, key: tuple[int, int]) -> _GroupCursor | None:
        cursor = self._cursors.pop(key, None)
        self._held -= cursor.footprint if cursor else 0
        return cursor

    def _keep(
        self, key: tuple[int, int], cursor: _GroupCursor, idle: list[tuple[int, int]]
    ) -> None:
        """Only idle cursors make room: dropping the oldest of a cycle would drop them all."""
        while idle and self._held + cursor.footprint > _CURSORS_BYTES:
            self._release(idle.pop())
        if not self._cursors or self._held + cursor.footprint <= _CURSORS_BYTES:
            self._cursors[key] = cursor
            self._held += cursor.footprint


def _read_short(groups: RowGroups, rows: dict[int, Ints]) -> list[ArrowPiece]:
    numbers = np.concatenate([own + groups.footer.firsts[group] for group, own in rows.items()])
    return _picked(groups.read(list(rows)), numbers)


class RandomReader(_ByGroup):
    """Keeps decoded row groups: in memory if all fit or they are short, else in the cache."""

    def __init__(self, catalog: Catalog, layout: Layout, columns: ReadPlan) -> None:
        super().__init__(catalog, layout, columns)
        self._fits = self._layout.nbytes.sum() <= _MEMORY_BYTES // 2
        self._decoded: LRU[_Decoded] = LRU(_MEMORY_BYTES)

    def _tasks(self, wanted: list[_Wanted]) -> Iterator[Task]:
        return (partial(self._read, want) for want in wanted)

    def _read(self, want: _Wanted) -> list[ArrowPiece]:
        pieces, entry = self._decoded.get(want[:2], partial(self._decode, want.part, want.group))
        if entry and entry.was_altered():
            self._decoded.pop(want[:2])
        elif pieces:
            return _picked(pieces, want.rows + (pieces[0].stop - pieces[0].count))
        return _GroupCursor(self._open(want.part), want.group, threads=False).read(want.rows)

    def _decode(self, part: int, group: int) -> tuple[_Decoded, int]:
        groups = self._open(part)
        if self._fits or groups.sizes[group] <= _SHORT_BYTES:
            pieces = groups.read([group])
            return (pieces, None), sum(piece.nbytes for piece in pieces) + 1024
        schema, file = self._columns.schema.serialize().to_pybytes(), groups.footer.file
        values = self._catalog.parts[part].values
        key = digest(file.key, group, schema, values, self._options.check_crc)
        cache = Cache("parquet-1", self._options.cache_bytes)
        entry = cache.fetch(key, partial(_unpack, groups, group), int(groups.sizes[group]))
        if not entry:
            return ([], None), _MAPPING_COST
        entry.file.close()
        pieces, start = [], int(groups.footer.firsts[group])
        for batch in pa.ipc.open_stream(entry.data):
            numbers = range(start, start := start + batch.num_rows)
            pieces.append(ArrowPiece.of(batch, Origin(file.path, numbers)))
        # A mapping keeps an evicted entry on the disk, so no more is mapped than the cache holds.
        share = _MEMORY_BYTES * entry.data.size // cache.limit_bytes
        return (pieces, entry), max(share, _MAPPING_COST)


def _unpack(groups: RowGroups, group: int, sink: BinaryIO) -> None:
    with pa.ipc.new_stream(sink, groups.schema) as writer:
        for piece in groups.forward(group, PIECE_BYTES, threads=False):
            if isinstance(piece.content, CorruptRecordError):
                raise Uncacheable  # the cause may not last
            writer.write_batch(piece.content)
