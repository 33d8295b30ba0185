"""The plan of `Dataset.steps` where each record is a step, and a column tells episodes apart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordfeed.core.arrays import Bools, Ints, bounds_of
from recordfeed.core.arrow import plain, take, to_numpy
from recordfeed.core.lazy import lazy
from recordfeed.source.block import Decoded
from recordfeed.source.protocol import Layout, Projection, Source, length_of
from recordfeed.source.stream import good_rows
from recordfeed.source.views.base import UnfitRowError
from recordfeed.source.views.lengths import STALE_KEY, Lengths
from recordfeed.source.views.regroup import Ranges, Values
from recordfeed.source.views.steps.plan import Steps
from recordfeed.source.views.subset import sliced

VERSION = 1

# A run of rows also reads the steps that its last row reaches. That is then at most a quarter more.
_REACHES_IN_A_RUN = 4


class FrameSteps(Steps):
    """The spans are the parent's. A row is in that of its first step, so none looks back."""

    @lazy
    def _scan(self) -> _Edges:
        return _Edges(self.parent, self._columns.measured)

    @lazy
    def _lengths(self) -> Ints:
        return self._scan.result()

    def _step_type(self, stored: pa.Field) -> pa.DataType:
        return stored.type

    def stored(self, schema: pa.Schema, whole: bool = False) -> Projection:
        """With the episode column always: if that is lost, so is the knowledge of the edges."""
        fields = [*super().stored(schema).schema, *self._columns.measured]
        return Projection(pa.schema({field.name: field for field in fields}.values()))

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        """Each has the episodes that start in one of the parent's, and can measure them itself."""
        parts = self.parent.partitions(partition_bytes, exact=True)
        edges = self._step_bounds
        cuts = np.unique(edges[np.searchsorted(edges, bounds_of(list(map(length_of, parts))))])
        return [self.over(sliced(self.parent, range(*cut))) for cut in pairwise(cuts.tolist())]

    def layout(self) -> Layout:
        return self._layout

    @lazy
    def _layout(self) -> Layout:
        whole, options = self.parent.layout(), self._step_options
        episodes = np.searchsorted(self._step_bounds, whole.bounds, "right") - 1
        inside = options.count_before(whole.bounds - self._step_bounds[episodes])
        ends = self._row_bounds.take(episodes + 1, mode="clip")
        counts = np.diff(np.minimum(self._row_bounds[episodes] + inside, ends))
        overlap = (len(options.reach()) - 1) * int(whole.nbytes.sum()) // max(whole.total, 1)
        grain = max(whole.grain, _REACHES_IN_A_RUN * overlap)
        return replace(whole, counts=counts, grain=grain, rounded_grain=grain)

    def ranges(self, rows: Ints) -> Ranges:
        whole, reach = self.parent.layout(), self._step_options.reach()
        starts, stops = self._between(rows, (reach[0], reach[-1]))
        spans = np.searchsorted(whole.bounds, starts, "right") - 1
        unshared = stops - np.maximum(starts, np.append(0, stops[:-1]))
        return Ranges(starts, stops, unshared * whole.nbytes[spans] // whole.counts[spans])

    def pick(
        self, schema: pa.Schema, rows: Ints, records: Ints, batch: pa.RecordBatch
    ) -> list[Values]:
        if self.keys:  # a user's function may no longer give what was measured
            self._check_edges(records, batch.select(self._columns.measured.names))
        return super().pick(schema, rows, records, batch)

    def _check_edges(self, records: Ints, batch: pa.RecordBatch) -> None:
        edges, found = self._step_bounds, _find_changes(Decoded(batch, [])).starts
        planned = np.flatnonzero(edges[np.searchsorted(edges, records)] == records)
        follows = np.diff(records, prepend=-2) == 1
        odd = np.setxor1d(found, planned)
        for row in odd[follows[odd]][:1].tolist():
            raise UnfitRowError(
                row,
                f"is not in the episode in which steps() counted it, by {batch.schema.names[0]!r}. "
                + STALE_KEY,
            )

    def _take_steps(
        self, fields: Sequence[pa.Field], records: Ints, batch: pa.RecordBatch, steps: Ints
    ) -> list[pa.Array]:
        chosen = batch.select([field.name for field in fields])
        return list(take(chosen, np.searchsorted(records, steps)).columns)


class _Changes(NamedTuple):
    """A block's rows, those after its first that start an episode, and its first and last value."""

    rows: int
    starts: Ints
    first: object
    last: object


def _find_changes(decoded: Decoded) -> _Changes:
    """No episode is taken to end at a damaged record. Every row across it is lost with it."""
    values, rows = plain(decoded.batch.column(0)), good_rows(decoded)
    count = len(rows) + len(decoded.faults)
    if (missing := pc.index(pc.is_null(values, nan_is_null=True), True).as_py()) >= 0:
        raise UnfitRowError(
            missing,
            f"has no value for {decoded.batch.schema.names[0]!r}, so it is in no episode. Leave "
            "such records out with filter() before steps().",
        )
    if not len(rows):
        return _Changes(count, rows, None, None)
    starts = rows[1:][_differs(values) & (np.diff(rows) == 1)]
    first, last = values[0] if rows[0] == 0 else None, values[-1] if rows[-1] == count - 1 else None
    return _Changes(count, starts, first, last)


class _Edges(Lengths[_Changes, _Changes]):
    """The steps in each episode."""

    def __init__(self, source: Source, schema: pa.Schema) -> None:
        super().__init__(source, "Counting episodes")
        self._schema = schema

    def columns(self) -> pa.Schema:
        return self._schema

    def settings(self) -> object:
        return "episodes", VERSION

    def measure(self, decoded: Decoded) -> _Changes:
        return _find_changes(decoded)

    def fold(self, first: int, blocks: Iterable[_Changes]) -> _Changes:
        starts, total, head, last = [np.zeros(0, np.int64)], 0, None, None
        for block in (block for block in blocks if block.rows):
            if last is not None and block.first is not None and last != block.first:
                starts.append(np.array([total]))
            starts.append(block.starts + total)
            head, total, last = head if total else block.first, total + block.rows, block.last
        return _Changes(total, np.concatenate(starts), head, last)

    def join(self, shares: Sequence[_Changes]) -> Ints:
        whole = self.fold(0, shares)
        return np.asarray(np.diff(whole.starts, prepend=0, append=whole.rows), np.int64)

    def is_sound(self, numbers: Ints) -> bool:
        return bool(numbers.sum() == self.source.layout().total)


def _differs(values: pa.Array) -> Bools:
    """For each value but the first, whether it is unlike the one before."""
    return to_numpy(pc.not_equal(values[1:], values[:-1]))
