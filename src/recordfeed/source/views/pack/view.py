"""`Dataset.pack` as a regrouping: each record is a document, and each row some of their tokens.

A loaded row is one binary value, a *stored row* of `native/packing.h`. It has a bit for each token
where the finished row has eight bytes of segment id and position, so a window holds far more.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Bools, Bytes, Ints
from recordfeed.core.arrow import to_numpy, unnest
from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.decoders.base import Decoder
from recordfeed.source.arrow_block import ArrowBlock
from recordfeed.source.block import Decoded, Fault
from recordfeed.source.protocol import Layout, Source
from recordfeed.source.scans.scan import Scan
from recordfeed.source.stream import good_rows, projection_of
from recordfeed.source.views.base import UnfitRowError
from recordfeed.source.views.lengths import STALE_KEY
from recordfeed.source.views.pack.options import POSITIONS, SEGMENT_IDS, Marks, PackOptions
from recordfeed.source.views.pack.plan import (
    LOST,
    VERSION,
    Plan,
    Tokens,
    checksums,
    document_lengths,
)
from recordfeed.source.views.regroup import Ranges, Regrouped, Values, covered

# About what a token takes in a record. Counting its decoded copy too makes the groups that are read
# at once so small that Python's cost for each slows the feed by a fifth.
_TOKEN_BYTES = 3


class Packed(Regrouped):
    """A partition is given its part of the `plan`, so that it scans nothing."""

    piece_bytes = 512 << 10  # one call draws on all pieces

    def __init__(self, parent: Source, options: PackOptions, plan: Plan | None = None) -> None:
        super().__init__(parent)
        self._pack = options
        self._scan = Tokens(parent, options) if plan is None else None
        if plan is not None:
            self._plan = plan

    def over(self, parent: Source) -> Source:
        return Packed(parent, self._pack, vars(self).get("_plan"))

    def part(self, rows: range) -> Source:
        return Packed(self.parent, self._pack, self._plan.part(rows))

    def schema(self, exact: bool = False) -> pa.Schema:
        stored = projection_of(self.parent, self._pack.columns, exact).schema
        for field in stored:
            self._pack.marks(field)
        kinds = {field.name: field.type.value_type for field in stored}
        kinds |= {SEGMENT_IDS: pa.int32(), POSITIONS: pa.int32()}
        return pa.schema({name: pa.list_(kind, self._pack.length) for name, kind in kinds.items()})

    @lazy
    def _stored(self) -> pa.Schema:
        return projection_of(self.parent, self._pack.columns, exact=True).schema

    @lazy
    def _marks(self) -> list[Marks]:
        return list(map(self._pack.marks, self._stored))

    @lazy
    def _widths(self) -> list[int]:
        """The bytes of a token in each column."""
        return [len(marks.pad) for marks in self._marks]

    @lazy
    def _plan(self) -> Plan:
        assert self._scan
        return self._scan.plan()

    def scans(self) -> list[Scan]:
        return [*self.parent.scans(), *filter(None, [self._scan])]

    def inputs(self, field: pa.Field) -> list[pa.Field]:
        """All of them, since damage to any one decides which documents the plan has."""
        return list(self._stored)

    def decoders(self) -> Mapping[str, Decoder]:
        return {}

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        return {}

    def layout(self) -> Layout:
        return self._layout

    @lazy
    def _layout(self) -> Layout:
        return self._plan.layout(self.parent.layout(), sum(self._widths))

    def fingerprint(self) -> str:
        plan = self._plan
        numbers = plan.documents, plan.slots, plan.checksums, plan.first_row, plan.rows
        marks = [token for marks in self._marks for token in marks]
        return digest(self.parent.fingerprint(), VERSION, *self._pack.rules, *marks, *numbers)

    def describe(self) -> str:
        names = ", ".join(map(repr, self._pack.columns))
        return f"{self.parent.describe()}, {names} packed in rows of {self._pack.length}"

    def ranges(self, rows: Ints) -> Ranges:
        plan = self._plan
        starts, stops = plan.stretches(rows)
        slots = np.maximum(plan.slots[starts + 1] - plan.slots[starts], plan.length)
        return Ranges(plan.documents[starts], plan.documents[stops], slots * _TOKEN_BYTES)

    def losses(self, records: Ints, decoded: Decoded) -> Sequence[Fault]:
        """A stretch that lacks just the documents that it lacked at the scan is whole."""
        plan, faults = self._plan, decoded.faults
        if not self.damage.skip or not all(isinstance(f.error, CorruptRecordError) for f in faults):
            return faults
        owners = plan.documents.searchsorted(records, "right") - 1
        stretches, good = np.unique(owners), records[good_rows(decoded)]
        *_, is_planned = self._lengths(stretches, good, decoded.batch)
        whole = set(stretches[is_planned].tolist())
        return [fault for fault in faults if owners[fault.row] not in whole]

    def _lengths(
        self, stretches: Ints, records: Ints, batch: pa.RecordBatch
    ) -> tuple[Ints, Ints, Ints, Bools]:
        """For each document of these stretches, its row in `batch`, if any, and its length.

        Then the stretches' bounds among those, and whether each is as the plan has it.
        """
        plan = self._plan
        documents, firsts = covered(plan.documents[stretches], plan.documents[stretches + 1])
        rows, bounds = records.searchsorted(documents), np.append(firsts, len(documents))
        is_read = np.append(records, -1)[rows] == documents
        lengths = np.where(is_read, np.append(document_lengths(batch), LOST)[rows], LOST)
        return rows, lengths, bounds, checksums(lengths, bounds) == plan.checksums[stretches]

    def pick(
        self, schema: pa.Schema, rows: Ints, records: Ints, batch: pa.RecordBatch
    ) -> list[Values]:
        plan, data = self._plan, np.zeros(0, np.uint8)
        if len(rows):
            stretches, _ = covered(*plan.stretches(rows))
            places, lengths, bounds, is_planned = self._lengths(stretches, records, batch)
            for start in bounds[:-1][~is_planned][:1]:
                raise UnfitRowError(
                    min(int(places[start]), len(batch) - 1),
                    "starts some documents whose lengths are not those that pack() counted. "
                    + STALE_KEY,
                )
            tokens = [
                (to_numpy(values), offsets[places], *marks)
                for (values, offsets), marks in zip(
                    map(unnest, batch.columns), self._marks, strict=True
                )
            ]
            slots, numbers = plan.slots[stretches], rows + plan.first_row
            data = _native.pack_rows(lengths, bounds, slots, numbers, self._pack.rules, tokens)
        words = -(-plan.length // 64)
        kind = pa.binary(plan.length * sum(self._widths) + 8 * words)
        stored = pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(data)])
        return [Values(pa.RecordBatch.from_arrays([stored], ["row"]), np.arange(len(rows)))]

    def build(self, schema: pa.Schema, rows: Ints, firsts: Sequence[ArrowBlock]) -> list[pa.Array]:
        batches, owners, places = firsts[0].sources()
        stored = [batch.column(0) for batch in batches]
        buffers = [array.buffers()[1] for array in stored]
        places = places + np.array([array.offset for array in stored], np.int64)[owners]
        made = _native.unpack_rows(buffers, owners, places, self._widths, self._plan.length)
        columns = dict(zip([*self._pack.columns, SEGMENT_IDS, POSITIONS], made, strict=True))
        return [_lists(columns[field.name], field.type, len(rows)) for field in schema]


def _lists(data: Bytes, kind: pa.DataType, rows: int) -> pa.Array:
    if pa.types.is_boolean(kind.value_type):
        data = np.packbits(data, bitorder="little")
    values = pa.Array.from_buffers(
        kind.value_type, rows * kind.list_size, [None, pa.py_buffer(data)]
    )
    return pa.Array.from_buffers(kind, rows, [None], children=[values])
