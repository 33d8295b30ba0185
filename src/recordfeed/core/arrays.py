"""NumPy views of Arrow's memory, and the limit on what one value may decode to."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Array: TypeAlias = npt.NDArray[Any]
Ints: TypeAlias = npt.NDArray[np.int64]
Bools: TypeAlias = npt.NDArray[np.bool_]

MAX_DECODED_BYTES = 1 << 30


def check_size(what: str, nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise ValueError(
            f"{what} would take {nbytes:,} bytes, and the limit is {limit:,}. "
            "If it really is that large, pass a decoder with a higher max_bytes="
        )


def is_binary(kind: pa.DataType) -> bool:
    """Whether values of this type are bytes or text."""
    return kind.id in _BINARY


def is_list(kind: pa.DataType) -> bool:
    """Whether values of this type are lists, of fixed size or not."""
    return kind.id in _LISTS


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """The type under all levels of lists, dictionaries and extensions."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_type(kind.storage_type)
    return leaf_type(kind.value_type) if is_list(kind) or pa.types.is_dictionary(kind) else kind


def objects(values: Collection[Any]) -> Array:
    """A flat object array, even if the values are themselves sequences of one length."""
    return np.fromiter(values, object, len(values))


def bounds_of(counts: Sequence[int] | Array) -> npt.NDArray[np.int64]:
    """Where each stretch of these lengths starts when they lie end to end, and then the total."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def borrow(buffer: pa.Buffer | None, dtype: np.dtype[Any], start: int, count: int) -> Array:
    """A writable view of `count` items from item `start`. Write only if the memory is yours.

    Arrow marks every imported buffer read-only, so the buffer protocol will not do.
    """
    if buffer is None or not count:
        return np.empty(0, dtype)
    return np.asarray(_Memory(buffer, dtype, start, count))


def offsets_of(array: pa.Array) -> Array:
    """The offsets of a list, map, binary or string array, as stored: they need not start at 0."""
    if not len(array):
        return np.zeros(1, np.int64)
    dtype = np.dtype(np.int64 if array.type.id in _LARGE else np.int32)
    return borrow(array.buffers()[1], dtype, array.offset, len(array) + 1)


def unnest(array: pa.Array) -> tuple[pa.Array, npt.NDArray[np.int64]]:
    """The elements of a list or map array, and new offsets into them. A null list is empty.

    A null list of fixed size keeps its slots, which may hold anything.
    """
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        offsets = np.arange(len(array) + 1, dtype=np.int64) * size
        return array.values.slice(array.offset * size, len(array) * size), offsets
    stored = offsets_of(array)
    offsets = np.subtract(stored, stored[0], dtype=np.int64)
    values = array.values.slice(int(stored[0]), int(offsets[-1]))
    if (nulls := nulls_of(array)) is not None:
        lengths = np.diff(offsets)
        if lengths[nulls].any():
            values = values.filter(np.repeat(~nulls, lengths))
            offsets[1:] = np.cumsum(np.where(nulls, 0, lengths))
    return values, offsets


def nulls_of(array: pa.Array) -> npt.NDArray[np.bool_] | None:
    """Where the array is null, or None if nowhere."""
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.ones(len(array), bool)
    return ~bits(array.buffers()[0], array.offset, len(array))


def bits(buffer: pa.Buffer | None, start: int, count: int) -> npt.NDArray[np.bool_]:
    """A stretch of a bitmap, as booleans."""
    skip = start % 8
    packed = borrow(buffer, np.dtype(np.uint8), start // 8, (skip + count + 7) // 8)
    return np.unpackbits(packed, bitorder="little")[skip : skip + count].view(bool)


def packed_values(array: pa.Array, size: int) -> Array | None:
    """A view of all the bytes of a binary array, if every value has exactly `size` of them."""
    if array.null_count or array.type not in (pa.binary(), pa.large_binary()):
        return None
    offsets = offsets_of(array)
    if (np.diff(offsets) != size).any():
        return None
    return borrow(array.buffers()[2], np.dtype(np.uint8), int(offsets[0]), len(array) * size)


class _Memory:
    """Keeps an Arrow buffer alive for as long as the array that was made from it."""

    __slots__ = ("__array_interface__", "_buffer")

    def __init__(self, buffer: pa.Buffer, dtype: np.dtype[Any], start: int, count: int) -> None:
        if (start + count) * dtype.itemsize > buffer.size:
            raise ValueError("An Arrow buffer is shorter than its array says.")
        self._buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "typestr": dtype.str,
            "shape": (count,),
            "data": (buffer.address + start * dtype.itemsize, False),
        }


def _ids(*kinds: pa.DataType) -> frozenset[int]:
    return frozenset(kind.id for kind in kinds)


_LARGE = _ids(pa.large_binary(), pa.large_string(), pa.large_list(pa.null()))
_LISTS = _ids(pa.list_(pa.null()), pa.large_list(pa.null()), pa.list_(pa.null(), 1))
_BINARY = _ids(
    *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
    *(pa.string(), pa.large_string(), pa.string_view()),
)
