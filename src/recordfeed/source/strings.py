"""`strings=` applied to a schema that is stored or given."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from recordfeed.core.arrow import is_list
from recordfeed.core.errors import SchemaError
from recordfeed.core.types import conflict_of


def with_strings(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    """The schema with the named binary columns, or lists of binary, as text."""
    for name in names:
        if name not in schema.names:
            raise SchemaError(f"strings= names {name!r}, but the columns are {schema.names}.")
        field = schema.field(name)
        if (text := text_type(field.type)) is None:
            raise conflict_of(field) or SchemaError(
                f"strings= names {name!r}, which holds {field.type} and not bytes."
            )
        schema = schema.set(schema.get_field_index(name), field.with_type(text))
    return schema


def text_type(kind: pa.DataType) -> pa.DataType | None:
    if kind in (pa.string(), pa.large_string()):
        return kind
    if kind in (pa.binary(), pa.large_binary()):
        return pa.large_string()
    if is_list(kind) and (text := text_type(kind.value_type)) is not None:
        if pa.types.is_large_list(kind):
            return pa.large_list(kind.value_field.with_type(text))
        return pa.list_(kind.value_field.with_type(text), getattr(kind, "list_size", -1))
    return None
