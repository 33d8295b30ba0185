"""How Arrow types stand for features."""

from __future__ import annotations

from typing import Literal, NamedTuple

import pyarrow as pa

from recordfeed.core.arrow import is_list
from recordfeed.core.errors import SchemaError
from recordfeed.source.metadata import FEATURE_KEY

Kind = Literal["none", "bytes", "float", "int64"]
Shape = Literal["scalar", "fixed", "list", "steps", "payload"]

_STORED = {
    "none": pa.null(),
    "bytes": pa.large_binary(),
    "float": pa.float32(),
    "int64": pa.int64(),
}
_BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.string(), pa.large_string())


class ColumnSpec(NamedTuple):
    """What the native decoder needs to know of a column."""

    feature: str
    kind: Kind
    shape: Shape
    width: int = 1

    def type(self, text: bool = False) -> pa.DataType:
        """The type that the decoder gives or, with `text`, the same with strings for bytes."""
        leaf = pa.large_string() if text else _STORED[self.kind]
        if self.shape == "fixed":
            return pa.list_(leaf, self.width)
        if self.shape == "steps":
            return pa.list_(pa.list_(leaf))
        return pa.list_(leaf) if self.shape == "list" else leaf


def feature_of(field: pa.Field) -> str:
    """The name that the column has in an Example."""
    return str((field.metadata or {}).get(FEATURE_KEY, field.name.encode()).decode())


def column_of(field: pa.Field) -> ColumnSpec:
    """The column to decode in order to fill `field`."""
    feature = feature_of(field)
    sizes, leaf = _unwrap(field.type)
    kind = kind_of(leaf)
    if kind is not None:
        if not sizes:
            return ColumnSpec(feature, kind, "scalar")
        if len(sizes) == 2:
            return ColumnSpec(feature, kind, "steps")
        if len(sizes) == 1 and sizes[0] is None:
            return ColumnSpec(feature, kind, "list")
        if len(sizes) == 1 and sizes[0]:
            return ColumnSpec(feature, kind, "fixed", sizes[0])
    raise SchemaError(
        f"Column {field.name!r} asks for {field.type}, which an Example cannot hold. Use an "
        "integer, bool, float, binary or string type; a list or fixed-shape tensor of one; or a "
        "list of lists for a SequenceExample's feature list."
    )


def _unwrap(type_: pa.DataType) -> tuple[list[int | None], pa.DataType]:
    """The size of each level of lists (None where it varies), and the type inside them."""
    if isinstance(type_, pa.FixedShapeTensorType):
        type_ = type_.storage_type
    sizes = []
    while is_list(type_):
        sizes.append(getattr(type_, "list_size", None))
        type_ = type_.value_type
    return sizes, type_


def kind_of(leaf: pa.DataType) -> Kind | None:
    if pa.types.is_integer(leaf) or pa.types.is_boolean(leaf):
        return "int64"
    if pa.types.is_floating(leaf):
        return "float"
    if leaf in _BYTES_TYPES or pa.types.is_fixed_size_binary(leaf):
        return "bytes"
    return "none" if pa.types.is_null(leaf) else None
