"""Arrow arrays that hold no other arrays, as NumPy arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Array, bits, borrow, is_binary, objects, offsets_of

_OBJECT = np.dtype(object)
_BYTES = (pa.large_binary(), pa.binary())


def plain(array: pa.Array) -> pa.Array:
    """The array without a dictionary or an extension round it. A tensor gets a list per axis."""
    kind = array.type
    if isinstance(kind, pa.DictionaryType):
        return plain(array.dictionary_decode())
    if isinstance(kind, pa.FixedShapeTensorType) and kind.shape:
        return _with_axes(array)
    if isinstance(kind, pa.BaseExtensionType):
        is_bool = kind.extension_name == "arrow.bool8"
        return array.storage.cast(pa.bool_()) if is_bool else plain(array.storage)
    return array


@functools.lru_cache(maxsize=256)
def dtype_of(kind: pa.DataType) -> np.dtype[Any]:
    """The dtype that holds this type exactly; object if NumPy has none."""
    types = pa.types
    if types.is_boolean(kind):
        return np.dtype(bool)
    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.byte_width}")
    if types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]" if types.is_date32(kind) else "M8[ms]")
    if types.is_duration(kind) or types.is_time(kind):
        return np.dtype(f"m8[{kind.unit}]")
    return _OBJECT


def to_numpy(array: pa.Array) -> Array:
    """A writable array, on Arrow's own memory if possible. A null is None or else undefined."""
    kind = array.type
    dtype = dtype_of(kind)
    if dtype is _OBJECT and kind in _BYTES and len(array) and not array.null_count:
        offsets = offsets_of(array).astype(np.int64, copy=False)
        return _native.bytes_objects(array.buffers()[2] or b"", offsets)
    if dtype is _OBJECT:
        return objects(array.to_pylist())
    data = array.buffers()[1]
    if dtype.kind == "b":
        return bits(data, array.offset, len(array))
    if dtype.kind in "mM" and kind.byte_width == 4:
        return borrow(data, np.dtype(np.int32), array.offset, len(array)).astype(dtype)
    return borrow(data, dtype, array.offset, len(array))


def zero_of(kind: pa.DataType) -> Any:
    """What a mask or the default padding fills a column of this type with."""
    if is_binary(kind):
        return "" if "string" in str(kind) else b""
    if pa.types.is_decimal(kind):
        return pa.scalar(0, kind).as_py()
    return None if dtype_of(kind) is _OBJECT else 0


def exactly(value: Any, dtype: np.dtype[Any]) -> Any:
    """`value` in `dtype`. Raises ValueError if that changes it by more than a float's rounding."""
    if dtype.hasobject:
        return value
    try:
        given = np.asarray(value)
        with np.errstate(invalid="raise", over="raise"):
            cast = given.astype(dtype)
        is_number = given.dtype.kind in "biuf"
        if dtype.kind in "mM" or (is_number and (dtype.kind in "fc" or (cast == given).all())):
            return cast
    except (ArithmeticError, TypeError, ValueError):
        pass
    raise ValueError(f"{dtype} cannot hold {value!r}")


def _with_axes(array: pa.Array) -> pa.Array:
    kind, storage = array.type, array.storage
    shape, size = kind.shape, storage.type.list_size
    values = storage.values.slice(storage.offset * size, len(storage) * size)
    if kind.permutation:
        order = np.arange(len(values)).reshape(len(array), *shape)
        order = order.transpose(0, *(axis + 1 for axis in kind.permutation))
        values, shape = values.take(order.ravel()), order.shape[1:]
    for axis in reversed(range(len(shape))):
        count = len(array) * int(np.prod(shape[:axis]))
        validity = storage.is_valid().buffers()[1] if storage.null_count and not axis else None
        level = pa.list_(values.type, shape[axis])
        values = pa.Array.from_buffers(level, count, [validity], children=[values])
    return values
