"""Rows from Arrow: dicts in which scalars are Python values, numeric lists arrays, nulls None."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.fields import Lifted
from recordfeed.core.arrays import Array, objects
from recordfeed.core.arrow import dtype_of, is_list, nulls_of, plain, to_numpy, unnest
from recordfeed.core.damage import Place
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.fields import FieldDecoders
from recordfeed.decoders.keys import fresh_keys
from recordfeed.decoders.run import Failure, Site, check_decodable, decode_each

# Going through NumPy costs some microseconds a column, which only pays over more rows than this.
_FEW_ROWS = 16
_SIMPLE = {pa.Int64Array, pa.FloatArray, pa.LargeBinaryArray, pa.LargeStringArray}


def to_rows(
    batch: pa.RecordBatch,
    columns: Sequence[str],
    decoders: Mapping[str, Decoder],
    nested: bool,
    locate: Callable[[int], Place],
    failures: list[Failure] | None = None,
) -> list[dict[str, Any]]:
    """One dict for each row of `batch`. Every array is a copy, so a row keeps nothing else alive.

    With `nested`, a `/` in a name means nesting, and a list of bytes or text is an object array:
    such data declares its features as tensors. A value that does not decode is added to
    `failures`, if that is given, and is then None.
    """
    if decoders and any(isinstance(decoder, FieldDecoders) for decoder in decoders.values()):
        lifted = Lifted(batch.schema, columns, decoders)
        flat = to_rows(lifted.lift(batch), lifted.columns, lifted.decoders, False, locate, failures)
        return [nest(row) if nested else row for row in map(lifted.into_row, flat)]
    values, names = [], [*columns, *check_added(columns, decoders)] if decoders else columns
    is_random = bool(decoders) and any(decoder._is_random for decoder in decoders.values())
    keys, added = fresh_keys(len(batch)) if is_random else None, []
    for name in columns:
        array, decoder = batch.column(name), decoders.get(name)
        if decoder is None and len(array) <= _FEW_ROWS and type(array) in _SIMPLE:
            values.append(array.to_pylist())
            continue
        if decoder is not None:
            check_decodable(name, array.type, decoder)
        site = Site(name, locate, needed_values(batch, decoder), keys=keys, failures=failures)
        values.append(_values(array, decoder, site, nested))
        if decoder is not None:
            added += [_values(array, each, site, nested) for each in decoder._added().values()]
    values += added
    cells = zip(*values, strict=True) if values else [()] * len(batch)
    rows = [dict(zip(names, row, strict=True)) for row in cells]
    return [nest(row) for row in rows] if nested else rows


def check_added(columns: Sequence[str], decoders: Mapping[str, Decoder]) -> list[str]:
    """The columns that the decoders of these add. Raises if a name is taken."""
    names: list[str] = []
    for column in filter(decoders.__contains__, columns):
        for name in decoders[column]._added():
            if name in columns or name in names:
                raise ValueError(
                    f"The decoder of {column!r} adds {name!r}, which is already a column. "
                    "Give it another name."
                )
            names.append(name)
    return names


def try_values(batch: pa.RecordBatch, name: str, decoder: Decoder) -> tuple[int, list[Failure]]:
    """How many values a column has, and those that do not decode. No result is kept."""
    if isinstance(decoder, FieldDecoders):
        lifted = Lifted(batch.schema, [name], {name: decoder})
        tried = [try_values(lifted.lift(batch), *each) for each in lifted.decoders.items()]
        return sum(count for count, _ in tried), [each for _, own in tried for each in own]
    failures: list[Failure] = []
    site = Site(name, lambda _: Place(""), needed_values(batch, decoder), failures=failures)
    array = plain(batch.column(name))
    while is_list(array.type):
        values, offsets = unnest(array)
        array, site = plain(values), site.inside(offsets)
    deque(decode_each(decoder, array, site), maxlen=0)
    return len(array) - array.null_count, failures


def needed_values(batch: pa.RecordBatch, decoder: Decoder | None) -> Sequence[list[Any]]:
    """For each column that the decoder needs, its value in every row."""
    if decoder is None:
        return ()
    site = Site("", lambda _: Place(""))
    return [_values(batch.column(name), None, site, False) for name in decoder.needs]


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a/b": 1}` as `{"a": {"b": 1}}`. A name stays whole below one that is itself a column."""
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        node, start = tree, 0
        while (slash := name.find("/", start)) >= 0 and name[:slash] not in flat:
            node, start = node.setdefault(name[start:slash], {}), slash + 1
        node[name[start:]] = value
    return tree


def _values(array: pa.Array, decoder: Decoder | None, site: Site, tensors: bool) -> list[Any]:
    array = plain(array)
    kind = array.type
    if is_list(kind) or pa.types.is_map(kind):
        values = _lists(array, decoder, site, tensors)
    elif decoder is not None:
        return list(decode_each(decoder, array, site))
    elif pa.types.is_struct(kind):
        fields = [_values(child, None, site, tensors) for child in array.flatten()]
        names = [field.name for field in kind]
        values = [{n: f[i] for n, f in zip(names, fields, strict=True)} for i in range(len(array))]
    else:
        return _scalars(array)
    if (nulls := nulls_of(array)) is not None:
        for row in np.flatnonzero(nulls):
            values[row] = None
    return values


def _scalars(array: pa.Array) -> list[Any]:
    is_plain = dtype_of(array.type).kind in "biuf" and not array.null_count
    try:
        values: list[Any] = to_numpy(array).tolist() if is_plain else array.to_pylist()
    except (OverflowError, ValueError):
        if not pa.types.is_temporal(array.type):
            raise
        # Nanoseconds, or a year past 9999: only NumPy's scalars hold these.
        valid = array.is_valid().to_pylist()
        values = [time if ok else None for time, ok in zip(to_numpy(array), valid, strict=True)]
    return values


def _lists(array: pa.Array, decoder: Decoder | None, site: Site, tensors: bool) -> list[Any]:
    child, offsets = unnest(array)
    cuts = list(itertools.pairwise(offsets.tolist()))
    if pa.types.is_map(array.type):
        keys, items = (_values(field, None, site, tensors) for field in child.flatten())
        pairs = list(zip(keys, items, strict=True))
        is_dict = not pa.types.is_nested(array.type.key_type)
        return [dict(pairs[a:b]) if is_dict else pairs[a:b] for a, b in cuts]
    child = plain(child)
    if (dense := _dense(child) if decoder is None else None) is not None:
        return [dense[a:b].copy() for a, b in cuts]
    values = _values(child, decoder, site.inside(offsets), tensors)
    if decoder is not None and not is_list(child.type):
        return [_frames(values[a:b], decoder, tensors) for a, b in cuts]
    if decoder is None and not pa.types.is_nested(child.type):
        if dtype_of(child.type).hasobject:
            return [objects(values[a:b]) if tensors else values[a:b] for a, b in cuts]
        return [_with_holes(child[a:b], values[a:b]) for a, b in cuts]
    if pa.types.is_fixed_size_list(array.type) or pa.types.is_fixed_size_list(child.type):
        return [_stacked(values[a:b]) for a, b in cuts]
    return [values[a:b] for a, b in cuts]


def _dense(array: pa.Array) -> Array | None:
    """Numbers, or fixed lists of them, as one array; None for anything else or with a null."""
    array = plain(array)
    if array.null_count:
        return None
    if not pa.types.is_fixed_size_list(array.type):
        return None if dtype_of(array.type).hasobject else to_numpy(array)
    values = _dense(unnest(array)[0])
    shape = (len(array), array.type.list_size)
    return None if values is None else values.reshape(shape + values.shape[1:])


def _with_holes(numbers: pa.Array, values: list[Any]) -> Array:
    return objects(values) if numbers.null_count else to_numpy(numbers).copy()


def _frames(values: list[Any], decoder: Decoder, tensors: bool) -> Any:
    """A list of decoded values as one array, of objects if they do not stack."""
    if not values and decoder.shape is not None and decoder.dtype is not None:
        return np.empty([0, *(axis or 0 for axis in decoder.shape)], decoder.dtype)
    result = _stacked(values) if decoder.stack or tensors else values
    return objects(values) if result is values else result


def _stacked(values: list[Any]) -> Any:
    """One array if the values are arrays that are alike; else the list itself."""
    forms = {(v.shape, v.dtype) if isinstance(v, np.ndarray) else None for v in values}
    return np.stack(values) if len(forms) == 1 and None not in forms else values
