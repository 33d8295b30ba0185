"""The plan of `Dataset.steps`: each record is an episode, and each row some steps of one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.core.arrow import batch_of, is_list, nulls_of, take, unnest
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.core.options import check_choice, check_count
from recordfeed.decoders.base import Decoder
from recordfeed.source.arrow_block import ArrowBlock
from recordfeed.source.protocol import Layout, Source
from recordfeed.source.views.base import UnfitRowError, View
from recordfeed.source.views.lengths import list_lengths
from recordfeed.source.views.regroup import Ranges, Regrouped, Values, covered
from recordfeed.source.views.steps.columns import MASK, StepColumns
from recordfeed.source.views.steps.episodes import Episodes, measure_episodes


@dataclass(frozen=True)
class StepOptions:
    """Which rows an episode gives. See `Dataset.steps` for the meaning of each field."""

    length: int = 1
    stride: int = 1
    pad: bool | str = False

    def __post_init__(self) -> None:
        check_count("length", self.length)
        check_count("stride", self.stride)
        check_choice("pad", self.pad, (False, True, "start", "end"))

    def count(self, steps: Ints) -> Ints:
        """How many rows episodes of these lengths give."""
        padding = self._padding("start") + self._padding("end")
        return np.maximum((steps + padding - self.length) // self.stride + 1, 0) * (steps > 0)

    def first_step(self, rows: Ints) -> Ints:
        """Where these rows of an episode start; below 0 in the padding."""
        return rows * self.stride - self._padding("start")

    def _padding(self, edge: str) -> int:
        return self.length - 1 if self.pad in (True, edge) else 0


class EpisodeSteps(Regrouped):
    """A span is an episode. A partition is given the `schema` of the whole."""

    def __init__(
        self,
        parent: Source,
        columns: StepColumns,
        options: StepOptions,
        schema: pa.Schema | None = None,
    ) -> None:
        super().__init__(parent)
        self._columns, self._step_options, self._schema = columns, options, schema

    def __reduce__(self) -> tuple[Any, ...]:
        """What grows with the episodes is left out; the cache has it."""
        return EpisodeSteps, (self.parent, self._columns, self._step_options, self._schema)

    def over(self, parent: Source) -> Source:
        return EpisodeSteps(parent, self._columns, self._step_options, self.schema())

    # No row crosses a record, so each partition can measure its own episodes.
    partitions = View.partitions

    @lazy
    def _episodes(self) -> Episodes:
        return measure_episodes(self.parent, self._columns.measured)

    def schema(self, exact: bool = False) -> pa.Schema:
        if self._schema is None:
            names = dict.fromkeys([*self._columns.names, *self._columns.stored])
            self._schema = pa.schema(map(self._field, names), self._columns.measured.metadata)
        return self._schema

    def _field(self, name: str) -> pa.Field:
        stored, length = self._columns.stored.get(name), self._step_options.length
        if stored is None:
            return pa.field(MASK, pa.list_(pa.bool_(), length))
        if name not in self._columns.per_step:
            return stored
        return stored.with_name(name).with_type(pa.list_(self._step_type(stored), length))

    def _step_type(self, stored: pa.Field) -> pa.DataType:
        """Inferred steps are typed as features are: scalar or fixed if all are alike."""
        kind = stored.type.value_type
        if self.typed or not pa.types.is_list(kind):
            return kind
        least, most, _ = self._episodes.sizes[stored.name]
        if least != most or not most:
            return kind
        return kind.value_type if most == 1 else pa.list_(kind.value_type, most)

    def inputs(self, field: pa.Field) -> list[pa.Field]:
        return [self._columns.stored[field.name]] if field.name in self._columns.stored else []

    def decoders(self) -> Mapping[str, Decoder]:
        return self._columns.decoders

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        """A null step lies inside a list, where the parent does not look."""
        seen = {name for name, sizes in self._episodes.sizes.items() if sizes.nulls}
        found = {f.name: False for f in schema if any(i.name in seen for i in self.inputs(f))}
        return super()._nulls(schema) | found

    def layout(self) -> Layout:
        return self._layout

    @lazy
    def _layout(self) -> Layout:
        steps, records = self._episodes.steps, self.parent.layout()
        span_steps = np.diff(bounds_of(steps)[records.bounds])
        step_bytes = np.repeat(records.nbytes / np.maximum(span_steps, 1), records.counts)
        nbytes = np.ceil(steps * step_bytes).astype(np.int64)
        # Weighted by size, since that is what reading a row chosen at random costs. Python's
        # integers are exact, where the rounding of floats depends on the machine.
        total = max(int(nbytes.sum()), 1)
        grain = int(nbytes.astype(object) @ nbytes.astype(object)) // total
        rounded = int(nbytes.astype(float) @ nbytes / total)
        seekable = np.ones(len(steps), bool)
        return Layout(self._step_options.count(steps), nbytes, seekable, grain, rounded)

    def fingerprint(self) -> str:
        options, counts = self._step_options, self._layout.counts
        settings = options.length, options.stride, options.pad
        return digest(self.parent.fingerprint(), *settings, counts)

    def describe(self) -> str:
        options = self._step_options
        rows = f"windows of {options.length} steps, stride {options.stride}, pad {options.pad}"
        return f"{self.parent.describe()}, {rows}"

    def _starts(self, rows: Ints) -> tuple[Ints, Ints]:
        """Each row's episode, and its first step there, which is below 0 in the padding."""
        episodes = np.searchsorted(self._layout.bounds, rows, "right") - 1
        return episodes, self._step_options.first_step(rows - self._layout.bounds[episodes])

    def ranges(self, rows: Ints) -> Ranges:
        episodes, _ = self._starts(rows)
        return Ranges(episodes, episodes + 1, self._layout.nbytes[episodes])

    def pick(
        self, schema: pa.Schema, rows: Ints, records: Ints, batch: pa.RecordBatch
    ) -> list[Values]:
        """The steps that the rows hold, and then the other columns of their episodes."""
        stored, length = self._columns.stored, self._step_options.length
        per_step = [field for field in schema if field.name in self._columns.per_step]
        others = [n for n in schema.names if n in stored and n not in self._columns.per_step]
        lengths = self._episodes.steps[records]
        _check_lengths(batch, [stored[field.name].name for field in per_step], lengths)

        # Number the batch's steps end to end, and keep those that some row covers.
        episodes, starts = self._starts(rows)
        owners, bounds = np.searchsorted(records, episodes), bounds_of(lengths)
        low, high = np.maximum(starts, 0), np.minimum(starts + length, lengths[owners])
        kept, firsts = covered(bounds[owners] + low, bounds[owners] + high)
        lists = np.searchsorted(bounds, kept, "right") - 1
        arrays = [
            _steps_of(batch[stored[field.name].name], lists, kept - bounds[lists], field.type)
            for field in per_step
        ]
        kinds = pa.schema([(field.name, field.type.value_type) for field in per_step])
        # A copy, since the columns of a decoded batch may keep each other alive.
        context = take(batch.select([stored[name].name for name in others]), np.arange(len(batch)))
        return [
            Values(batch_of(arrays, kinds, len(kept)), firsts, length),
            Values(context, owners),
        ]

    def build(self, schema: pa.Schema, rows: Ints, firsts: Sequence[ArrowBlock]) -> list[pa.Array]:
        distances = np.arange(self._step_options.length)
        if self._step_options.pad:  # it repeats the step at the edge
            episodes, starts = self._starts(rows)
            wanted = starts[:, None] + distances
            real = np.clip(wanted, 0, self._episodes.steps[episodes, None] - 1)
            distances = real - real[:, :1]
        steps, context = firsts[0].onward(distances).decode().batch, firsts[1].decode().batch

        def column(field: pa.Field) -> pa.Array:
            if field.name in self._columns.per_step:
                return pa.FixedSizeListArray.from_arrays(steps[field.name], type=field.type)
            if field.name in self._columns.stored:
                return context[self._columns.stored[field.name].name]
            return pa.FixedSizeListArray.from_arrays((real == wanted).ravel(), type=field.type)

        return list(map(column, schema))


def _check_lengths(batch: pa.RecordBatch, names: Sequence[str], steps: Ints) -> None:
    lengths = list_lengths(batch, names)
    for row, column in np.argwhere((lengths != steps[:, None]) & (lengths >= 0)).tolist():
        raise UnfitRowError(
            row,
            f"has {steps[row]} steps, but {lengths[row, column]} values of {names[column]!r}. "
            "Leave that out with select() before steps().",
        )


def _steps_of(column: pa.Array, lists: Ints, steps: Ints, row_type: pa.DataType) -> pa.Array:
    """These steps of these lists, in new memory. A list that is null has null steps."""
    values, offsets = unnest(column)
    nulls, kind = nulls_of(column), row_type.value_type
    values = values.take(
        pa.array(offsets[lists] + steps, mask=None if nulls is None else nulls[lists])
    )
    if values.type == kind:
        return values
    if is_list(kind):
        return values.cast(kind)
    flat, offsets = unnest(values)
    return flat.take(pa.array(offsets[:-1], mask=nulls_of(values)))
