"""The plan of `Dataset.steps` where each record is an episode, and has its steps in lists."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import is_list, nulls_of, unnest
from recordfeed.core.lazy import lazy
from recordfeed.source.protocol import Layout
from recordfeed.source.views.base import UnfitRowError, View
from recordfeed.source.views.lengths import STALE_KEY, list_lengths
from recordfeed.source.views.regroup import Ranges
from recordfeed.source.views.steps.episodes import Episodes, StepCounts
from recordfeed.source.views.steps.plan import Steps

_LEAVE_OUT = "Leave that out with select() before steps()."


class EpisodeSteps(Steps):
    """A span is an episode."""

    # No row crosses a record, so each partition can measure its own episodes.
    partitions = View.partitions

    @lazy
    def _scan(self) -> StepCounts:
        return StepCounts(self.parent, self._columns.measured)

    @lazy
    def _episodes(self) -> Episodes:
        return self._scan.episodes()

    @lazy
    def _lengths(self) -> Ints:
        return self._episodes.steps

    def _step_type(self, stored: pa.Field) -> pa.DataType:
        """Inferred steps are typed as features are: scalar or fixed if all are alike."""
        kind = stored.type.value_type
        if self.typed or not pa.types.is_list(kind):
            return kind
        least, most, _ = self._episodes.sizes[stored.name]
        if least != most or not most:
            return kind
        return kind.value_type if most == 1 else pa.list_(kind.value_type, most)

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        """A null step lies inside a list, where the parent does not look."""
        seen = {name for name, sizes in self._episodes.sizes.items() if sizes.nulls}
        found = {f.name: False for f in schema if any(i.name in seen for i in self.inputs(f))}
        return super()._nulls(schema) | found

    def layout(self) -> Layout:
        return self._layout

    @lazy
    def _layout(self) -> Layout:
        steps, records = self._lengths, self.parent.layout()
        span_steps = np.diff(self._step_bounds[records.bounds])
        step_bytes = np.repeat(records.nbytes / np.maximum(span_steps, 1), records.counts)
        nbytes = np.ceil(steps * step_bytes).astype(np.int64)
        # Weighted by size, since that is what reading a row chosen at random costs. Python's
        # integers are exact, where the rounding of floats depends on the machine.
        total = max(int(nbytes.sum()), 1)
        grain = int(nbytes.astype(object) @ nbytes.astype(object)) // total
        rounded = int(nbytes.astype(float) @ nbytes / total)
        seekable = np.ones(len(steps), bool)
        return Layout(self._step_options.count(steps), nbytes, seekable, grain, rounded)

    def ranges(self, rows: Ints) -> Ranges:
        episodes, _ = self._anchors(rows)
        return Ranges(episodes, episodes + 1, self._layout.nbytes[episodes])

    def _take_steps(
        self, fields: Sequence[pa.Field], records: Ints, batch: pa.RecordBatch, steps: Ints
    ) -> list[pa.Array]:
        remedy = _LEAVE_OUT + (f" {STALE_KEY}" if self.keys else "")
        _check_lengths(batch, [field.name for field in fields], self._lengths[records], remedy)
        firsts = self._step_bounds[records]
        lists = np.searchsorted(firsts, steps, "right") - 1
        inside = steps - firsts[lists]
        return [_steps_of(batch[f.name], lists, inside, self._kinds[f.name]) for f in fields]

    @lazy
    def _kinds(self) -> dict[str, pa.DataType]:
        """The type of a step of each stored column, by the schema, which a partition is given."""
        schema, stored = self.schema(), self._columns.stored
        kinds = ((g, n, schema.field(n).type) for g in self._columns.groups for n in g.names)
        return {stored[n].name: kind.value_type if g.has_axis else kind for g, n, kind in kinds}


def _check_lengths(batch: pa.RecordBatch, names: Sequence[str], steps: Ints, remedy: str) -> None:
    lengths = list_lengths(batch, names)
    for row, column in np.argwhere((lengths != steps[:, None]) & (lengths >= 0)).tolist():
        raise UnfitRowError(
            row,
            f"has {steps[row]} steps, but {lengths[row, column]} values of {names[column]!r}. "
            + remedy,
        )


def _steps_of(column: pa.Array, lists: Ints, steps: Ints, kind: pa.DataType) -> pa.Array:
    """These steps of these lists, in new memory. A list that is null has null steps."""
    values, offsets = unnest(column)
    nulls = nulls_of(column)
    values = values.take(
        pa.array(offsets[lists] + steps, mask=None if nulls is None else nulls[lists])
    )
    if values.type == kind:
        return values
    if is_list(kind):
        return values.cast(kind)
    flat, offsets = unnest(values)
    return flat.take(pa.array(offsets[:-1], mask=nulls_of(values)))
