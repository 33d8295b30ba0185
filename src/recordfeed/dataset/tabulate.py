"""Python columns and rows as Arrow data, with no value changed and no key dropped."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.ragged import Ragged
from recordfeed.collate.to_arrow import copied, from_values
from recordfeed.core.arrays import as_ndarray
from recordfeed.core.arrow import no_columns, serialized
from recordfeed.core.errors import SchemaError
from recordfeed.core.types import CastError, cast, common_field

_BATCH_BYTES = 8 << 20
_IN_MEMORY_BYTES = 64 << 20


def from_columns(columns: Mapping[str, Any]) -> pa.Table:
    """A table from lists, NumPy arrays, tensors and Arrow arrays of one length."""
    arrays = {name: _column(name, values) for name, values in columns.items()}
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise SchemaError(f"The columns must have one length, but theirs are {lengths}.")
    return pa.table(arrays)


@contextmanager
def spooled(items: Iterable[Any]) -> Iterator[tuple[pa.Schema, int, Iterator[pa.RecordBatch]]]:
    """The schema that covers all of `items`, their count, and their batches in that schema.

    A key or a type may first appear in the last row, so the rows wait in a temporary file.
    """
    schema, count, sizes = pa.schema([]), 0, []
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        for batch in _batches(items):
            schema = _unified(schema, batch.schema)
            count += len(batch)
            sizes.append(file.write(serialized(batch)))
        if count and not schema.names:
            raise SchemaError("The rows have no keys, and Parquet needs at least one column.")
        file.seek(0)
        stored = (pa.ipc.open_stream(file.read(size)).read_next_batch() for size in sizes)
        yield schema, count, (_conformed(batch, schema) for batch in stored)


def _column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if not isinstance(name, str):
        raise SchemaError(f"A column's name must be a string, not {name!r}.")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, Mapping) and values:  # a struct, as a feed gives it
        return from_columns(values).to_struct_array().combine_chunks()
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if hasattr(values, "offsets") and hasattr(values, "values"):  # as rf.Ragged has
        return _from_ragged(name, values)
    if hasattr(values, "__array__") and (array := as_ndarray(values)).ndim:
        return _from_ndarray(name, array)
    if not isinstance(values, list | tuple | range):
        raise TypeError(
            f"A dict is taken as columns, but {name!r} is a single {type(values).__name__}. "
            "To write one row, put the dict in a list."
        )
    layouts = {(getattr(value, "shape", ()), getattr(value, "dtype", None)) for value in values}
    if len(layouts) == 1 and len(layouts.pop()[0]) > 1:
        rows = [as_ndarray(value) for value in values]
        stack = np.ma.stack if any(map(np.ma.is_masked, rows)) else np.stack
        return _from_ndarray(name, stack(rows))
    return from_values(name, [copied(value) for value in values])


def _from_ragged(name: str, ragged: Ragged) -> pa.Array:
    offsets, values = as_ndarray(ragged.offsets).astype(np.int64), _column(name, ragged.values)
    # Arrow checks only the first and the last, and then trusts the others.
    if (np.diff(offsets, prepend=0, append=len(values)) < 0).any():
        raise SchemaError(f"The offsets of {name!r} must rise, and lie within its values.")
    return pa.LargeListArray.from_arrays(offsets, values)


def _from_ndarray(name: str, array: Any) -> pa.Array | pa.ChunkedArray:
    flat = array.reshape(-1)
    if array.dtype.kind in "OSUT":  # Arrow would cut these at their first NUL
        values = from_values(name, [copied(value) for value in flat.tolist()])
    else:
        values = from_values(name, flat)
    if array.ndim == 1:
        return values
    width = int(np.prod(array.shape[1:]))
    if not width:
        return pa.ListArray.from_arrays(np.zeros(len(array) + 1, np.int32), values)
    lists = pa.FixedSizeListArray.from_arrays(values, width)
    if array.ndim == 2:
        return lists
    tensor = pa.fixed_shape_tensor(values.type, array.shape[1:])
    return pa.ExtensionArray.from_storage(tensor, lists)


def _weight(value: Any) -> int:
    if isinstance(value, list | dict):
        return 64 + sum(map(_weight, value.values() if isinstance(value, dict) else value))
    return sys.getsizeof(value)


def _batches(items: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    rows: list[dict[str, Any]] = []
    size = 0
    for item in items:
        is_batch = isinstance(item, pa.RecordBatch)
        if not is_batch:
            rows.append({"record": item} if isinstance(item, bytes) else copied(item))
            size += _weight(rows[-1])
        if rows and (is_batch or size >= _BATCH_BYTES):
            yield from _from_rows(rows)
            rows, size = [], 0
        if is_batch:
            yield item
    if rows:
        yield from _from_rows(rows)


def _from_rows(rows: list[dict[str, Any]]) -> list[pa.RecordBatch]:
    names = dict.fromkeys(name for row in rows for name in row)
    if not names:
        return [no_columns(len(rows))]
    if not all(isinstance(name, str) for name in names):
        raise SchemaError(f"Keys must be strings, and not all of these are: {list(names)}.")
    columns = {name: from_values(name, [row.get(name) for row in rows]) for name in names}
    return list(pa.table(columns).to_batches())


def _unified(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    fields = {field.name: field for field in first}
    if len(set(second.names)) < len(second):
        raise SchemaError(f"Two columns have one name: {second.names}. Rename one of them.")
    for field in second:
        known = fields.get(field.name, field)
        fields[field.name] = common_field(known, field)
        if fields[field.name] is None:
            raise SchemaError(
                f"A key changes its type from row to row: {field.name!r} is {known.type} and "
                f"then {field.type}. Give its values one type."
            )
    return pa.schema(fields.values())


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = []
    for field in schema:
        array = present[field.name] if field.name in present else pa.nulls(len(batch), field.type)
        try:
            columns.append(cast(array, field.type))
        except CastError as error:
            raise SchemaError(
                f"Other rows make {field.name!r} a {field.type}, which cannot hold all of its "
                f"values ({error}). Give them one type."
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)
