"""One schema for files whose own differ, and the casts that bring a file's rows to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa

from recordfeed.core.arrow import gatherable, no_columns
from recordfeed.core.errors import SchemaError
from recordfeed.core.types import CastError, cast, common_field, conflict_of, in_conflict
from recordfeed.formats.parquet.hive import Values


def unify(schemas: Iterable[tuple[str, pa.Schema]], several: bool) -> pa.Schema:
    """Every column of any (path, schema), in order of appearance, with a type that holds all."""
    distinct: list[tuple[str, pa.Schema]] = []
    for path, schema in schemas:
        if not any(schema is other or schema.equals(other) for _, other in distinct[-8:]):
            distinct.append((path, schema))
    variants: dict[str, list[tuple[str, pa.Field]]] = {}
    for path, schema in distinct:
        for name, count in Counter(schema.names).items():
            if count > 1:
                raise SchemaError(f"{path} has {count} columns named {name!r}. Rename one of them.")
        for field in schema:
            variants.setdefault(field.name, []).append(
                (path, gatherable(field, wide_indices=several))
            )
    fields = [_merged(found) for found in variants.values()]
    return pa.schema(
        field if len(variants[field.name]) == len(distinct) else field.with_nullable(True)
        for field in fields
    )


def _merged(variants: Sequence[tuple[str, pa.Field]]) -> pa.Field:
    merged = variants[0][1]
    for path, field in variants[1:]:
        if (wider := common_field(merged, field)) is None:
            other, theirs = next(
                (v for v in variants if not common_field(v[1], field)), variants[0]
            )
            return in_conflict(
                field.name,
                f"Column {field.name!r} is {theirs.type} in {other} but {field.type} in {path}. "
                "Leave it out with select(). In Python, a schema= with a type that both can be "
                "cast to reads both.",
            )
        merged = wider
    return merged


def check_covers(sampled: pa.Schema, stored: Iterable[pa.Field], path: str) -> None:
    """Raise unless a schema taken from some of the files also holds this one's columns."""
    for field in stored:
        if field.name in sampled.names:
            ours = sampled.field(field.name)
            wider = common_field(ours, gatherable(field, wide_indices=True))
            if conflict_of(ours) or (wider is not None and wider.type == ours.type):
                continue
        raise SchemaError(
            f"{path} has the column {field.name!r} as {field.type}, unlike the files that the "
            'schema was sampled from. Open with schema="exact".'
        )


def conform(batch: pa.RecordBatch, schema: pa.Schema, values: Values, path: str) -> pa.RecordBatch:
    """A file's rows under `schema`: cast, with partition values added and absent columns null."""
    if not schema.names:
        return no_columns(batch.num_rows)
    if batch.schema.equals(schema):
        return batch.replace_schema_metadata(schema.metadata)
    stored = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = []
    for field in schema:
        if field.name in stored:
            column = _cast(stored[field.name], field, path)
        elif values.get(field.name) is None:
            column = pa.nulls(batch.num_rows, field.type)
        else:
            column = pa.repeat(partition_value(values, field, path), batch.num_rows)
        if column.null_count and not field.nullable:
            raise SchemaError(
                f"{path}: column {field.name!r} holds a null, which the schema does not allow. "
                "Pass schema= with that field nullable."
            )
        columns.append(column)
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def partition_value(values: Values, field: pa.Field, path: str) -> pa.Scalar:
    return _cast(pa.array([values.get(field.name)], pa.string()), field, path)[0]


def _cast(column: pa.Array, field: pa.Field, path: str) -> pa.Array:
    try:
        return cast(column, field.type)
    except CastError as error:
        raise SchemaError(
            f"{path}: column {field.name!r} cannot be read as {field.type}: it is {column.type} "
            f"({error}). Pass schema= with a type that holds its values."
        ) from None
