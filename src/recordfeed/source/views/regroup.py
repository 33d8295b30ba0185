"""The kind of view whose records are made from the values in its parent's.

To tell the two apart, the view's own are called *rows* here. Loading reads the parent's records a
few at a time and keeps only the values that the rows need, each once however many rows share it.
The rows themselves are made when a block is decoded.
"""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of, ranges
from recordfeed.core.arrow import batch_of
from recordfeed.core.damage import Place
from recordfeed.core.lru import LRU
from recordfeed.core.pool import map_all
from recordfeed.source.arrow_block import ArrowBlock, ArrowPiece
from recordfeed.source.block import Block, Decoded, Fault, Reader
from recordfeed.source.budget import ALONE, Budget
from recordfeed.source.protocol import NO_HINTS, Hints, Projection, Source, length_of
from recordfeed.source.stream import good_rows
from recordfeed.source.views.base import Derived, until_unfit
from recordfeed.source.views.cursor import Cursor
from recordfeed.source.views.jobs import by_span, in_groups
from recordfeed.source.views.subset import sliced
from recordfeed.storage.files import costs_of


class Ranges(NamedTuple):
    """For each row, the parent's records that it is made from, and about how large they are."""

    starts: Ints
    stops: Ints
    nbytes: Ints


class Values(NamedTuple):
    """Values that rows draw on, `width` each, and where in `batch` each row's first one is."""

    batch: pa.RecordBatch
    firsts: Ints
    width: int = 1


class Regrouped(Derived):
    """A subclass is a plan: its `layout` counts the rows, and three methods say how to make them.

    A row is lost with any record that it is made from. A layout whose spans are all seekable makes
    the parent be read at random, so keep the parent's spans unless rows need few, large records.
    """

    # Making a batch costs a call for each piece that it draws on, so smaller ones are joined.
    piece_bytes = 4 << 20

    @abstractmethod
    def ranges(self, rows: Ints) -> Ranges:
        """Pure arithmetic. As rows ascend, neither their starts nor their stops fall."""

    @abstractmethod
    def pick(
        self, schema: pa.Schema, rows: Ints, records: Ints, batch: pa.RecordBatch
    ) -> list[Values]:
        """What these ascending rows need of `batch`, which holds `records`, in new memory.

        It raises `UnfitRowError` for a record that is not as planned.
        """

    @abstractmethod
    def build(self, schema: pa.Schema, rows: Ints, firsts: Sequence[ArrowBlock]) -> list[pa.Array]:
        """The columns of any rows, given each row's first value in each of the picked `Values`."""

    def losses(self, records: Ints, decoded: Decoded) -> Sequence[Fault]:
        """The faults among these decoded `records` that the plan has not allowed for."""
        return decoded.faults

    def part(self, rows: range) -> Source:
        """The partition that has these rows."""
        return sliced(self, rows)

    @property
    def hints(self) -> Hints:
        return Hints(
            length=NO_HINTS.length,
            nulls=self._nulls,
            candidates=NO_HINTS.candidates,
            decoders=self.decoders,
            damaged=NO_HINTS.damaged,
            raw=NO_HINTS.raw,
        )

    def reader(
        self, projection: Projection, random: bool = False, budget: Budget = ALONE
    ) -> Reader:
        return _Reader(self, projection.schema, random, budget)

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        """A row may reach across the parent's partitions. It goes with its first record."""
        rows = range(self.layout().total)
        lengths = [length_of(part) for part in self.parent.partitions(partition_bytes, exact=True)]
        cuts = [
            bisect_left(rows, bound, key=lambda row: self.ranges(np.array([row])).starts[0])
            for bound in bounds_of(lengths)
        ]
        return [self.part(rows[start:stop]) for start, stop in pairwise(cuts) if start < stop]


def covered(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The numbers in these ascending ranges, each once, and where each range starts among them."""
    counts = stops - np.maximum(starts, np.append(0, stops[:-1]))  # not in the range before
    return ranges(stops - counts, counts), np.cumsum(counts) - (stops - starts)


class _Reader(Reader):
    """Cuts a load into jobs for the threads. Each has a `Cursor`, which a later load may take up.

    Where the view's spans are seekable, a job is one group of rows. Elsewhere it is all the rows
    of a span, or of some short ones, and has its own reader of the parent. So a row that reaches
    into the next span does not cost another job its place there.
    """

    def __init__(self, plan: Regrouped, schema: pa.Schema, random: bool, budget: Budget) -> None:
        self.plan, self.schema, self._random = plan, schema, random
        self._stored, self._layout = plan.stored(schema), plan.layout()
        self._forward = not (random or self._layout.seekable.all())
        self._weigh = budget.weigh  # the values that are picked, and not the records that pass
        self._each = Budget(1, budget.open_bytes // budget.spans)
        self._shared = None if self._forward else plan.parent.reader(self._stored, True, self._each)
        cursor_bytes = plan.cursor_bytes(schema) if self._forward else 0
        self._most = min(max(budget.open_bytes // (cursor_bytes or 1), 1), 2 * budget.spans)
        self._cursors: LRU[Cursor] = LRU(self._most)

    def load(self, records: Ints) -> _Block:
        jobs = by_span(records, self._layout) if self._forward else self._groups(records)
        resumable = jobs if self._forward else jobs[: not self._random]
        cursors = [self._cursors.pop(self._place(rows[0])) for rows in resumable]
        threads = costs_of(self.plan.files).threads(self.plan.options)
        each = max(threads // len(jobs), 1) if self._forward else 1
        kept = count()

        def run(number: int) -> tuple[list[_Block], Cursor | None]:
            rows, is_last = jobs[number], number == len(jobs) - 1
            cursor = cursors[number] if number < len(cursors) else None
            cursor = cursor or Cursor(self._parent())
            groups = self._groups(rows) if self._forward else [rows]
            goes_on = self._goes_on(rows, is_last)
            blocks = [self._read(cursor, g, goes_on or g is not groups[-1], each) for g in groups]
            return blocks, cursor if goes_on and next(kept) < self._most else None

        done = map_all(run, range(len(jobs)), threads)
        for rows, (_, cursor) in zip(jobs, done, strict=True):
            if cursor:
                self._cursors.put(self._place(rows[-1]), cursor, 1)
        block = _Block.concat([block for blocks, _ in done for block in blocks])
        return replace(block, firsts=[each.joined(self.plan.piece_bytes) for each in block.firsts])

    def _groups(self, rows: Ints) -> list[Ints]:
        threads = 1 if self._forward else self.plan.options.workers
        return in_groups(rows, *self.plan.ranges(rows), threads)

    def _place(self, row: int) -> int:
        """Under what a cursor is kept: a forward-only span has one, and all the others one."""
        span = int(np.searchsorted(self._layout.bounds, row, "right")) - 1
        return -1 if self._layout.seekable[span] else span

    def _goes_on(self, rows: Ints, is_last: bool) -> bool:
        """Whether to keep the cursor of the job that has these rows."""
        if self._random or not (is_last or self._forward):
            return False
        if (span := self._place(rows[-1])) >= 0:
            return bool(rows[-1] + 1 < self._layout.bounds[span + 1])
        # Going on costs a copy of the next group, which is more than reading a little again.
        starts, stops, _ = self.plan.ranges(rows[[0, -1]])
        return is_last and bool(4 * (stops[1] - starts[1]) > stops[1] - starts[0])

    def _parent(self) -> Reader:
        return self._shared or self.plan.parent.reader(self._stored, budget=self._each)

    def _read(self, cursor: Cursor, rows: Ints, keeps: bool, threads: int) -> _Block:
        starts, stops, _ = self.plan.ranges(rows)
        records, places = covered(starts, stops)

        def pick(decoded: Decoded) -> _Block:
            lost = self.plan.losses(records, decoded) if decoded.faults else ()
            bad = [fault.row for fault in lost]
            next_fault = np.searchsorted(bad, places)
            is_good = next_fault == np.searchsorted(bad, places + stops - starts)
            good = records[good_rows(decoded)]
            picked = self.plan.pick(self.schema, rows[is_good], good, decoded.batch)
            # The errors follow the values, and a lost row has its error for a first value.
            errors = [ArrowPiece(fault.error, 1, 0) for fault in lost]
            firsts = []
            for batch, good_firsts, _ in picked:
                at = len(batch) + next_fault
                at[is_good] = good_firsts
                piece = ArrowPiece(batch, len(batch), batch.get_total_buffer_size())
                self._weigh(piece.nbytes)
                firsts.append(ArrowBlock(batch.schema, [piece, *errors], at))
            if self.plan.damage.skip:  # a row has room for one error, and may have lost several
                told = {lost[number].error for number in set(next_fault[~is_good].tolist())}
                for error in (fault.error for fault in lost if fault.error not in told):
                    self.plan.damage.report(error)
            return _Block(self, rows, firsts, [values.width for values in picked])

        decoded = cursor.read(records, int(stops[-1] - starts[-1]) * keeps, threads)
        return until_unfit(pick, _Numbered(self._parent, records), decoded)

    def locate(self, row: int) -> Place:
        return _Numbered(self._parent, self.plan.ranges(np.array([row])).starts).locate(0)


@dataclass(frozen=True, eq=False)
class _Numbered:
    """Some of the parent's records, which are read again if a message needs the place of one."""

    reader: Callable[[], Reader]
    records: Ints

    def __len__(self) -> int:
        return len(self.records)

    def locate(self, row: int) -> Place:
        return self.reader().load(self.records[row : row + 1]).locate(0)


@dataclass(frozen=True, eq=False)
class _Block(Block):
    """Rows by number and, for each of the picked `Values`, their first ones and its width."""

    reader: _Reader
    rows: Ints
    firsts: Sequence[ArrowBlock]
    widths: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        sizes = (each.nbytes * width for each, width in zip(self.firsts, self.widths, strict=True))
        return max(sum(sizes), self.rows.nbytes)

    def take(self, rows: Ints) -> Self:
        firsts = [each.take(rows) for each in self.firsts]
        return type(self)(self.reader, self.rows[rows], firsts, self.widths)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        rows = np.concatenate([block.rows for block in blocks])
        firsts = [ArrowBlock.concat(each) for each in zip(*(b.firsts for b in blocks), strict=True)]
        return cls(blocks[0].reader, rows, firsts, blocks[0].widths)

    def check(self) -> Sequence[Fault]:
        return self.firsts[0].check()

    def decode(self) -> Decoded:
        faults, schema = self.check(), self.reader.schema
        good = self.take(np.delete(range(len(self)), [f.row for f in faults])) if faults else self
        arrays = self.reader.plan.build(schema, good.rows, good.firsts)
        return Decoded(batch_of(arrays, schema, len(good)), faults)

    def locate(self, row: int) -> Place:
        return self.reader.locate(int(self.rows[row]))
