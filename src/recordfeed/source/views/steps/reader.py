"""Loading windows: read their episodes a few at a time, and keep only the steps that they hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.core.arrow import is_list, nulls_of, unnest
from recordfeed.core.damage import Place
from recordfeed.core.errors import Error, SchemaError
from recordfeed.core.pool import ordered_map
from recordfeed.source.protocol import Block, Layout, Projection, Reader, Source
from recordfeed.source.stream import good_rows
from recordfeed.source.views.steps.block import (
    EPISODE,
    FIELDS,
    FIRST,
    HIGH,
    LOW,
    PIECE,
    SLOT,
    Form,
    Piece,
    Windows,
)
from recordfeed.source.views.steps.options import StepOptions
from recordfeed.source.views.steps.survey import steps_in
from recordfeed.storage.files import costs_of

# Episodes are in memory twice while their steps are picked, so few are read at once.
_GROUP_BYTES = 8 << 20
# Making a batch costs a call for each piece that it draws on, so small ones are joined.
_PIECE_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class Episodes:
    """The records that windows are cut from.

    Attributes:
        steps: The steps in each.
        layout: A span for each: its windows, and about how large it is.
    """

    source: Source
    steps: Ints
    layout: Layout
    options: StepOptions


class StepsReader(Reader):
    """`fields` and `context` map the names in `schema` to the episodes' columns."""

    def __init__(
        self,
        episodes: Episodes,
        schema: pa.Schema,
        fields: Mapping[str, pa.Field],
        context: Mapping[str, pa.Field],
    ) -> None:
        self._episodes = episodes
        self._fields = fields
        self._context = context
        self._steps = pa.schema([(name, schema.field(name).type.value_type) for name in fields])
        self._form = Form(schema, episodes.options.length, self._locate)
        stored = pa.schema([*fields.values(), *context.values()])
        # A run of windows ends inside an episode, so the next has to read that one again.
        self._reader = episodes.source.reader(Projection(stored), random=True)

    def load(self, records: Ints) -> Windows:
        layout, options = self._episodes.layout, self._episodes.options
        windows = np.zeros((len(records), FIELDS), np.int64)
        windows[:, EPISODE] = episode = np.searchsorted(layout.bounds, records, "right") - 1
        windows[:, FIRST] = options.first_step(records - layout.bounds[episode])
        windows[:, LOW] = np.maximum(windows[:, FIRST], 0)
        ends = np.minimum(windows[:, FIRST] + options.length, self._episodes.steps[episode])
        windows[:, HIGH] = ends - 1

        numbers, firsts = np.unique(episode, return_index=True)
        sizes = layout.nbytes[numbers]
        cuts = firsts[np.unique((np.cumsum(sizes) - sizes) // _GROUP_BYTES, return_index=True)[1]]
        groups = [windows[start:stop] for start, stop in pairwise([*cuts, len(windows)])]
        source = self._episodes.source
        threads = costs_of(source.files).threads(source.options)
        loaded = ordered_map(self._load, groups, threads if len(groups) > 1 else 0, threads + 1)
        pieces = list(_joined(loaded, groups))
        step_bytes = sum(p.steps.nbytes for p in pieces) / max(sum(len(p.steps) for p in pieces), 1)
        return Windows(pieces, windows, self._form, max(step_bytes * options.length, 8))

    def _load(self, windows: Ints) -> list[Piece]:
        """A piece of steps, then one for each lost episode. Points `windows` into those."""
        numbers, owners = np.unique(windows[:, EPISODE], return_inverse=True)
        block = self._reader.load(numbers)
        decoded = block.decode()
        batch, good = decoded.batch, good_rows(decoded)
        steps = self._episodes.steps[numbers[good]]
        errors = dict(decoded.faults) | self._misfits(block, batch, good, steps)

        slots, pieces = np.zeros((2, len(numbers)), np.int64)
        slots[good], pieces[list(errors)] = np.arange(len(good)), np.arange(len(errors)) + 1
        windows[:, SLOT], windows[:, PIECE] = slots[owners], pieces[owners]
        slot, step = _keep_needed(windows, steps)
        arrays = [
            _pick(batch.column(field.name), slot, step, self._steps.field(name).type)
            for name, field in self._fields.items()
        ]
        context = batch.select([field.name for field in self._context.values()])
        # A copy, since the columns of a decoded batch may keep each other alive.
        context = context.rename_columns(list(self._context)).take(np.arange(len(batch)))
        piece = Piece(pa.RecordBatch.from_arrays(arrays, schema=self._steps), context)
        return [piece, *(Piece(piece.steps[:0], context[:0], error) for error in errors.values())]

    def _misfits(
        self, block: Block, batch: pa.RecordBatch, good: Ints, steps: Ints
    ) -> dict[int, Error]:
        names = [field.name for field in self._fields.values()]
        lengths = steps_in(batch, names)[0]
        return {
            int(good[row]): SchemaError(
                f"{block.locate(int(good[row]))} has {steps[row]} steps, but "
                f"{lengths[column, row]} values of {names[column]!r}. "
                "Leave that out with select() before steps()."
            )
            for column, row in np.argwhere((lengths != steps) & (lengths >= 0)).tolist()
        }

    def _locate(self, episode: int) -> Place:
        return self._reader.load(np.array([episode])).locate(0)


def _keep_needed(windows: Ints, steps: Ints) -> tuple[Ints, Ints]:
    """The episode and number of each step that a window holds; the windows then count in those."""
    bounds = bounds_of(steps)
    good = np.flatnonzero(windows[:, PIECE] == 0)
    low, high = (windows[good, edge] + bounds[windows[good, SLOT]] for edge in (LOW, HIGH))
    size = int(bounds[-1]) + 1
    cover = np.cumsum(np.bincount(low, minlength=size) - np.bincount(high + 1, minlength=size))
    needed = np.flatnonzero(cover)
    windows[good, FIRST:] += (np.searchsorted(needed, low) - windows[good, LOW])[:, None]
    slot = np.searchsorted(bounds, needed, "right") - 1
    return slot, needed - bounds[slot]


def _pick(column: pa.Array, slot: Ints, step: Ints, kind: pa.DataType) -> pa.Array:
    """These steps of these rows, in new memory. A row that is null has null steps."""
    values, offsets = unnest(column)
    nulls = nulls_of(column)
    values = values.take(
        pa.array(offsets[slot] + step, mask=None if nulls is None else nulls[slot])
    )
    if values.type == kind:
        return values
    if is_list(kind):
        return values.cast(kind)
    flat, offsets = unnest(values)
    return flat.take(pa.array(offsets[:-1], mask=nulls_of(values)))


def _joined(loaded: Iterator[list[Piece]], groups: list[Ints]) -> Iterator[Piece]:
    """The groups' pieces as one list, small ones joined. Points the groups' windows into it."""
    held: list[Piece] = []
    done = rows = slots = nbytes = 0
    for pieces, windows in zip(loaded, groups, strict=True):
        windows[:, PIECE] += done
        windows[:, SLOT] += slots
        windows[:, FIRST:] += rows
        first, *lost = pieces
        held.append(first)
        rows, slots = rows + len(first.steps), slots + len(first.context)
        nbytes += first.steps.nbytes + first.context.nbytes
        if lost or nbytes >= _PIECE_BYTES or windows is groups[-1]:
            yield (
                first
                if len(held) == 1
                else Piece(
                    pa.concat_batches([piece.steps for piece in held]),
                    pa.concat_batches([piece.context for piece in held]),
                )
            )
            yield from lost
            held, done = [], done + len(pieces)
            rows = slots = nbytes = 0
