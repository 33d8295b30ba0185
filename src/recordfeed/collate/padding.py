"""`pad=`: a column as lists, and those as a dense array with their lengths."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.columns import exactly, zero_of
from recordfeed.collate.ragged import Pad, Ragged
from recordfeed.core.arrays import Array, bounds_of
from recordfeed.core.arrow import is_list, leaf_type, plain, to_numpy
from recordfeed.core.errors import DecodeError, SchemaError
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.run import Site, decode_each


def as_lists(array: pa.Array) -> pa.Array:
    """A column of scalars or of a fixed length as variable lists, which another shard may have."""
    array = plain(array)
    inner = array.type
    while pa.types.is_fixed_size_list(inner):
        inner = inner.value_type
    if is_list(inner):
        return array
    values = array.flatten() if is_list(array.type) else array.drop_null()
    offsets = bounds_of(to_numpy(array.is_valid()) * getattr(array.type, "list_size", 1))
    return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())


def decoded_rows(array: pa.Array, decoder: Decoder, site: Site) -> Ragged:
    """The arrays that a column decodes to, end to end along their first axis. A null is empty."""
    rows: list[Array] = []
    lengths = np.zeros(len(array), np.int64)
    for element, value in enumerate(decode_each(decoder, plain(array), site)):
        if value is None:
            if site.nones is not None:
                site.nones.append(site.row(element))
            continue
        rows.append(row := np.atleast_1d(value))
        if (row.dtype, row.shape[1:]) != (rows[0].dtype, rows[0].shape[1:]):
            raise DecodeError(
                f"{site.describe(element)} decodes to {row.dtype} of shape {row.shape}, but one "
                f"before it to {rows[0].dtype} of shape {rows[0].shape}. Only the first axis is "
                "padded, so make the rest alike."
            )
        lengths[element] = len(row)
    rest = [axis or 0 for axis in (decoder.shape or ())[1:]]
    none = np.empty((0, *rest), decoder.dtype or decoder._usual_dtype)
    return Ragged(np.concatenate(rows or [none]), bounds_of(lengths))


def pad_column(name: str, column: Any, kind: pa.DataType, pad: Pad, site: Site) -> dict[str, Any]:
    """A `Ragged` as a dense array, with its lengths."""
    levels, fixed = [], 0
    while pa.types.is_fixed_size_list(kind):
        kind, fixed = kind.value_type, fixed + 1
    while isinstance(column, Ragged):
        levels.append(column.offsets)
        column = column.values
    if isinstance(column, dict):
        raise ValueError("it has fields, and only plain values are padded")
    value = pad.value
    if column.dtype.hasobject and isinstance(value, int) and value == 0:
        value = zero_of(leaf_type(kind))
    # Each level is made dense in turn, innermost first, and the lengths below it go along.
    results = [column]
    for level, offsets in reversed(list(enumerate(levels))):
        lengths = np.diff(offsets)
        width = int(lengths.max(initial=0))
        if level == fixed and pad.length is not None:
            if width > pad.length and not pad.truncate:
                site = replace(site, levels=tuple(levels[:level]))
                raise SchemaError(
                    f"{site.describe(int(lengths.argmax()))} has {width} values, but is padded "
                    f"to {pad.length}. Give Pad a greater length, or truncate=True to cut it."
                )
            width = pad.length
        elif level == fixed:
            width += -width % pad.multiple_of
        fills = [exactly(value, column.dtype), *[0] * (len(results) - 1)]
        results = [_dense(r, offsets, width, f, pad) for r, f in zip(results, fills, strict=True)]
        if level >= fixed:
            results.insert(1, np.minimum(lengths, width))
    suffixes = ["", "_length", *(f"_length_{level}" for level in range(1, len(results) - 1))]
    return {name + suffix: result for suffix, result in zip(suffixes, results, strict=True)}


def _dense(values: Array, offsets: Array, width: int, fill: Any, pad: Pad) -> Array:
    lengths = np.diff(offsets)
    dense = np.empty((len(lengths), width, *values.shape[1:]), values.dtype)
    dense[...] = fill
    present = np.arange(width) < lengths[:, None]
    if lengths.max(initial=0) > width:
        starts = offsets[:-1] + (np.maximum(lengths - width, 0) if pad.keep == "last" else 0)
        values = values[(starts[:, None] + np.arange(width))[present]]
    dense[present[:, ::-1] if pad.side == "left" else present] = values
    return dense
