"""Loads Parquet records by number: going forward through row groups, or at random."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from heapq import nlargest
from itertools import chain, groupby
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, runs_of
from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.keys import digest
from recordfeed.core.lru import LRU
from recordfeed.core.pool import ordered_map
from recordfeed.formats.parquet.catalog import Catalog
from recordfeed.formats.parquet.groups import BUFFER_BYTES, PIECE_BYTES, RowGroups
from recordfeed.formats.parquet.scan import ReadPlan, Task
from recordfeed.formats.parquet.sizes import CURSOR_BYTES
from recordfeed.source.arrow_block import ArrowBlock, ArrowPiece, Origin, joined
from recordfeed.source.block import Reader
from recordfeed.source.budget import Budget
from recordfeed.source.protocol import Layout
from recordfeed.storage.cache import Cache, Uncacheable
from recordfeed.storage.cache_entry import Cached

_SHORT_BYTES = 512 << 10  # a row group that is far cheaper to decode with its neighbours
_CURSOR_PIECE_BYTES = 2 << 20
_MEMORY_BYTES = 256 << 20
_MAPPING_COST = 64 << 10  # the least that a mapped file counts as, which bounds how many there are

# A row group, and the cache entry that it is mapped from. It is empty if it could not be kept.
_Decoded = tuple[list[ArrowPiece], Cached | None]


class _Wanted(NamedTuple):
    """Some rows of one row group, by their number in it."""

    part: int
    group: int
    rows: Ints
    rest: float  # the share of the row group that lies after them


class _ByGroup(Reader):
    def __init__(self, catalog: Catalog, layout: Layout, columns: ReadPlan, budget: Budget) -> None:
        self._budget = budget
        self._catalog = catalog
        self._layout = layout
        self._columns = columns
        self._options = catalog.options
        self._parts, self._groups = catalog.spans()

    def load(self, records: Ints) -> ArrowBlock:
        bounds = self._layout.bounds
        wanted = []
        for start, stop in runs_of(np.searchsorted(bounds, records, "right")):
            span = np.searchsorted(bounds, records[start], "right") - 1
            rows = records[start:stop] - bounds[span]
            rest = 1 - (rows[-1] + 1) / self._layout.counts[span]
            wanted.append(_Wanted(int(self._parts[span]), int(self._groups[span]), rows, rest))
        threads = min(self._catalog.threads, len(wanted))
        done = ordered_map(self._run, self._tasks(wanted), threads if threads > 1 else 0)
        with closing(done):
            return ArrowBlock(self._columns.schema, list(joined(chain.from_iterable(done))))

    def _run(self, task: Task) -> list[ArrowPiece]:
        self._budget.weigh(0)  # an earlier task may have tipped the scale
        pieces = []
        for piece in task():
            self._budget.weigh(piece.nbytes)
            pieces.append(piece)
        return pieces

    @abstractmethod
    def _tasks(self, wanted: list[_Wanted]) -> Iterator[Task]: ...

    def _open(self, number: int) -> RowGroups:
        part = self._catalog.parts[number]
        return self._columns.open(part, self._catalog.footer(part.file))


def _picked(pieces: Iterable[ArrowPiece], numbers: Ints) -> Iterator[ArrowPiece]:
    """The rows with these numbers in their file, from pieces that between them hold all."""
    for piece in pieces:
        if cut := np.searchsorted(numbers, piece.stop):
            yield piece.pick(numbers[:cut])
            if not len(numbers := numbers[cut:]):
                return


class _GroupCursor:
    """A place in a row group. It holds about `nbytes`: within `room`, if it can do with that."""

    def __init__(self, groups: RowGroups, group: int, room: int, threads: bool = False) -> None:
        pages, size = int(groups.page_bytes[group]), int(groups.sizes[group])
        self._first = int(groups.footer.firsts[group])
        self._current: ArrowPiece | None = None
        self._pieces: Iterator[ArrowPiece]
        if max(size, room) < pages:  # the rows take less, so they are kept, from the first read on
            self.nbytes = size
            self._pieces = chain.from_iterable(map(groups.for_keeping().read, [[group]], [threads]))
        else:
            # Half of any room to spare goes into longer reads, which a remote store needs.
            spare = min(max(room - pages, 0) // 2, size, BUFFER_BYTES + _CURSOR_PIECE_BYTES)
            own, self.nbytes = CURSOR_BYTES + spare, pages + spare
            piece_bytes = min(own // 4, _CURSOR_PIECE_BYTES)
            buffer_bytes = min(own - piece_bytes, BUFFER_BYTES)
            self._pieces = groups.forward(group, piece_bytes, buffer_bytes, threads)

    def reaches(self, row: int) -> bool:
        current = self._current
        return current is not None and self._first + row >= current.stop - current.count

    def read(self, rows: Ints) -> Iterator[ArrowPiece]:
        numbers = rows + self._first
        piece, self._current = self._current, None  # if left midway, it reaches nothing
        while len(numbers):
            while piece is None or piece.stop <= numbers[0]:
                piece = next(self._pieces)
            cut = np.searchsorted(numbers, piece.stop)
            yield piece.pick(numbers[:cut])
            numbers = numbers[cut:]
        self._current = piece


class ForwardReader(_ByGroup):
    """Keeps its place in the row groups that it has not finished, as far as its budget allows."""

    def __init__(self, catalog: Catalog, layout: Layout, columns: ReadPlan, budget: Budget) -> None:
        super().__init__(catalog, layout, columns, budget)
        self._cursors: dict[tuple[int, int], _GroupCursor] = {}
        self._held = 0

    def _tasks(self, wanted: list[_Wanted]) -> Iterator[Task]:
        threads, spans = len(wanted) < self._options.workers, self._budget.spans
        # A view may skip a row group's last rows, so those with the most left count as unfinished.
        ranked = nlargest(spans + 1, wanted, lambda want: want.rest)
        unfinished = {want[:2] for want in ranked if want.rest}
        in_use = {want[:2] for want in wanted}
        idle = [key for key in reversed(self._cursors) if key not in in_use]
        ending = {key: self._release(key) for key in in_use - unfinished if key in self._cursors}
        apart = unfinished | ending.keys()
        for part, wants in groupby(wanted, lambda want: want.part):
            groups, rows = self._open(part), {want.group: want.rows for want in wants}
            short = {g for g in rows if groups.sizes[g] <= _SHORT_BYTES and (part, g) not in apart}
            for is_short, run in groupby(rows, short.__contains__):
                if is_short:
                    for some in groups.runs(run):
                        yield partial(_read_short, groups, {group: rows[group] for group in some})
                    continue
                for group in run:
                    cursor = ending.pop(key := (part, group), None) or self._release(key)
                    if cursor is None or not cursor.reaches(rows[group][0]):
                        room = self._budget.open_bytes // spans
                        cursor = _GroupCursor(groups, group, room, threads)
                    if key in unfinished:
                        self._keep(key, cursor, idle)
                    yield partial(cursor.read, rows[group])

    def _release(self, key: tuple[int, int]) -> _GroupCursor | None:
        cursor = self._cursors.pop(key, None)
        self._held -= cursor.nbytes if cursor else 0
        return cursor

    def _keep(
        self, key: tuple[int, int], cursor: _GroupCursor, idle: list[tuple[int, int]]
    ) -> None:
        """Only idle cursors make room: dropping the oldest of a cycle would drop them all."""
        room, most = self._budget.open_bytes - cursor.nbytes, 2 * self._budget.spans
        while idle and (self._held > room or len(self._cursors) > most):
            self._release(idle.pop())
        if self._held <= room or self._held - self._oversize(cursor) <= room:
            self._cursors[key] = cursor
            self._held += cursor.nbytes

    def _oversize(self, new: _GroupCursor) -> int:
        """One cursor that no room would hold is not counted: each window would make it again."""
        largest = max(cursor.nbytes for cursor in (new, *self._cursors.values()))
        return largest if largest > self._budget.open_bytes else 0


def _read_short(groups: RowGroups, rows: dict[int, Ints]) -> Iterator[ArrowPiece]:
    numbers = np.concatenate([own + groups.footer.firsts[group] for group, own in rows.items()])
    return _picked(groups.read(list(rows)), numbers)


class RandomReader(_ByGroup):
    """Keeps decoded row groups: in memory if all fit or they are short, else in the cache."""

    def __init__(self, catalog: Catalog, layout: Layout, columns: ReadPlan, budget: Budget) -> None:
        super().__init__(catalog, layout, columns, budget)
        self._memory_bytes = min(_MEMORY_BYTES, budget.open_bytes)
        self._fits = self._layout.nbytes.sum() <= self._memory_bytes // 2
        self._decoded: LRU[_Decoded] = LRU(self._memory_bytes)

    def _tasks(self, wanted: list[_Wanted]) -> Iterator[Task]:
        return (partial(self._read, want) for want in wanted)

    def _read(self, want: _Wanted) -> Iterator[ArrowPiece]:
        pieces, entry = self._decoded.get(want[:2], partial(self._decode, want.part, want.group))
        if entry and entry.was_altered():
            self._decoded.pop(want[:2])
        elif pieces:
            return _picked(pieces, want.rows + (pieces[0].stop - pieces[0].count))
        return _GroupCursor(self._open(want.part), want.group, self._budget.open_bytes).read(
            want.rows
        )

    def _decode(self, part: int, group: int) -> tuple[_Decoded, int]:
        groups = self._open(part)
        if self._fits or groups.sizes[group] <= _SHORT_BYTES:
            pieces, nbytes = [], 0
            for piece in groups.read([group]):
                pieces.append(piece)
                if (nbytes := nbytes + piece.nbytes) > 2 * groups.sizes[group] + PIECE_BYTES:
                    break  # the footer misled
            else:
                return (pieces, None), nbytes + 1024
        schema, file = self._columns.schema.serialize().to_pybytes(), groups.footer.file
        values = self._catalog.parts[part].values
        key = digest(file.key, group, schema, values, self._options.check_crc)
        cache = Cache("parquet-1", self._options.cache_bytes)
        start, size = int(groups.footer.firsts[group]), int(groups.sizes[group])
        stop = start + int(groups.footer.counts[group])
        lost: list[ArrowPiece] = []
        entry = cache.fetch(key, partial(_unpack, groups, group, stop, lost), size)
        if lost:  # the cause may not last, so the rows before it go under another key
            stop = lost[0].stop - lost[0].count
            entry = cache.fetch(digest(key, stop), partial(_unpack, groups, group, stop, []), size)
        if not entry:
            return ([], None), _MAPPING_COST
        entry.file.close()
        pieces = []
        for batch in pa.ipc.open_stream(entry.data):
            numbers = range(start, start := start + batch.num_rows)
            pieces.append(ArrowPiece.of(batch, Origin(file.path, numbers)))
        # A mapping keeps an evicted entry on the disk, so no more is mapped than the cache holds.
        share = self._memory_bytes * entry.data.size // cache.limit_bytes
        return (pieces + lost, entry), max(share, _MAPPING_COST)


def _unpack(
    groups: RowGroups, group: int, stop: int, lost: list[ArrowPiece], sink: BinaryIO
) -> None:
    """Write the sound rows, which must end at the number `stop`, and add the rest to `lost`."""
    done = int(groups.footer.firsts[group])
    with pa.ipc.new_stream(sink, groups.schema) as writer:
        for piece in groups.forward(group, PIECE_BYTES, BUFFER_BYTES):
            if isinstance(piece.content, CorruptRecordError):
                lost.append(piece)
            else:
                writer.write_batch(piece.content)
                done = piece.stop
    if done != stop:
        raise Uncacheable
