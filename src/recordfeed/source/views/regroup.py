"""The kind of view whose records are made from the values in its parent's.

To tell the two apart, the view's own are called *rows* here. Loading reads the parent's records a
few at a time and keeps only the values that the rows need, each once however many rows share it.
The rows themselves are made when a block is decoded.
"""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.core.arrow import batch_of
from recordfeed.core.damage import Place
from recordfeed.core.pool import map_all
from recordfeed.source.arrow_block import ArrowBlock, ArrowPiece
from recordfeed.source.protocol import (
    NO_HINTS,
    Block,
    Decoded,
    Fault,
    Hints,
    Projection,
    Reader,
    Source,
    length_of,
)
from recordfeed.source.stream import good_rows
from recordfeed.source.views.base import Derived, until_unfit
from recordfeed.source.views.subset import sliced
from recordfeed.storage.files import costs_of

# Records are in memory twice while their values are picked, so few are read at once.
_GROUP_BYTES = 8 << 20
# Making a batch costs a call for each piece that it draws on, so small ones are joined.
_PIECE_BYTES = 4 << 20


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

    A row is lost with any record that it is made from.
    """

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

    def reader(self, projection: Projection, random: bool = False) -> Reader:
        return _Reader(self, projection.schema)

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        """A row may reach across the parent's partitions. It goes with its first record."""
        rows = range(self.layout().total)
        lengths = [length_of(part) for part in self.parent.partitions(partition_bytes, exact=True)]
        cuts = [
            bisect_left(rows, bound, key=lambda row: self.ranges(np.array([row])).starts[0])
            for bound in bounds_of(lengths)
        ]
        return [sliced(self, rows[start:stop]) for start, stop in pairwise(cuts) if start < stop]


def covered(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The numbers in these ascending ranges, each once, and where each range starts among them."""
    counts = stops - np.maximum(starts, np.append(0, stops[:-1]))  # not in the range before
    ends = np.cumsum(counts)
    numbers = np.repeat(stops - ends, counts) + np.arange(counts.sum())
    return numbers, ends - (stops - starts)


class _Reader(Reader):
    def __init__(self, plan: Regrouped, schema: pa.Schema) -> None:
        self.plan, self.schema = plan, schema
        # One load may end inside a record, so the next has to read that one again.
        self._records = plan.parent.reader(plan.stored(schema), random=True)

    def load(self, records: Ints) -> _Block:
        starts, _, nbytes = self.plan.ranges(records)
        reach = np.cumsum(np.where(np.diff(starts, prepend=-1), nbytes, 0)) - nbytes
        groups = np.split(records, np.flatnonzero(np.diff(reach // _GROUP_BYTES)) + 1)
        threads = costs_of(self.plan.files).threads(self.plan.options)
        block = _Block.concat(map_all(self._load_group, groups, threads))
        return replace(block, firsts=[each.joined(_PIECE_BYTES) for each in block.firsts])

    def _load_group(self, rows: Ints) -> _Block:
        starts, stops, _ = self.plan.ranges(rows)
        records, places = covered(starts, stops)
        block = self._records.load(records)

        def pick(decoded: Decoded) -> _Block:
            bad = [fault.row for fault in decoded.faults]
            next_fault = np.searchsorted(bad, places)
            is_good = next_fault == np.searchsorted(bad, places + stops - starts)
            good = records[good_rows(decoded)]
            picked = self.plan.pick(self.schema, rows[is_good], good, decoded.batch)
            # The errors follow the values, and a lost row has its error for a first value.
            errors = [ArrowPiece(fault.error, 1, 0) for fault in decoded.faults]
            firsts = []
            for batch, good_firsts, _ in picked:
                at = len(batch) + next_fault
                at[is_good] = good_firsts
                piece = ArrowPiece(batch, len(batch), batch.get_total_buffer_size())
                firsts.append(ArrowBlock(batch.schema, [piece, *errors], at))
            return _Block(self, rows, firsts, [values.width for values in picked])

        return until_unfit(pick, block, block.decode())

    def locate(self, row: int) -> Place:
        return self._records.load(self.plan.ranges(np.array([row])).starts).locate(0)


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
