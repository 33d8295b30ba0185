"""Arrow data as the formats take it apart, without the conversions that import pandas."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed.core import arrays
from recordfeed.core.arrays import Bools, Ints


def is_list(type: pa.DataType) -> bool:
    """Unlike the readers, which never make one, the writers take a list view too."""
    return arrays.is_list(type) or isinstance(type, pa.ListViewType | pa.LargeListViewType)


def unwrapped(array: pa.Array) -> pa.Array:
    """The plain values behind a dictionary, run-end or extension array."""
    if isinstance(array, pa.DictionaryArray):
        values = array.dictionary
        if pa.types.is_string_view(values.type):  # as Polars gives; Arrow cannot take from it
            values = values.cast(pa.large_string())
        return unwrapped(values.take(array.indices))
    if isinstance(array, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        return unwrapped(pc.run_end_decode(array))
    if isinstance(array, pa.ExtensionArray):
        return unwrapped(array.storage)
    return array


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


def validity(array: pa.Array) -> Bools | None:
    """True for each value that is not null; None if all are so."""
    nulls = arrays.nulls_of(array)
    return None if nulls is None else ~nulls


def lengths(lists: pa.Array) -> Ints:
    """How many values each list gives to `lists.flatten()`: none if it is null."""
    import pyarrow.compute as pc

    counts = numbers(pc.list_value_length(lists)).astype(np.int64)
    valid = validity(lists)
    return counts if valid is None else counts * valid


def numbers(array: pa.Array) -> npt.NDArray[Any]:
    """The values of an array of booleans, integers or floats; arbitrary where it is null."""
    type = array.type
    if pa.types.is_boolean(type):
        return arrays.bits(array.buffers()[1], array.offset, len(array))
    code = "f" if pa.types.is_floating(type) else "i" if pa.types.is_signed_integer(type) else "u"
    dtype = np.dtype(f"{code}{type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def no_columns(rows: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])


def serialized(batch: pa.RecordBatch) -> pa.Buffer:
    """An Arrow stream of this batch alone, with its schema and dictionaries."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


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
