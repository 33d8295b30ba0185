"""Arrow columns to framed records.

Encoded records travel as a `large_binary` array with one whole frame in each value, so they
are sliced and dealt to shards just as record batches are.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import bounds_of
from recordfeed.core.arrow import (
    binary_array,
    bytes_and_offsets,
    is_binary,
    is_list,
    nulls_of,
    plain,
    to_numpy,
    unnest,
)
from recordfeed.core.errors import SchemaError
from recordfeed.core.structs import field_values, fields_of, in_lists, is_file
from recordfeed.formats.example.rules import FeatureLog, Form, null_in_list, too_deep, too_large
from recordfeed.formats.example.schema import Kind, feature_of, kind_of

if TYPE_CHECKING:
    from recordfeed._native import _Column, _Level


def encode_batch(batch: pa.RecordBatch, log: FeatureLog) -> pa.LargeBinaryArray:
    """One Example for each row, or a SequenceExample where a column holds lists of lists."""
    columns: dict[tuple[str, int], _Column] = {}
    for field, array in _flattened(batch.schema, batch.columns):
        if pa.types.is_null(field.type):
            continue
        column = _column(field, array, log)
        if columns.setdefault((column[0], len(column[2])), column) is not column:
            raise SchemaError(f"Two columns are named {column[0]!r}. Rename one of them.")
    return encode_columns(list(columns.values()), len(batch))


def _flattened(
    fields: Iterable[pa.Field], arrays: Iterable[pa.Array]
) -> Iterator[tuple[pa.Field, pa.Array]]:
    """The field `b` of a struct `a` is the feature "a/b". Lists of structs give lists."""
    for field, array in zip(fields, arrays, strict=True):
        if not (inner := fields_of(field.type)):
            yield field, array
            continue
        columns = [field_values(array, number) for number in range(len(inner))]
        if is_list(field.type) and is_file(pa.struct(inner)):  # a list cannot hold a null path
            columns = [
                in_lists(column, _no_null_text) if each.name == "path" else column
                for each, column in zip(inner, columns, strict=True)
            ]
        names = (f"{field.name}/{each.name}" for each in inner)
        yield from _flattened(map(pa.field, names, (each.type for each in columns)), columns)


def _no_null_text(paths: pa.Array) -> pa.Array:
    return paths.cast(pa.string()).fill_null("")


def encode_columns(columns: Sequence[_Column], rows: int) -> pa.LargeBinaryArray:
    # Keys go in order of name, so equal values give equal bytes however they were passed.
    try:
        return binary_array(*_native.encode(sorted(columns, key=lambda column: column[0]), rows))
    except ValueError as error:  # the columns are well formed, which leaves only the size
        raise too_large("A row") from error


def frame_payloads(payloads: pa.Array) -> pa.LargeBinaryArray:
    """Frames round the values of a binary array."""
    if payloads.null_count:
        raise SchemaError(
            "A payload cannot be null. Drop the nulls, or pass raw=False to store the "
            "column as a feature."
        )
    try:
        return binary_array(*_native.frame(*bytes_and_offsets(payloads)))
    except ValueError as error:
        raise too_large("A payload") from error


def frame_bytes(payloads: Sequence[bytes]) -> pa.LargeBinaryArray:
    return binary_array(*_native.frame(b"".join(payloads), bounds_of(list(map(len, payloads)))))


def _column(field: pa.Field, array: pa.Array, log: FeatureLog) -> _Column:
    name = field.name
    levels, values = _levels(name, array)
    form = Form(_kind(field, values.type), len(levels))
    log.forms[name] = form = log.merged(name, form)
    if len(levels) < form.levels:  # nothing but `[]`, for what has been a feature list
        levels.append((None, np.zeros(1, np.int64)))
    if form.kind == "none" and array.null_count < len(array):
        log.warn_kindless(name)
    stored = feature_of(field)
    if form.kind == "bytes":
        return stored, form.kind, levels, *bytes_and_offsets(values)
    data = log.numbers(name, to_numpy(values)).view(np.uint8) if len(values) else b""
    return stored, form.kind, levels, data, None


def _levels(name: str, array: pa.Array) -> tuple[list[_Level], pa.Array]:
    """The validity and offsets of each level of lists, and the values at the bottom."""
    levels: list[_Level] = []
    while True:
        if isinstance(array.type, pa.FixedShapeTensorType):
            _check_row_major(name, array.type)
            array = array.storage
        array = plain(array)
        valid = None if (nulls := nulls_of(array)) is None else ~nulls
        if not is_list(array.type):
            break
        if valid is not None and pa.types.is_fixed_size_list(array.type):  # its nulls have slots
            array, offsets = array.flatten(), bounds_of(valid * array.type.list_size)
        else:
            array, offsets = unnest(array)
        levels.append((valid, offsets))
    if len(levels) > 2:
        raise too_deep(name)
    if levels and array.null_count:
        raise null_in_list(name)
    if levels:
        return levels, array
    if valid is None:
        return [(None, np.arange(len(array) + 1))], array
    if is_binary(array.type):  # Arrow cannot filter its view types
        array = array.cast(pa.large_binary())
    return [(valid, bounds_of(valid))], array.drop_null()


def _check_row_major(name: str, tensor: pa.FixedShapeTensorType) -> None:
    if tensor.permutation and tensor.permutation != sorted(tensor.permutation):
        raise SchemaError(
            f"Column {name!r} is a permuted tensor, and TFRecord keeps no order of axes. "
            "Build it from np.ascontiguousarray(array)."
        )


def _kind(field: pa.Field, type: pa.DataType) -> Kind:
    if kind := "bytes" if is_binary(type) else kind_of(type):
        return kind
    if pa.types.is_temporal(type):
        remedy = "Cast it to an integer or a string"
    elif pa.types.is_decimal(type):
        remedy = "Cast it to a string"
    else:
        remedy = "Turn it into one of those"
    raise SchemaError(
        f"Column {field.name!r} holds {field.type}, and TFRecord has only integers, floats, bytes "
        f"and lists of them. {remedy}, or write Parquet."
    )
