"""Arrays from TensorFlow's TensorProto."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Array, as_bytes, check_size, objects
from recordfeed.decoders.base import SelfDescribed
from recordfeed.decoders.raw import from_bytes

_STRING, _BFLOAT16 = 7, 14
# TensorFlow's DataType number -> the stored type, and the field that lists such values.
_TYPES: dict[int, tuple[str, int]] = {
    1: ("<f4", 5),
    2: ("<f8", 6),
    3: ("<i4", 7),
    4: ("u1", 7),
    5: ("<i2", 7),
    6: ("i1", 7),
    _STRING: ("O", 8),
    8: ("<c8", 9),
    9: ("<i8", 10),
    10: ("?", 11),
    11: ("i1", 7),
    12: ("u1", 7),
    13: ("<i4", 7),
    _BFLOAT16: ("<u2", 13),
    15: ("<i2", 7),
    16: ("<u2", 7),
    17: ("<u2", 7),
    18: ("<c16", 12),
    19: ("<f2", 13),
    22: ("<u4", 16),
    23: ("<u8", 17),
}


class SerializedTensor(SelfDescribed):
    """A TensorProto, as `tf.io.serialize_tensor` writes it.

    Strings come as an object array of bytes, and bfloat16 as float32, which holds it exactly.
    `stack`, `dtype` and `shape` are as in `Decoder`; declared ones are checked. A tensor that
    would take more than `max_bytes` is refused before memory is taken.
    """

    def __call__(self, data: bytes, /) -> Array:
        return self._checked(_from_proto(as_bytes(data), self._max_bytes))


def widen_bfloat16(patterns: Array) -> Array:
    """The float32 values of bfloat16 bit patterns."""
    wide = patterns.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def _from_proto(data: bytes, limit: int) -> Array:
    number, shape, content, field, values = _native.parse_tensor(data)
    if number not in _TYPES:
        raise ValueError(f"it is not a TensorProto of a type that NumPy has (its type is {number})")
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape, {tuple(shape)}, is not fully known")
    dtype, own_field = np.dtype(_TYPES[number][0]), _TYPES[number][1]
    width = 4 if number == _BFLOAT16 else dtype.itemsize
    check_size(f"a tensor of shape {tuple(shape)}", math.prod(shape) * width, limit)
    if content and number == _STRING:
        raise ValueError("it holds strings as raw content, which serialize_tensor never writes")
    if content:
        tensor = from_bytes(content, dtype, shape)
    elif field not in (0, own_field):
        raise ValueError(f"its type is {dtype.name}, but it lists values of another")
    else:
        tensor = _repeated(_typed(values if field else [], dtype), math.prod(shape)).reshape(shape)
    return widen_bfloat16(tensor) if number == _BFLOAT16 else tensor


def _typed(values: Any, dtype: np.dtype[Any]) -> Array:
    if dtype.hasobject:
        return objects(values)
    if dtype.kind == "c":
        return np.asarray(values, f"f{dtype.itemsize // 2}").view(dtype)
    if dtype == np.float16:  # listed as bit patterns
        return np.asarray(values).astype(np.uint16).view(np.float16)
    return np.asarray(values).astype(dtype)


def _repeated(values: Array, count: int) -> Array:
    """As TensorFlow reads a list: a short one repeats its last value, and none means zeros."""
    if len(values) > count:
        raise ValueError(f"it lists {len(values)} values, but its shape holds {count}")
    tensor = np.empty(count, values.dtype)
    tensor[: len(values)] = values
    tensor[len(values) :].fill(values[-1] if len(values) else b"" if values.dtype.hasobject else 0)
    return tensor
