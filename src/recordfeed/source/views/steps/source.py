"""Windows of steps as a `Source`: each of its records is `length` steps of one episode."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import bounds_of
from recordfeed.core.arrow import is_list
from recordfeed.core.errors import SchemaError
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.decoders.base import Decoder
from recordfeed.source.metadata import AS_STORED, declared
from recordfeed.source.protocol import NO_HINTS, Hints, Layout, Projection, Reader, Source
from recordfeed.source.views.base import View
from recordfeed.source.views.steps.options import MASK, StepOptions
from recordfeed.source.views.steps.reader import Episodes, StepsReader
from recordfeed.source.views.steps.survey import Survey, survey

_PREFIX = "steps/"


class Steps(View):
    """The windows of the step fields among `columns`; any others of those repeat beside each.

    The step fields are those under `steps/`, which lose that prefix; or else the feature lists;
    or else all lists of varying length.

    Attributes:
        columns: The names to hand out. The schema may have more, which decoders need.
    """

    def __init__(
        self,
        parent: Source,
        columns: Sequence[str] | None,
        decoders: Mapping[str, Decoder],
        options: StepOptions,
    ) -> None:
        super().__init__(parent)
        self._step_options = options
        stored = parent.schema(exact=True)
        fields = _step_fields(stored, columns, parent.nested)
        chosen = list(columns or fields)
        needed = [need for name in chosen if name in decoders for need in decoders[name].needs]
        is_rlds = parent.nested and fields[0].startswith(_PREFIX)
        names = {n: n.removeprefix(_PREFIX) if is_rlds else n for n in (*chosen, *needed)}
        self._fields = {new: stored.field(old) for old, new in names.items() if old in fields}
        self._context = {new: stored.field(old) for old, new in names.items() if old not in fields}
        self._decoders = {names[n]: _renamed(decoders[n], names) for n in chosen if n in decoders}
        self._metadata = stored.metadata
        self.columns = (*(names[name] for name in chosen), *([MASK] if options.pad else []))
        for name in {name for name in self.columns if self.columns.count(name) > 1}:
            raise SchemaError(f"Windows would have two columns {name!r}. select() only one.")
        # One field tells the length of an RLDS episode, so every selection shares that survey.
        measured = [min(map(stored.field, fields), key=_cost)] if is_rlds else self._fields.values()
        self._measured = pa.schema(measured)
        self._schema: pa.Schema | None = None

    def __getstate__(self) -> dict[str, Any]:
        """What grows with the episodes is left out; the cache has it."""
        return {k: v for k, v in vars(self).items() if k not in ("_survey", "_episodes")}

    @lazy
    def _survey(self) -> Survey:
        return survey(self.parent, self._measured)

    @lazy
    def _episodes(self) -> Episodes:
        steps, records = self._survey.steps, self.parent.layout()
        span_steps = np.diff(bounds_of(steps)[records.bounds])
        step_bytes = np.repeat(records.nbytes / np.maximum(span_steps, 1), records.counts)
        nbytes = np.ceil(steps * step_bytes).astype(np.int64)
        # Weighted by size, since that is what reading a window chosen at random costs.
        grain = int(nbytes.astype(float) @ nbytes / max(nbytes.sum(), 1))
        layout = Layout(self._step_options.count(steps), nbytes, np.ones(len(steps), bool), grain)
        return Episodes(self.parent, steps, layout, self._step_options)

    def schema(self, exact: bool = False) -> pa.Schema:
        if self._schema is None:
            length = self._step_options.length
            fields = {
                name: field.with_name(name).with_type(pa.list_(self._step_type(field), length))
                for name, field in self._fields.items()
            }
            fields = {MASK: pa.field(MASK, pa.list_(pa.bool_(), length))} | fields | self._context
            names = dict.fromkeys([*self.columns, *self._fields, *self._context])
            self._schema = pa.schema([fields[name] for name in names], self._metadata)
        return self._schema

    def _step_type(self, field: pa.Field) -> pa.DataType:
        """A feature list's steps are typed as features are: scalar or fixed if all are alike."""
        kind = field.type.value_type
        if self.format != "tfrecord" or not pa.types.is_list(kind):
            return kind
        least, most = self._survey.widths[self._measured.names.index(field.name)].tolist()
        if least != most or not most:
            return kind
        return kind.value_type if most == 1 else pa.list_(kind.value_type, most)

    def layout(self) -> Layout:
        return self._episodes.layout

    def reader(self, projection: Projection, random: bool = False) -> Reader:
        names = projection.schema.names
        fields = {name: self._fields[name] for name in names if name in self._fields}
        context = {name: self._context[name] for name in names if name in self._context}
        return StepsReader(self._episodes, projection.schema, fields, context)

    def fingerprint(self) -> str:
        options = self._step_options
        counts = self.layout().counts
        return digest(
            self.parent.fingerprint(), options.length, options.stride, options.pad, counts
        )

    def describe(self) -> str:
        options = self._step_options
        windows = f"windows of {options.length} steps, stride {options.stride}, pad {options.pad}"
        return f"{self.parent.describe()}, {windows}"

    @property
    def hints(self) -> Hints:
        return Hints(
            length=NO_HINTS.length,
            nulls=self._nulls,
            candidates=NO_HINTS.candidates,
            decoders=lambda: self._decoders,
            raw=NO_HINTS.raw,
        )

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        stored = {n: f for n, f in (self._fields | self._context).items() if n in schema.names}
        found = self.parent.hints.nulls(pa.schema(stored.values()))
        return {name: False for name, field in stored.items() if field.name in found}

    def over(self, parent: Source) -> Source:
        self.schema()  # they share it
        View.__init__(view := copy.copy(self), parent)
        return view


def _step_fields(schema: pa.Schema, columns: Sequence[str] | None, nested: bool) -> list[str]:
    lists = [field for field in schema if is_list(field.type)]
    chosen = [field for field in lists if columns is None or field.name in columns]
    for candidates in (
        [field for field in lists if nested and field.name.startswith(_PREFIX)],
        [field for field in lists if not nested and pa.types.is_list(field.type.value_type)],
        [field for field in chosen if not pa.types.is_fixed_size_list(field.type)],
    ):
        if any(field in chosen for field in candidates):
            return [field.name for field in candidates]
    raise SchemaError(
        'steps() needs columns with a value for each step: those under "steps" in RLDS, feature '
        f"lists, or lists of varying length. Here are only: {', '.join(columns or schema.names)}."
    )


def _cost(field: pa.Field) -> tuple[bool, bool, str]:
    """Declared fields first, as only those surely have one value a step; then small ones."""
    return (
        declared(field) in (None, AS_STORED),
        not pa.types.is_primitive(field.type.value_type),
        field.name,
    )


def _renamed(decoder: Decoder, names: Mapping[str, str]) -> Decoder:
    if all(names[need] == need for need in decoder.needs):
        return decoder
    decoder = copy.copy(decoder)
    decoder.needs = tuple(names[need] for need in decoder.needs)
    return decoder
