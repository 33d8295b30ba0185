"""The rules about types that hold for every format: the common type, the checked cast, and text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import bounds_of
from recordfeed.core.arrow import dtype_of, is_binary, is_list, leaf_type, plain, to_numpy, unnest
from recordfeed.core.errors import SchemaError

_CONFLICT_KEY = b"recordfeed.conflict"


class CastError(ValueError):
    """A type cannot hold a value. The caller knows the place, and raises a `SchemaError`."""


def common_field(one: pa.Field, other: pa.Field) -> pa.Field | None:
    """The field to which both can be cast, or None. The two have one name.

    Integers with floats give a float, and text with bytes gives bytes. A large integer may not
    fit that float, so bring the values over with `cast`.
    """
    fields = [one, other]
    if pa.types.is_dictionary(one.type) != pa.types.is_dictionary(other.type):
        fields = [
            f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in fields
        ]
    try:
        return pa.unify_schemas([pa.schema([f]) for f in fields], promote_options="permissive")[0]
    except pa.ArrowException:
        return None


def in_conflict(name: str, message: str) -> pa.Field:
    """Stands in a schema for a column with no common type, so that the others can still be read."""
    return pa.field(name, pa.null(), metadata={_CONFLICT_KEY: message})


def conflict_of(field: pa.Field) -> SchemaError | None:
    """What to raise when this column is asked for."""
    message = (field.metadata or {}).get(_CONFLICT_KEY)
    return SchemaError(message.decode()) if message else None


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """`array` as `kind`. A float may be rounded to a narrower one; any other change is a CastError.

    A tensor is made from flat lists, or from a level of lists for each axis.
    """
    if array.type == kind:
        return array
    import pyarrow.compute as pc

    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(kind, cast(_flat(array, kind), kind.storage_type))
    options = pc.CastOptions.safe(kind)
    # Arrow refuses every large integer, even one that the float holds exactly.
    options.allow_float_truncate = pa.types.is_floating(leaf_type(kind))
    try:
        result = array.cast(options=options)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise CastError(str(error)) from None
    _check_numbers(array, result)
    return result


def as_text(data: bytes) -> str | None:
    """`data` as a string if it is text: UTF-8 with no ASCII control character but white space."""
    return data.decode() if _native.is_text(data) else None


def holds_text(array: pa.Array) -> bool:
    """Whether every value of a column of bytes, or of lists of bytes, is text."""
    return all(map(_native.is_text, to_numpy(_leaves(array).drop_null())))


def with_strings(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    """The schema with the named binary columns, or lists of binary, as text."""
    for name in names:
        if name not in schema.names:
            raise SchemaError(f"strings= names {name!r}, but the columns are {schema.names}.")
        field = schema.field(name)
        if (text := text_type(field.type)) is None:
            raise conflict_of(field) or SchemaError(
                f"strings= names {name!r}, which holds {field.type} and not bytes."
            )
        schema = schema.set(schema.get_field_index(name), field.with_type(text))
    return schema


def text_type(kind: pa.DataType) -> pa.DataType | None:
    if kind in (pa.string(), pa.large_string()):
        return kind
    if kind in (pa.binary(), pa.large_binary()):
        return pa.large_string()
    if is_list(kind) and (text := text_type(kind.value_type)) is not None:
        if pa.types.is_large_list(kind):
            return pa.large_list(kind.value_field.with_type(text))
        return pa.list_(kind.value_field.with_type(text), getattr(kind, "list_size", -1))
    return None


def _leaves(array: pa.Array) -> pa.Array:
    array = plain(getattr(array, "storage", array))
    if pa.types.is_map(array.type):
        return unnest(array)[0]
    return _leaves(array.flatten()) if is_list(array.type) else array


def _check_numbers(source: pa.Array, result: pa.Array) -> None:
    """Arrow lets any number into a bool, and lets a float round an integer or overflow."""
    old, new = leaf_type(source.type), leaf_type(result.type)
    if old == new:
        return
    if pa.types.is_nested(old):
        source, result = _leaves(source), _leaves(result)
        fields = dict(zip(source.type.names, source.flatten(), strict=True))
        for name, field in zip(result.type.names, result.flatten(), strict=True):
            _check_numbers(fields.get(name, field), field)
        return
    kinds = dtype_of(old).kind + dtype_of(new).kind
    if kinds not in ("ib", "ub", "fb", "if", "uf", "ff"):
        return
    if kinds == "ff" and new.bit_width > old.bit_width:
        return
    before, after = (to_numpy(_leaves(array).drop_null()) for array in (source, result))
    with np.errstate(all="ignore"):
        changed = np.isinf(after) & ~np.isinf(before)
        if kinds != "ff":
            changed |= after.astype(before.dtype) != before
        if kinds in ("if", "uf"):  # some processors bring 2**63 back as the greatest int64
            changed |= after >= float(np.iinfo(before.dtype).max + 1)
    if changed.any():
        raise CastError(f"{before[changed][0]} would become {after[changed][0]}")


def _flat(array: pa.Array, tensor: pa.FixedShapeTensorType) -> pa.Array:
    """One flat list for each row, from lists that are nested as the tensor's axes are."""
    values = array = plain(array)
    if not (is_list(array.type) and is_list(array.type.value_type)):
        return array
    if tensor.permutation and tensor.permutation != sorted(tensor.permutation):
        raise CastError("a permuted tensor is not made from nested lists")
    for axis, size in enumerate(tensor.shape):
        if not is_list(values.type) or (axis and values.null_count):
            raise CastError(f"a value lacks axis {axis}")
        values = values.drop_null()
        if (np.diff(unnest(values)[1]) != size).any():
            raise CastError(f"axis {axis} of a value does not have {size} elements")
        values = values.flatten()
    offsets = bounds_of(to_numpy(array.is_valid()) * tensor.storage_type.list_size)
    return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())


def dense_leaves(kind: pa.DataType) -> list[bool]:
    """For each leaf of a type, whether it is not bytes and lies in no list of varying length."""
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        return [not (is_binary(leaf_type(kind)) or pa.types.is_null(kind))]
    is_dense = pa.types.is_struct(kind) or getattr(kind, "list_size", 0) > 0
    children = (kind.field(child).type for child in range(kind.num_fields))
    return [is_dense and leaf for child in children for leaf in dense_leaves(child)]
