"""NumPy arrays, and the limit on what one value may decode to."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from recordfeed.core.errors import SchemaError

Array: TypeAlias = npt.NDArray[Any]
Ints: TypeAlias = npt.NDArray[np.int64]
Bools: TypeAlias = npt.NDArray[np.bool_]
Bytes: TypeAlias = npt.NDArray[np.uint8]

MAX_DECODED_BYTES = 1 << 30


def check_size(what: str, nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise ValueError(
            f"{what} would take {nbytes:,} bytes, and the limit is {limit:,}. "
            "If it really is that large, pass a decoder with a higher max_bytes="
        )


def objects(values: Collection[Any]) -> Array:
    """A flat object array, even if the values are themselves sequences of one length."""
    return np.fromiter(values, object, len(values))


def bounds_of(counts: Sequence[int] | Array) -> npt.NDArray[np.int64]:
    """Where each stretch of these lengths starts when they lie end to end, and then the total."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`arange(start, start + count)` for each pair, end to end."""
    bounds = bounds_of(counts)
    out = np.repeat(starts - bounds[:-1], counts)
    out += np.arange(bounds[-1])
    return out


def invert(permutation: Ints) -> Ints:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def changes(values: Array) -> Ints:
    """The positions at which a new run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def runs_of(values: Array) -> list[tuple[int, int]]:
    """The start and stop of each run of equal values."""
    return list(pairwise([*changes(values).tolist(), len(values)]))


def joined(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The same ranges, with those that meet made one."""
    is_apart = starts[1:] != stops[:-1]
    return starts[np.append(True, is_apart)], stops[np.append(is_apart, True)]


def as_ndarray(value: Any) -> npt.NDArray[Any]:
    """Anything with `__array__`, including a PyTorch tensor that NumPy would refuse."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # exact, and NumPy has no bfloat16
    array: npt.NDArray[Any] = np.asanyarray(value)
    if array.dtype.name.startswith(("bfloat16", "float8")):  # from JAX or TensorFlow
        return array.astype(np.float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_bytes(value: Any) -> bytes:
    """The content of a buffer, or the one string in a scalar tensor or array.

    The buffer of a string tensor or an object array holds addresses, and not the strings.
    """
    if type(value) is bytes:
        return value
    view = memoryview(value)
    if view.format == "B":
        return bytes(view)
    array = np.asarray(view)
    if not array.dtype.hasobject and array.dtype.kind != "U":
        return bytes(view)
    if array.ndim or not isinstance(item := array.item(), bytes | str):
        raise TypeError(
            f"Expected one string of bytes, not an array of {array.dtype} with shape "
            f"{array.shape}. Pass each of its strings by itself."
        )
    return item.encode() if isinstance(item, str) else bytes(item)


def refuse_file(name: str, value: Any) -> None:
    """No format stores a path or a Pillow image, so the remedy is the same for all."""
    if isinstance(value, os.PathLike) or hasattr(value, "getpixel"):
        raise SchemaError(
            f"{name!r} holds a {type(value).__name__}, which cannot be stored. Store the file's "
            "bytes, from Path.read_bytes(), or its name as a str. rf.Image decodes such bytes."
        ) from None
