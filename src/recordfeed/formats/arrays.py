"""Taking Arrow arrays apart for the writers, without the conversions that import pandas."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed.core import arrays
from recordfeed.formats.protocol import Bools, Ints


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


def without_views(type: pa.DataType) -> pa.DataType:
    """`type` with plain strings and bytes for the views that Polars gives, which Arrow can
    neither gather nor always write to Parquet."""
    if pa.types.is_string_view(type):
        return pa.large_string()
    if pa.types.is_binary_view(type):
        return pa.large_binary()
    if pa.types.is_dictionary(type):
        return pa.dictionary(type.index_type, without_views(type.value_type), type.ordered)
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(without_views(field.type)) for field in type])
    if not (is_list(type) and without_views(type.value_type) != type.value_type):
        return type
    item = type.value_field.with_type(without_views(type.value_type))
    return pa.list_(item, type.list_size) if hasattr(type, "list_size") else pa.large_list(item)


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
