"""What all views share, and what those that make new columns do."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from recordfeed.core.damage import Place
from recordfeed.core.errors import Error, SchemaError
from recordfeed.core.pool import Map
from recordfeed.decoders.base import Decoder
from recordfeed.source.block import Decoded, Fault
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.scans.scan import Scan
from recordfeed.source.stream import good_rows

T = TypeVar("T")


class View(Source):
    """A source over another. Its `hints` name every field of `Hints`, so that none is forgotten."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.format, self.stored_as, self.files = parent.format, parent.stored_as, parent.files
        self.options, self.damage = parent.options, parent.damage
        self.columnar, self.nested, self.typed = parent.columnar, parent.nested, parent.typed
        self.keys = parent.keys
        self.found_nulls: dict[str, bool] = {}  # for each column that has been scanned for one

    @abstractmethod
    def over(self, parent: Source) -> Source:
        """The same view, with the same schema, of a twin or a partition of the parent."""

    def with_options(self, **changes: Any) -> Source:
        return self.over(self.parent.with_options(**changes))

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        return [self.over(part) for part in self.parent.partitions(partition_bytes, exact)]

    def schema(self, exact: bool = False) -> pa.Schema:
        return self.parent.schema(exact)

    def prepare(self, run: Map | None = None) -> None:
        self.parent.prepare(run)

    def scans(self) -> list[Scan]:
        return self.parent.scans()

    def implied_decoders(self) -> Mapping[str, Decoder]:
        return self.parent.implied_decoders()

    def cursor_bytes(self, schema: pa.Schema | None) -> int:
        return self.parent.cursor_bytes(schema)

    def slack_bytes(self) -> int:
        return self.parent.slack_bytes()

    def compression_ratio(self) -> float | None:
        return self.parent.compression_ratio()

    def describe(self) -> str:
        return self.parent.describe()


class Derived(View):
    """A view with a `schema` of its own: a mapping or a regrouping."""

    @abstractmethod
    def inputs(self, field: pa.Field) -> Sequence[pa.Field]:
        """The parent's columns that this one is made from."""

    @abstractmethod
    def decoders(self) -> Mapping[str, Decoder]: ...

    def stored(self, schema: pa.Schema, whole: bool = False) -> Projection:
        """What to read from the parent for these columns, which may be the `whole` view."""
        inputs = {each.name: each for field in schema for each in self.inputs(field)}
        return Projection(pa.schema(inputs.values()))

    def cursor_bytes(self, schema: pa.Schema | None) -> int:
        return self.parent.cursor_bytes(None if schema is None else self.stored(schema).schema)

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        found = self.parent.hints.nulls(self.stored(schema).schema)
        return {f.name: False for f in schema if any(i.name in found for i in self.inputs(f))}


@dataclass
class UnfitRowError(Exception):
    """A view cannot take this row of its parent's batch. `problem` completes "record 5 ..."."""

    row: int
    problem: str
    kind: type[Error] = SchemaError


def first_unfit(
    function: Callable[[pa.RecordBatch], object], batch: pa.RecordBatch
) -> UnfitRowError | None:
    """For a function that refuses a batch but cannot say which row: the first that makes it."""
    failures: dict[int, UnfitRowError] = {}

    def fails(row: int) -> bool:
        try:
            function(batch.slice(0, row + 1))
        except UnfitRowError as failure:
            failure.row, failures[row] = row, failure
        return row in failures

    return failures.get(bisect_left(range(len(batch)), True, key=fails))


class Located(Protocol):
    """As much of a `Block` as a message needs."""

    def __len__(self) -> int: ...

    def locate(self, row: int) -> Place: ...


def until_unfit(function: Callable[[Decoded], T], block: Located, decoded: Decoded) -> T:
    """`function` of a decoded block, in which the rows from the first unfit one on are faults."""
    try:
        return function(decoded)
    except UnfitRowError as unfit:
        # A schema error ends the read, so only the rows before it matter.
        row = int(good_rows(decoded)[unfit.row])
        error = unfit.kind(f"{block.locate(row)} {unfit.problem}")
        error.__cause__ = unfit.__cause__
        faults = [fault for fault in decoded.faults if fault.row < row]
        faults += [Fault(later, error) for later in range(row, len(block))]
        return until_unfit(function, block, Decoded(decoded.batch.slice(0, unfit.row), faults))
