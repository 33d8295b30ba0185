"""The kind of view that has its parent's records, with other columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import batch_of
from recordfeed.core.damage import Place
from recordfeed.source.block import Block, Decoded, Fault, Reader, ReaderOf
from recordfeed.source.budget import ALONE, Budget
from recordfeed.source.protocol import NO_HINTS, Hints, Layout, Projection, Source
from recordfeed.source.views.base import Derived, until_unfit

Function: TypeAlias = Callable[[pa.RecordBatch], Sequence[pa.Array]]


class Mapped(Derived):
    """A subclass gives the columns (`schema`, `inputs`, `decoders`) and their `function`."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent)
        self.thinned = parent.thinned  # the stream is the parent's

    @abstractmethod
    def function(self, schema: pa.Schema) -> Function:
        """What makes these columns from a batch of their inputs, row for row, on any thread.

        It raises `UnfitRowError` for a row that it cannot take.
        """

    @property
    def hints(self) -> Hints:
        return Hints(
            length=self.parent.hints.length,
            nulls=self._nulls,
            candidates=NO_HINTS.candidates,  # statistics are of the stored values
            decoders=self.decoders,
            damaged=self.parent.hints.damaged,
            raw=NO_HINTS.raw,
        )

    def layout(self) -> Layout:
        return self.parent.layout()

    def lead_bytes(self, records: Ints) -> int:
        return self.parent.lead_bytes(records)

    def fingerprint(self) -> str:
        return self.parent.fingerprint()

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        return self._of_parts(self.parent.partitions(partition_bytes, exact))

    def tasks(self, task_bytes: int, exact: bool) -> list[Source]:
        return self._of_parts(self.parent.tasks(task_bytes, exact))

    def _of_parts(self, parts: Sequence[Source]) -> list[Source]:
        return [self.over(part) for part in parts]

    def stream(self, projection: Projection) -> Iterator[Block]:
        schema = projection.schema
        function = self.function(schema)
        blocks = self.parent.stream(self.stored(schema, projection.whole))
        return (_Block(block, schema, function) for block in blocks)

    def reader(
        self, projection: Projection, random: bool = False, budget: Budget = ALONE
    ) -> Reader:
        schema, function = projection.schema, self.function(projection.schema)
        inner = self.parent.reader(self.stored(schema, projection.whole), random, budget)
        return ReaderOf(lambda records: _Block(inner.load(records), schema, function))


@dataclass(frozen=True, eq=False)
class _Block(Block):
    inner: Block
    schema: pa.Schema
    function: Function

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    def take(self, rows: Ints) -> Self:
        return self._around(self.inner.take(rows))

    def slice(self, start: int, stop: int) -> Self:
        return self._around(self.inner.slice(start, stop))

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        return blocks[0]._around(blocks[0].inner.concat([block.inner for block in blocks]))

    def _around(self, inner: Block) -> Self:
        return type(self)(inner, self.schema, self.function)

    def decode(self) -> Decoded:
        def apply(decoded: Decoded) -> Decoded:
            batch, faults = decoded
            return Decoded(batch_of(self.function(batch), self.schema, len(batch)), faults)

        return until_unfit(apply, self, self.inner.decode())

    def check(self) -> Sequence[Fault]:
        return self.inner.check()

    def locate(self, row: int) -> Place:
        return self.inner.locate(row)
