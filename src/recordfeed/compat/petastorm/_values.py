"""Stored columns as the values that Petastorm gives: one for each row, or an array for a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.rows import to_rows
from recordfeed.compat.petastorm._description import has_custom_codec, is_encoded
from recordfeed.compat.petastorm._store import Rows
from recordfeed.compat.petastorm.codecs import CompressedImageCodec
from recordfeed.compat.petastorm.unischema import UnischemaField
from recordfeed.core.arrays import Array, objects
from recordfeed.core.arrow import dtype_of, is_list, nulls_of, plain, to_numpy, unnest
from recordfeed.core.errors import DecodeError
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.npy import NpyArray
from recordfeed.decoders.run import Site, decode_each

# A NumPy string array pads every value to the longest. Past this, one of objects is used.
_MAX_PADDING = 16 << 20


def row_dicts(rows: Rows, fields: Sequence[UnischemaField]) -> list[dict[str, Any]]:
    names, columns = [field.name for field in fields], [row_values(rows, f) for f in fields]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def row_values(rows: Rows, field: UnischemaField) -> Sequence[Any] | Array:
    """The field's decoded value in each row. Scalars are NumPy's, and a null is None or NaN."""
    array = plain(rows.batch.column(field.name))
    if has_custom_codec(field):
        return _by_custom_codec(rows, field, array.to_pylist())
    if is_encoded(field):  # like Petastorm, this does not hold a cell to its declared shape
        decoder = Image() if isinstance(field.codec, CompressedImageCodec) else NpyArray()
        whole = decoder.view(array)
        if whole is not None and whole.ndim > 1:
            return whole
        return list(decode_each(decoder, array, Site(field.name, rows.locate)))
    if pa.types.is_nested(array.type):
        return _nested(array, rows)
    if dtype_of(array.type).hasobject:
        values: list[Any] = array.to_pylist()
        if field.numpy_dtype not in (np.str_, np.bytes_):
            return values
        return [None if value is None else field.numpy_dtype(value) for value in values]
    numbers = _numbers(array)
    if pa.types.is_timestamp(array.type):
        coarse = numbers.astype("datetime64[us]")
        numbers = coarse if ((coarse == numbers) | np.isnat(numbers)).all() else numbers
    if not array.null_count or numbers.dtype.kind == "f":
        return numbers
    return [n if ok else None for n, ok in zip(numbers, array.is_valid().to_pylist(), strict=True)]


def batch_values(rows: Rows, name: str) -> Array:
    """A column as one writable array, of objects where no other dtype holds it exactly."""
    array = plain(rows.batch.column(name))
    kind = array.type
    if pa.types.is_nested(kind):
        dense = _dense(array)
        return stacked(_nested(array, rows)) if dense is None else dense.copy()
    form = dtype_of(kind).kind
    if form == "O" or pa.types.is_date(kind) or (array.null_count and form in "biu"):
        return _texts_or_objects(array.to_pylist())
    return _numbers(array)


def _numbers(array: pa.Array) -> Array:
    numbers = to_numpy(array).copy()
    if (nulls := nulls_of(array)) is not None and numbers.dtype.kind in "fmM":
        numbers[nulls] = np.nan if numbers.dtype.kind == "f" else "NaT"
    return numbers


def _nested(array: pa.Array, rows: Rows) -> list[Any]:
    batch = pa.RecordBatch.from_arrays([array], ["value"])
    return [row["value"] for row in to_rows(batch, ["value"], {}, True, rows.locate)]


def _dense(array: pa.Array) -> Array | None:
    """Numbers, or lists of them that are all as long, as one array."""
    if array.null_count:
        return None
    if not is_list(array.type):
        return None if dtype_of(array.type).hasobject else to_numpy(array)
    child, offsets = unnest(array)
    lengths = np.diff(offsets)
    if not len(lengths) or (lengths != lengths[0]).any():
        return None
    inner = _dense(plain(child))
    return None if inner is None else inner.reshape(len(array), lengths[0], *inner.shape[1:])


def stacked(cells: Sequence[Any]) -> Array:
    """Arrays or lists that are alike as one array, and anything else as an array of objects."""
    cells = [np.array(cell) if _is_flat_list(cell) else cell for cell in cells]
    shapes = {cell.shape if isinstance(cell, np.ndarray) else None for cell in cells}
    return np.stack(cells) if len(shapes) == 1 and None not in shapes else _texts_or_objects(cells)


def _is_flat_list(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(x, int | float | np.number) for x in cell)


def _texts_or_objects(values: list[Any]) -> Array:
    if values and all(isinstance(value, str) and not value.endswith("\0") for value in values):
        lengths = list(map(len, values))
        if max(lengths) * len(values) < 4 * sum(lengths) + _MAX_PADDING:
            return np.array(values)
    return objects(values)


def _by_custom_codec(rows: Rows, field: UnischemaField, cells: list[Any]) -> list[Any]:
    values: list[Any] = []
    try:
        for cell in cells:
            values.append(None if cell is None else field.codec.decode(field, cell))
    except Exception as error:
        where = f"{rows.locate(len(values))}: field {field.name!r}"
        raise DecodeError(f"{where} cannot be decoded by {field.codec}: {error!r}.") from error
    return values


def to_frame(columns: Mapping[str, Array]) -> Any:
    """A pandas DataFrame. Objects are kept as they are, so that a null stays None."""
    import pandas as pd

    def series(values: Array) -> Any:
        values = objects(list(values)) if values.ndim > 1 else values
        return pd.Series(values, dtype=object if values.dtype.kind in "OU" else None)

    return pd.DataFrame({name: series(values) for name, values in columns.items()})


def from_series(series: Any) -> Array:
    """A column of a DataFrame as `batch_values` would give it."""
    values: Array = series.to_numpy(copy=True)
    if not isinstance(series.dtype, np.dtype) and series.hasnans and series.dtype.kind != "f":
        values = series.astype(object).to_numpy(na_value=None)  # or integers would become floats
    if not values.dtype.hasobject:
        return values
    cells = values.tolist()
    if cells and all(isinstance(cell, int) for cell in cells):  # its nulls have been filled
        import pandas as pd

        return np.array(pd.Series(values).infer_objects())
    return stacked(cells)
