"""The way back from a batch: arrays, lists and `Ragged` as Arrow, with no value changed."""

from __future__ import annotations

import array as stdlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.ragged import Ragged
from recordfeed.core.arrays import Array, as_bytes, as_ndarray, bounds_of, refuse_file
from recordfeed.core.arrow import fixed_lists
from recordfeed.core.errors import SchemaError

_REFUSALS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)


def to_column(name: str, values: Any) -> pa.Array:
    """The column that a feed would give as `values`. It may share their memory.

    An array's further axes are fixed lists. A list of rows is a variable list even if they are
    equally long, so that the type does not depend on the batch.
    """
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values if isinstance(values, pa.Array) else values.combine_chunks()
    if isinstance(values, Ragged):
        return _lists(name, to_column(name, values.values), as_ndarray(values.offsets))
    if isinstance(values, Mapping) and values:
        fields = [to_column(f"{name}.{key}", part) for key, part in values.items()]
        if len(set(map(len, fields))) > 1:
            raise SchemaError(f"The fields of {name!r} differ in length.")
        return pa.StructArray.from_arrays(fields, list(map(str, values)))
    if isinstance(values, list | tuple | range):
        return _from_rows(name, values)
    if not hasattr(values, "__array__") or not (array := as_ndarray(values)).ndim:
        raise SchemaError(f"{name!r} is a single {type(values).__name__}, not a value a record.")
    flat = array.reshape(-1)
    is_python = array.dtype.kind in "OSUT"  # Arrow would cut NumPy's strings at their first NUL
    leaves = _from_rows(name, flat.tolist()) if is_python else from_values(name, flat)
    return fixed_lists(leaves, len(array), array.shape[1:], None)


def from_values(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    try:
        array = pa.array(values)
        if pa.types.is_date(array.type) and any(isinstance(v, datetime) for v in values):
            raise pa.ArrowInvalid("dates and datetimes are mixed")  # Arrow would drop the times
        return array
    except (*_REFUSALS, UnicodeError) as error:
        for value in values:
            refuse_file(name, value)
        raise SchemaError(
            f"The values of {name!r} do not fit one Arrow type ({error}). "
            "Give them one type, or pass a pyarrow array."
        ) from None


def copied(value: Any) -> Any:
    """A value that Arrow converts exactly, and that the caller can no longer change."""
    if value is None or isinstance(value, str | int | float | bytes | np.generic):
        return value
    if isinstance(value, list | tuple | range):
        return [copied(item) for item in value]
    if isinstance(value, Mapping):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, bytearray | memoryview):
        return as_bytes(value)
    if not hasattr(value, "__array__"):
        return value
    array = as_ndarray(value)
    if array.dtype.kind in "OSUT" or np.ma.is_masked(array):
        return copied(array.tolist())
    if array.ndim == 1:
        return np.array(array)
    return [copied(part) for part in array] if array.ndim else array[()]


def _from_rows(name: str, rows: Sequence[Any]) -> pa.Array:
    """Rows that are all lists or all arrays take no Python for each of their values."""
    kinds = set(map(type, rows))
    if (joined := _joined(rows, kinds)) is not None:
        return _lists(name, to_column(name, joined), bounds_of(list(map(len, rows))))
    is_plain = kinds <= {str, bytes, int, float, bool, type(None)}
    return to_column(name, from_values(name, rows if is_plain else copied(rows)))


def _joined(rows: Sequence[Any], kinds: set[type]) -> Array | list[Any] | None:
    """The rows' values end to end, if each row is a sequence of the same sort."""
    if kinds == {list} and type(next(filter(None, rows), [None])[0]) is int:
        with suppress(TypeError, OverflowError):  # some value is no int64
            tokens = stdlib.array("q")  # three times as fast as Arrow, which also cuts floats
            for row in rows:
                tokens.fromlist(row)
            return np.frombuffer(tokens, np.int64)
    if kinds and kinds <= {list, tuple}:
        values: list[Any] = []
        for row in rows:
            values += row
        return values
    if len(kinds) == 1 and hasattr(rows[0], "__array__") and getattr(rows[0], "ndim", 0) > 0:
        arrays = rows if kinds == {np.ndarray} else list(map(as_ndarray, rows))
        # An empty row has no say, since np.array([]) is float64.
        filled = [array for array in arrays if array.shape[:1] != (0,)] or arrays[:1]
        forms = {(type(array), array.dtype, array.ndim, array.shape[1:]) for array in filled}
        if len(forms) == 1 and type(filled[0]) is np.ndarray:
            return np.concatenate(filled)
    return None


def _lists(name: str, values: pa.Array, offsets: Array) -> pa.Array:
    is_whole = offsets.ndim == 1 and offsets.dtype.kind in "iu" and len(offsets)
    if (
        not is_whole
        or offsets[0]
        or offsets[-1] != len(values)
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise SchemaError(f"The offsets of {name!r} must rise from 0 to its number of values.")
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
