"""What the views that make new columns share: a mapping and a regrouping."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from recordfeed.core.errors import SchemaError
from recordfeed.decoders.base import Decoder
from recordfeed.source.protocol import Block, Decoded, Fault, Projection
from recordfeed.source.stream import good_rows
from recordfeed.source.views.base import View

T = TypeVar("T")


class Derived(View):
    """A view with a `schema` of its own."""

    @abstractmethod
    def inputs(self, field: pa.Field) -> Sequence[pa.Field]:
        """The parent's columns that this one is made from."""

    @abstractmethod
    def decoders(self) -> Mapping[str, Decoder]: ...

    def stored(self, schema: pa.Schema) -> Projection:
        """What to read from the parent for these columns."""
        inputs = {each.name: each for field in schema for each in self.inputs(field)}
        return Projection(pa.schema(inputs.values()))

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        found = self.parent.hints.nulls(self.stored(schema).schema)
        return {f.name: False for f in schema if any(i.name in found for i in self.inputs(f))}


@dataclass
class UnfitRowError(Exception):
    """A view cannot take this row of its parent's batch. `problem` completes "record 5 ..."."""

    row: int
    problem: str


def until_unfit(function: Callable[[Decoded], T], block: Block, decoded: Decoded) -> T:
    """`function` of a decoded block, in which the rows from the first unfit one on are faults."""
    try:
        return function(decoded)
    except UnfitRowError as unfit:
        # A schema error ends the read, so only the rows before it matter.
        row = int(good_rows(decoded)[unfit.row])
        error = SchemaError(f"{block.locate(row)} {unfit.problem}")
        faults = [fault for fault in decoded.faults if fault.row < row]
        faults += [Fault(later, error) for later in range(row, len(block))]
        return until_unfit(function, block, Decoded(decoded.batch.slice(0, unfit.row), faults))
