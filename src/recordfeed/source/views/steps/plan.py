"""What the plans of `Dataset.steps` share: a row is some steps of one episode."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.core.arrow import batch_of, take
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.decoders.base import Decoder
from recordfeed.source.arrow_block import ArrowBlock
from recordfeed.source.protocol import Source
from recordfeed.source.scans.scan import Scan
from recordfeed.source.views.regroup import Regrouped, Values, covered
from recordfeed.source.views.steps.columns import Group, StepColumns
from recordfeed.source.views.steps.options import StepOptions


class Steps(Regrouped):
    """A subclass says where the steps are stored. A partition is given the whole's `schema`."""

    def __init__(
        self,
        parent: Source,
        columns: StepColumns,
        options: StepOptions,
        schema: pa.Schema | None = None,
    ) -> None:
        super().__init__(parent)
        self._columns, self._step_options, self._schema = columns, options, schema
        self.names = columns.names

    @property
    @abstractmethod
    def _scan(self) -> Scan:
        """What finds `_lengths`."""

    @property
    @abstractmethod
    def _lengths(self) -> Ints:
        """The steps in each episode."""

    @abstractmethod
    def _step_type(self, stored: pa.Field) -> pa.DataType:
        """The type of one step of this column of the parent."""

    @abstractmethod
    def _take_steps(
        self, fields: Sequence[pa.Field], records: Ints, batch: pa.RecordBatch, steps: Ints
    ) -> list[pa.Array]:
        """These steps, counted through all episodes, of the parent's `fields`, in new memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        """What grows with the episodes is left out; the cache has it."""
        return type(self), (self.parent, self._columns, self._step_options, self._schema)

    def scans(self) -> list[Scan]:
        return [*self.parent.scans(), self._scan]

    def over(self, parent: Source) -> Source:
        return type(self)(parent, self._columns, self._step_options, self.schema())

    def schema(self, exact: bool = False) -> pa.Schema:
        if self._schema is None:
            fields = {name: field.with_name(name) for name, field in self._columns.stored.items()}
            for group in self._columns.groups:
                for name in group.names:
                    kind = group.type_of(self._step_type(fields[name]))
                    fields[name] = fields[name].with_type(kind)
                if group.mask:
                    fields[group.mask] = pa.field(group.mask, group.type_of(pa.bool_()))
            names = dict.fromkeys([*self._columns.names, *self._columns.stored])
            self._schema = pa.schema(map(fields.get, names), self._columns.measured.metadata)
        return self._schema

    def inputs(self, field: pa.Field) -> list[pa.Field]:
        return [self._columns.stored[field.name]] if field.name in self._columns.stored else []

    def decoders(self) -> Mapping[str, Decoder]:
        return self._columns.decoders

    def fingerprint(self) -> str:
        counts = self._step_options.count(self._lengths)
        return digest(self.parent.fingerprint(), *self._step_options.settings(), counts)

    def describe(self) -> str:
        return f"{self.parent.describe()}, {self._step_options}"

    @lazy
    def _step_bounds(self) -> Ints:
        return bounds_of(self._lengths)

    @lazy
    def _row_bounds(self) -> Ints:
        return bounds_of(self._step_options.count(self._lengths))

    def _anchors(self, rows: Ints) -> tuple[Ints, Ints]:
        """Each row's episode, and its anchor there."""
        episodes = np.searchsorted(self._row_bounds, rows, "right") - 1
        return episodes, self._step_options.anchors(rows - self._row_bounds[episodes])

    def _between(self, rows: Ints, offsets: Sequence[int]) -> tuple[Ints, Ints]:
        """For each row, where the steps at these offsets start and stop among all steps."""
        episodes, anchors = self._anchors(rows)
        first, last = self._step_bounds[episodes], self._lengths[episodes] - 1
        low, high = (np.clip(anchors + edge(offsets), 0, last) for edge in (min, max))
        return first + low, first + high + 1

    def _groups(self, schema: pa.Schema) -> Iterator[tuple[Group, list[str]]]:
        """The groups that have a part in these columns, each with its own that are not a mask."""
        wanted = set(schema.names)
        for group in self._columns.groups:
            if (names := [name for name in group.names if name in wanted]) or group.mask in wanted:
                yield group, names

    def pick(
        self, schema: pa.Schema, rows: Ints, records: Ints, batch: pa.RecordBatch
    ) -> list[Values]:
        """The steps that the rows have in each group, and then their episodes' other columns."""
        stored, picked = self._columns.stored, []
        for group, names in self._groups(schema):
            kept, firsts = covered(*self._between(rows, group.offsets))
            arrays = self._take_steps([stored[name] for name in names], records, batch, kept)
            kinds = pa.schema([(n, array.type) for n, array in zip(names, arrays, strict=True)])
            picked.append(Values(batch_of(arrays, kinds, len(kept)), firsts, len(group.offsets)))
        per_step = {name for group in self._columns.groups for name in group.names}
        others = pa.schema(f for f in schema if f.name in stored and f.name not in per_step)
        context = batch_of([batch[stored[name].name] for name in others.names], others, len(batch))
        owners = np.searchsorted(records, self.ranges(rows).starts)
        # A copy, since the columns of a decoded batch may keep each other alive.
        return [*picked, Values(take(context, np.arange(len(batch))), owners)]

    def build(self, schema: pa.Schema, rows: Ints, firsts: Sequence[ArrowBlock]) -> list[pa.Array]:
        context = firsts[-1].decode().batch
        columns = dict(zip(context.schema.names, context.columns, strict=True))
        for (group, names), block in zip(self._groups(schema), firsts, strict=False):
            distances, flat = np.array(group.offsets), {}
            if group.mask:  # only then can a row pass an edge, where it repeats the step there
                episodes, anchors = self._anchors(rows)
                wanted = anchors[:, None] + distances
                real = np.clip(wanted, 0, self._lengths[episodes, None] - 1)
                distances = real - real[:, distances.argmin(), None]
                flat[group.mask] = pa.array((real == wanted).ravel())
            flat |= zip(names, block.onward(distances).decode().batch.columns, strict=True)
            for name in flat.keys() & schema.names:
                columns[name] = group.column(flat[name], schema.field(name).type)
        return [columns[name] for name in schema.names]
