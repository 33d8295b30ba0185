"""Which columns have a value for each step, and what they are called in the view."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from recordfeed.core.arrow import is_list
from recordfeed.core.errors import SchemaError
from recordfeed.core.types import conflict_of
from recordfeed.decoders.base import Decoder
from recordfeed.source.metadata import AS_STORED, declared
from recordfeed.source.protocol import Source

MASK = "_mask"
_PREFIX = "steps/"


class StepColumns(NamedTuple):
    """The view's columns.

    Attributes:
        names: Those to hand out. There may be more, which decoders need.
        stored: The parent's column for each but the mask.
        per_step: Those with a value for each step. The others have one for the episode.
        measured: The parent's columns that tell how long an episode is, with its metadata.
    """

    names: tuple[str, ...]
    stored: Mapping[str, pa.Field]
    per_step: frozenset[str]
    decoders: Mapping[str, Decoder]
    measured: pa.Schema


def step_columns(
    parent: Source, selected: Sequence[str] | None, decoders: Mapping[str, Decoder], masked: bool
) -> StepColumns:
    """The `selected` columns, or else all step fields. RLDS's lose their prefix `steps/`."""
    schema = parent.schema(exact=True)
    for field in schema:  # one with no type may be a step field, and must not go missing
        if (error := conflict_of(field)) and (not selected or field.name in selected):
            raise error
    fields = _step_fields(schema, selected, parent.nested)
    chosen = list(selected or fields)
    needed = [need for name in chosen if name in decoders for need in decoders[name].needs]
    is_rlds = parent.nested and fields[0].startswith(_PREFIX)
    renamed = {n: n.removeprefix(_PREFIX) if is_rlds else n for n in (*chosen, *needed)}
    names = (*(renamed[name] for name in chosen), *([MASK] if masked else []))
    for name in {name for name in names if names.count(name) > 1}:
        raise SchemaError(f"Windows would have two columns {name!r}. select() only one.")
    per_step = [name for name in renamed if name in fields]
    # One field tells the length of an RLDS episode, so every selection shares that measurement.
    measured = [min(fields, key=lambda name: _cost(schema.field(name)))] if is_rlds else per_step
    return StepColumns(
        names,
        {renamed[name]: schema.field(name) for name in (*per_step, *renamed)},
        frozenset(renamed[name] for name in per_step),
        {renamed[n]: _renamed(decoders[n], renamed) for n in chosen if n in decoders},
        pa.schema(map(schema.field, measured), schema.metadata),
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
