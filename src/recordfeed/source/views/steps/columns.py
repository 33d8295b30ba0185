"""Which columns have a value for each step, and what they are called in the view."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from recordfeed.core.arrow import is_list
from recordfeed.core.errors import SchemaError
from recordfeed.core.types import conflict_of
from recordfeed.decoders.base import Decoder
from recordfeed.source.metadata import AS_STORED, declared
from recordfeed.source.protocol import Source
from recordfeed.source.stream import projection_of, unknown_column
from recordfeed.source.views.steps.options import StepOptions

_MASK = "_mask"
_PREFIX = "steps/"


class Group(NamedTuple):
    """Columns that have the same steps: those at `offsets` from a row's anchor.

    Attributes:
        mask: The column that marks the real steps, if a row may reach past an edge.
        has_axis: False for the anchor alone, which is not put in a list.
    """

    names: Sequence[str]
    offsets: Sequence[int]
    mask: str | None = None
    has_axis: bool = True

    def type_of(self, step: pa.DataType) -> pa.DataType:
        return pa.list_(step, len(self.offsets)) if self.has_axis else step

    def column(self, steps: pa.Array, kind: pa.DataType) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(steps, type=kind) if self.has_axis else steps


class StepColumns(NamedTuple):
    """The view's columns.

    Attributes:
        names: Those to hand out. There may be more, which decoders need.
        stored: The parent's column for each but the masks.
        groups: Of those with a value for each step. The others have one for the episode.
        measured: The parent's columns that tell how long an episode is, with the view's metadata.
    """

    names: tuple[str, ...]
    stored: Mapping[str, pa.Field]
    groups: Sequence[Group]
    decoders: Mapping[str, Decoder]
    measured: pa.Schema


def step_columns(
    parent: Source,
    selected: Sequence[str] | None,
    decoders: Mapping[str, Decoder],
    options: StepOptions,
) -> StepColumns:
    """The `selected` columns, or else all step fields. RLDS's lose their prefix `steps/`."""
    schema, in_records = parent.schema(exact=True), options.episode is None
    for field in schema:  # one with no type may be a step field, and must not go missing
        if (error := conflict_of(field)) and (not selected or field.name in selected):
            raise error
    fields = _step_fields(schema, selected, parent.nested) if in_records else schema.names
    chosen = list(selected or fields)
    needed = [need for name in chosen if name in decoders for need in decoders[name].needs]
    is_rlds = in_records and parent.nested and fields[0].startswith(_PREFIX)
    renamed = {n: n.removeprefix(_PREFIX) if is_rlds else n for n in (*chosen, *needed)}
    per_step = [name for name in renamed if name in fields]
    groups = _groups([renamed[name] for name in per_step], options)
    names = (*(renamed[name] for name in chosen), *(group.mask for group in groups if group.mask))
    for name in {name for name in names if names.count(name) > 1}:
        raise SchemaError(f"Windows would have two columns {name!r}. select() only one.")
    own = {renamed[n]: decoders[n]._with_needs(renamed) for n in chosen if n in decoders}
    if options.episode is not None:
        _check_needs(own, groups)
        measured = pa.schema([_episode_field(parent, options.episode)])
    else:
        # One field tells the length of an RLDS episode, so every selection shares that measurement.
        telling = [min(fields, key=lambda name: _cost(schema.field(name)))] if is_rlds else per_step
        measured = pa.schema(map(schema.field, telling), schema.metadata)
    stored = {renamed[name]: schema.field(name) for name in (*per_step, *renamed)}
    return StepColumns(names, stored, groups, own, measured)


def _groups(names: Sequence[str], options: StepOptions) -> list[Group]:
    """A key of `offsets` is a column, or what comes before a `/` or `.`. The longest one counts."""
    if options.offsets is None:
        return [Group(names, range(options.length), _MASK if options.pad else None)]
    left, groups = list(names), []
    for key in sorted(options.offsets, key=len, reverse=True):
        under = {name for name in names if name == key or name.startswith((f"{key}/", f"{key}."))}
        if not under:
            raise SchemaError(f"offsets must name step columns. {unknown_column(key, names)}")
        own = [name for name in left if name in under]
        groups.append(Group(own, tuple(options.offsets[key]), key + _MASK))
        left = [name for name in left if name not in under]
    return [*sorted(groups, key=lambda group: str(group.mask)), Group(left, (0,), has_axis=False)]


def _episode_field(parent: Source, name: str) -> pa.Field:
    field = projection_of(parent, [name], exact=True).schema.field(name)
    if pa.types.is_nested(field.type):
        raise SchemaError(
            f"episode= needs a column with one number or text in each record, but {name!r} is "
            f"{field.type}. If each record is a whole episode, leave episode= out."
        )
    return field


def _check_needs(decoders: Mapping[str, Decoder], groups: Sequence[Group]) -> None:
    """A decoder is given what it needs for a whole row, and not for each step in it."""
    in_lists = {name for group in groups if group.has_axis for name in group.names}
    for name, decoder in decoders.items():
        if decoder.needs and in_lists & {name, *decoder.needs}:
            raise SchemaError(
                f"The decoder of {name!r} needs {decoder.needs[0]!r}, which may differ between "
                "the steps of a row. Decode it before steps(), with map(lambda batch: batch, "
                f"columns=[{name!r}])."
            )


def _step_fields(schema: pa.Schema, columns: Sequence[str] | None, nested: bool) -> list[str]:
    """Those under `steps/`; or else the feature lists; or else all lists of varying length."""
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
        f"lists, or lists of varying length. Here are only: {', '.join(columns or schema.names)}. "
        "If each record is one step, pass the column that tells episodes apart as episode=."
    )


def _cost(field: pa.Field) -> tuple[bool, bool, str]:
    """Declared fields first, as only those surely have one value a step; then small ones."""
    return (
        declared(field) in (None, AS_STORED),
        not pa.types.is_primitive(field.type.value_type),
        field.name,
    )
