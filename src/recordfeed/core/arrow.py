"""Arrow arrays taken apart and gathered, without pyarrow's conversions, which import pandas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Array, Bools, Ints, bounds_of, invert, objects

_OBJECT = np.dtype(object)
_BYTES = (pa.large_binary(), pa.binary())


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


def dtype_of(kind: pa.DataType) -> np.dtype[Any]:
    """The dtype that holds this type exactly; object if NumPy has none."""
    # By id, since an extension type that is defined in Python need not be hashable.
    if code := _WITH_UNITS.get(kind.id):
        return np.dtype(f"{code}[{kind.unit}]")
    return _DTYPES.get(kind.id, _OBJECT)


def gatherable(field: pa.Field, wide_indices: bool = False) -> pa.Field:
    """`field` without the string and binary views that Arrow can neither gather nor always write.

    `wide_indices` gives each dictionary room for the values of many files.
    """
    kind = field.type
    if kind in (pa.string_view(), pa.binary_view()):
        return field.with_type(pa.large_string() if kind == pa.string_view() else pa.large_binary())
    if pa.types.is_dictionary(kind):
        index = pa.int32() if wide_indices and kind.index_type.bit_width < 32 else kind.index_type
        values = gatherable(field.with_type(kind.value_type), wide_indices).type
        return field.with_type(pa.dictionary(index, values, kind.ordered))
    children = [kind.field(i) for i in range(kind.num_fields)]
    changed = [gatherable(child, wide_indices) for child in children]
    if changed == children:
        return field
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(changed))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(*changed[0].type))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(changed[0], getattr(kind, "list_size", -1)))
    return field.with_type(pa.large_list(changed[0])) if is_list(kind) else field


def plain(array: pa.Array) -> pa.Array:
    """The values behind a dictionary, run-end or extension array. A tensor gets a list per axis."""
    kind = array.type
    if isinstance(kind, pa.DictionaryType):
        values = array.dictionary
        if pa.types.is_string_view(values.type):  # as Polars gives; Arrow cannot take from it
            values = values.cast(pa.large_string())
        return plain(values.take(array.indices))
    if isinstance(kind, pa.RunEndEncodedType):
        import pyarrow.compute as pc

        return plain(pc.run_end_decode(array))
    if isinstance(kind, pa.FixedShapeTensorType) and kind.shape:
        return _with_axes(array)
    if isinstance(kind, pa.BaseExtensionType):
        is_bool = kind.extension_name == "arrow.bool8"
        return array.storage.cast(pa.bool_()) if is_bool else plain(array.storage)
    return array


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


def bytes_and_offsets(array: pa.Array) -> tuple[Array, Ints]:
    """The data of an array of strings or bytes, and each value's offset in it, then the end."""
    if array.type.id not in _LARGE:
        array = array.cast(pa.large_binary())
    return np.frombuffer(array.buffers()[2] or b"", np.uint8), offsets_of(array)


def binary_array(data: bytes | Array, offsets: Ints) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def unnest(array: pa.Array) -> tuple[pa.Array, Ints]:
    """The elements of a list or map array, and new offsets into them. A null list is empty.

    A null list of fixed size keeps its slots, which may hold anything.
    """
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        offsets = np.arange(len(array) + 1, dtype=np.int64) * size
        return array.values.slice(array.offset * size, len(array) * size), offsets
    if array.type.id in _VIEWS:
        return array.flatten(), bounds_of(to_numpy(array.sizes) * to_numpy(array.is_valid()))
    stored = offsets_of(array)
    offsets = np.subtract(stored, stored[0], dtype=np.int64)
    values = array.values.slice(int(stored[0]), int(offsets[-1]))
    if (nulls := nulls_of(array)) is not None:
        lengths = np.diff(offsets)
        if lengths[nulls].any():
            values = values.filter(np.repeat(~nulls, lengths))
            offsets[1:] = np.cumsum(np.where(nulls, 0, lengths))
    return values, offsets


def fixed_lists(values: pa.Array, rows: int, axes: Sequence[Any], nulls: Bools | None) -> pa.Array:
    """`values` as `rows` nested lists, of a fixed size for each axis."""
    for depth in reversed(range(len(axes))):
        kind, count = pa.list_(values.type, axes[depth]), rows * math.prod(axes[:depth])
        buffers = [None if depth else validity(nulls)]
        values = pa.Array.from_buffers(kind, count, buffers, children=[values])
    return values


def validity(nulls: Bools | None) -> pa.Buffer | None:
    return None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))


def nulls_of(array: pa.Array) -> Bools | None:
    """Where the array is null, or None if nowhere."""
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.ones(len(array), bool)
    return ~bits(array.buffers()[0], array.offset, len(array))


def bits(buffer: pa.Buffer | None, start: int, count: int) -> Bools:
    """A stretch of a bitmap, as booleans."""
    skip = start % 8
    packed = borrow(buffer, np.dtype(np.uint8), start // 8, (skip + count + 7) // 8)
    return np.unpackbits(packed, bitorder="little")[skip : skip + count].view(bool)


def packed_values(array: pa.Array, size: int) -> Array | None:
    """A view of all the bytes of a binary array, if every value has exactly `size` of them."""
    if array.null_count or array.type not in _BYTES:
        return None
    offsets = offsets_of(array)
    if (np.diff(offsets) != size).any():
        return None
    return borrow(array.buffers()[2], np.dtype(np.uint8), int(offsets[0]), len(array) * size)


def take(batch: pa.RecordBatch, rows: Ints) -> pa.RecordBatch:
    return batch.take(_indices(rows)) if batch.num_columns else no_columns(len(rows))


def gather(batches: Sequence[pa.RecordBatch], owners: Ints, rows: Ints) -> pa.RecordBatch:
    """Row `rows[i]` of batch `owners[i]` for each i, in new memory."""
    first = owners[0] if len(owners) else 0
    if not batches[first].num_columns or (owners == first).all():
        return take(batches[first], rows)
    # As narrow integers, they are sorted by radix.
    order = np.argsort(owners.astype(np.min_scalar_type(len(batches))), kind="stable")
    counts = np.bincount(owners)
    used = np.flatnonzero(counts)
    shares = zip(used.tolist(), np.split(rows[order], np.cumsum(counts[used])[:-1]), strict=True)
    joined = pa.concat_batches([take(batches[owner], share) for owner, share in shares])
    return joined if (owners[1:] >= owners[:-1]).all() else take(joined, invert(order))


def batch_of(arrays: Sequence[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """A batch that has its `rows` even with no columns."""
    return pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else no_columns(rows)


def no_columns(rows: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])


def serialized(batch: pa.RecordBatch) -> pa.Buffer:
    """An Arrow stream of this batch alone, with its schema and dictionaries."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def _indices(rows: Ints) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer])


def _with_axes(array: pa.Array) -> pa.Array:
    kind, storage = array.type, array.storage
    shape, size = kind.shape, storage.type.list_size
    values = storage.values.slice(storage.offset * size, len(storage) * size)
    if kind.permutation:
        order = np.arange(len(values)).reshape(len(array), *shape)
        order = order.transpose(0, *(axis + 1 for axis in kind.permutation))
        values, shape = values.take(_indices(order.ravel())), order.shape[1:]
    return fixed_lists(values, len(array), shape, nulls_of(storage))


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


_NUMBERS = map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in _NUMBERS}
_DTYPES |= {pa.date32().id: np.dtype("M8[D]"), pa.date64().id: np.dtype("M8[ms]")}
_WITH_UNITS = dict.fromkeys(_ids(pa.duration("s"), pa.time32("s"), pa.time64("us")), "m8")
_WITH_UNITS[pa.timestamp("s").id] = "M8"
_LARGE = _ids(pa.large_binary(), pa.large_string(), pa.large_list(pa.null()))
_VIEWS = _ids(pa.list_view(pa.null()), pa.large_list_view(pa.null()))
_LISTS = _VIEWS | _ids(pa.list_(pa.null()), pa.large_list(pa.null()), pa.list_(pa.null(), 1))
_BINARY = _ids(
    *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
    *(pa.string(), pa.large_string(), pa.string_view()),
)
