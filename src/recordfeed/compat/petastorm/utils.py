"""Decoding a row that something else has read, such as Spark. The module's name is Petastorm's."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField
from recordfeed.core.errors import DecodeError

__all__ = ["DecodeFieldError", "decode_row"]

DecodeFieldError = DecodeError  # what the readers raise too


def decode_row(row: Mapping[str, Any], schema: Unischema) -> dict[str, Any]:
    """The values that a row's stored cells stand for. Keys that the schema lacks are dropped."""
    fields = schema.fields
    return {name: _decoded(fields[name], cell) for name, cell in row.items() if name in fields}


def _decoded(field: UnischemaField, cell: Any) -> Any:
    if cell is None:
        return None
    kind = field.numpy_dtype.type if isinstance(field.numpy_dtype, np.dtype) else field.numpy_dtype
    try:
        if field.codec is not None:
            return field.codec.decode(field, cell)
        if not (isinstance(kind, type) and issubclass(kind, np.generic | Decimal)):
            return cell
        return np.array(cell, kind) if field.shape else kind(cell)
    except Exception as error:
        raise DecodeError(f"Field {field.name!r} cannot be decoded: {error!r}.") from error
