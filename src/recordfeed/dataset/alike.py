"""Whether the data sets of a mix are alike enough to share a batch. `pair` names two of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import MethodType
from typing import Any

import pyarrow as pa

from recordfeed.core.errors import SchemaError
from recordfeed.core.types import common_field
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.source import metadata


def check_alike(
    pair: str, ours: Sequence[str], theirs: Sequence[str], *decoders: Mapping[str, Decoder]
) -> None:
    if odd := sorted(set(ours) ^ set(theirs)):
        raise SchemaError(
            f"{pair} have different columns: only one has {', '.join(map(repr, odd))}. "
            "Make them alike with rename() or map(), or choose those that all have with select()."
        )
    for name in ours:
        one, other = (each.get(name) for each in decoders)
        if not _same(one, other):
            raise SchemaError(
                f"{pair} decode {name!r} differently: {one!r} and {other!r}. "
                "Open both with the same decode=."
            )


def compare_classes(labels: Sequence[str | int], schemas: Sequence[pa.Schema]) -> None:
    """Warn where one number names two classes. A longer list of names may go on from a shorter."""
    seen: dict[tuple[str, int], tuple[str, str | int]] = {}
    for label, schema in zip(labels, schemas, strict=True):
        for column, names in metadata.labels(schema).items():
            for number, name in enumerate(names):
                earlier, owner = seen.setdefault((column, number), (name, label))
                if earlier != name:
                    return warn(
                        f"In {column!r}, {number} is {earlier!r} in data set {owner!r} of the mix "
                        f"and {name!r} in {label!r}. Number the classes alike with map(), or tell "
                        "the data sets apart with source_column=."
                    )


def _same(one: Any, other: Any) -> bool:
    """Equal in value, however deep. Few decoders define `==`, and `repr` abbreviates arrays."""
    if one is other or type(one) is not type(other) or isinstance(one, type):
        return one is other
    if hasattr(one, "equals"):  # Arrow and pandas
        return bool(one.equals(other))
    if hasattr(one, "__array__"):
        alike = (one.shape, one.dtype) == (other.shape, other.dtype)
        return alike and bool(((one == other) | ((one != one) & (other != other))).all())
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, partial | MethodType):
        return _same(one.__reduce__(), other.__reduce__())
    alike = isinstance(one, Decoder) or repr(one) == repr(other)
    return alike and _same(object.__getstate__(one), object.__getstate__(other))


def common_schema(pair: str, ours: pa.Schema, theirs: pa.Schema) -> pa.Schema:
    return pa.schema(_common_field(pair, field, theirs.field(field.name)) for field in ours)


def _common_field(pair: str, ours: pa.Field, theirs: pa.Field) -> pa.Field:
    if (common := common_field(ours, theirs)) is None:
        raise SchemaError(
            f"{pair} disagree on {ours.name!r}: it is {ours.type} in one and {theirs.type} in "
            "the other. Make them alike with cast() or map(), open them with the same schema= or "
            "strings=, or leave it out with select()."
        )
    return pa.field(ours.name, common.type)
