"""The kind of view that has its parent's records, with other columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place
from recordfeed.core.errors import SchemaError
from recordfeed.decoders.base import Decoder
from recordfeed.source.protocol import (
    NO_HINTS,
    Block,
    Decoded,
    Fault,
    Hints,
    Layout,
    Projection,
    Reader,
    ReaderOf,
    Source,
)
from recordfeed.source.stream import good_rows
from recordfeed.source.views.base import View

Function: TypeAlias = Callable[[pa.RecordBatch], Sequence[pa.Array]]


@dataclass
class UnfitRowError(Exception):
    """A `Function` cannot take this row of its batch. `problem` completes "record 5 ..."."""

    row: int
    problem: str


class Mapped(View):
    """A subclass gives the columns (`schema`, `inputs`, `decoders`) and their `function`."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent)
        self.thinned = parent.thinned  # the stream is the parent's

    @abstractmethod
    def inputs(self, field: pa.Field) -> Sequence[pa.Field]:
        """The parent's columns that this one is made from."""

    @abstractmethod
    def function(self, schema: pa.Schema) -> Function:
        """What makes these columns from a batch of their inputs, row for row, on any thread."""

    @abstractmethod
    def decoders(self) -> Mapping[str, Decoder]: ...

    @property
    def hints(self) -> Hints:
        return Hints(
            length=self.parent.hints.length,
            nulls=self._nulls,
            candidates=NO_HINTS.candidates,  # statistics are of the stored values
            decoders=self.decoders,
            raw=NO_HINTS.raw,
        )

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        found = self.parent.hints.nulls(self._stored(schema).schema)
        return {f.name: False for f in schema if any(i.name in found for i in self.inputs(f))}

    def layout(self) -> Layout:
        return self.parent.layout()

    def fingerprint(self) -> str:
        return self.parent.fingerprint()

    def stream(self, projection: Projection) -> Iterator[Block]:
        schema = projection.schema
        function = self.function(schema)
        return (_Block(b, schema, function) for b in self.parent.stream(self._stored(schema)))

    def reader(self, projection: Projection, random: bool = False) -> Reader:
        schema = projection.schema
        inner, function = self.parent.reader(self._stored(schema), random), self.function(schema)
        return ReaderOf(lambda records: _Block(inner.load(records), schema, function))

    def _stored(self, schema: pa.Schema) -> Projection:
        inputs = {each.name: each for field in schema for each in self.inputs(field)}
        return Projection(pa.schema(inputs.values()))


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
        return self._apply(self.inner.decode())

    def _apply(self, decoded: Decoded) -> Decoded:
        batch, faults = decoded
        try:
            arrays = self.function(batch)
        except UnfitRowError as unfit:
            # A schema error ends the read, so only the rows before it matter.
            row = int(good_rows(decoded)[unfit.row])
            error = SchemaError(f"{self.locate(row)} {unfit.problem}")
            faults = [fault for fault in faults if fault.row < row]
            faults += [Fault(later, error) for later in range(row, len(self))]
            return self._apply(Decoded(batch.slice(0, unfit.row), faults))
        mapped = pa.RecordBatch.from_arrays(arrays, schema=self.schema) if arrays else batch
        return Decoded(mapped, faults)

    def check(self) -> Sequence[Fault]:
        return self.inner.check()

    def locate(self, row: int) -> Place:
        return self.inner.locate(row)
