"""Decoded values as the rows of one array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Array
from recordfeed.core.errors import DecodeError

# Below this, the C library recycles memory well enough by itself.
_RECYCLE_BYTES = 1 << 20


def stack(
    values: Iterable[tuple[int, Any]], count: int, describe: Callable[[int], str]
) -> Array | None:
    """`count` rows, of which `values` gives some by number; None if it gives none.

    Each is copied into place as it comes, while it is still in the cache.
    """
    result = None
    for element, value in values:
        if _is_numeric(value) and (result is None or not is_boxed(result)):
            value = np.asarray(value)
            if result is None:
                result = empty((count, *value.shape), value.dtype)
            elif value.dtype != result.dtype or value.shape != result.shape[1:]:
                result = _widened(result, value, describe(element))
            result[element, ...] = value
            continue
        if result is None:
            result = np.full(count, None, object)
        elif not is_boxed(result):
            raise _unstackable(describe(element), type(value).__name__, result)
        result[element] = value
    return result


def _is_numeric(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return False
    return hasattr(value, "__array__") or isinstance(value, int | float | complex)


def is_boxed(result: Array) -> bool:
    return result.ndim == 1 and result.dtype.hasobject


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _RECYCLE_BYTES or dtype.hasobject:
        return np.empty(shape, dtype) if dtype.kind not in "SU" else np.zeros(shape, dtype)
    return _native.allocate(nbytes).view(dtype).reshape(shape)


def _widened(result: Array, value: Array, where: str) -> Array:
    """`result`, able to take `value`. Only strings may differ in dtype: numbers never mix."""
    kinds = result.dtype.kind + value.dtype.kind
    if value.shape != result.shape[1:] or kinds not in ("SS", "UU"):
        raise _unstackable(where, f"{value.dtype} of shape {value.shape}", result)
    return result.astype(np.promote_types(result.dtype, value.dtype), copy=False)


def _unstackable(where: str, found: str, result: Array) -> DecodeError:
    return DecodeError(
        f"{where} decodes to {found}, but those before it to {result.dtype} of shape "
        f"{result.shape[1:]}, so they do not stack. Make them alike, as rf.Image(channels=3, "
        "size=(224, 224)) does, or get an object array by giving the decoder stack=False "
        "(for a function: rf.Apply(function, stack=False))."
    )
