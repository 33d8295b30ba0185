"""How each field crosses into TensorFlow: its type there, and its values as NumPy arrays."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import tensorflow as tf

from recordfeed.compat.petastorm._description import is_encoded
from recordfeed.compat.petastorm.unischema import UnischemaField
from recordfeed.core.arrays import Array, as_bytes, objects

_WIDER = {"uint16": "int32", "uint32": "int64", "datetime64": "int64", "timedelta64": "int64"}
_REMEDY = "Change it in a TransformSpec, or leave it out with schema_fields."


@dataclass(frozen=True)
class Crossing:
    """One field. Many values cross as one dense array or, if `varies`, flattened with shapes."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    varies: bool

    @classmethod
    def of(cls, field: UnischemaField, batched: bool, ragged: bool = False) -> Crossing:
        if batched and is_encoded(field):  # a batch reader applies no codec
            return cls(field.name, np.dtype(object), (), False)
        shape, dtype = tuple(field.shape or ()), np.dtype(field.numpy_dtype)
        if field.numpy_dtype is Decimal or dtype.kind in "SU":
            dtype = np.dtype(object)
        elif dtype.kind in "OV":
            raise ValueError(f"Field {field.name!r} has a type that TensorFlow lacks. {_REMEDY}")
        else:
            dtype = np.dtype(_WIDER.get(dtype.type.__name__, dtype))
        return cls(field.name, dtype, shape, ragged or (None in shape and not batched))

    @property
    def tf_dtype(self) -> Any:
        return tf.string if self.dtype.hasobject else tf.as_dtype(self.dtype)

    @property
    def signature(self) -> list[tuple[Any, tuple[int | None, ...]]]:
        """The type and shape of each array that `pack` gives."""
        if self.varies:
            return [(self.tf_dtype, (None,)), (tf.int64, (None, len(self.shape)))]
        return [(self.tf_dtype, (None, *self.shape))]

    def pack(self, cells: Sequence[Any] | Array) -> list[Array]:
        """A batch reader's column, or a field's value in each of several rows."""
        if isinstance(cells, np.ndarray) and not cells.dtype.hasobject and not self.varies:
            return [self._checked(self._cast(cells), 1)]
        if any(cell is None for cell in cells):
            raise self._null_error()
        if self.varies:
            arrays = [self.one(cell) for cell in cells]
            shapes = np.array([array.shape for array in arrays], np.int64)
            return [np.concatenate([array.ravel() for array in arrays]), shapes]
        if self.dtype.hasobject and not self.shape:
            return [self._cast(objects(list(cells)))]
        if not self.shape and isinstance(cells[0], np.datetime64):
            return [np.array(cells).astype(np.int64)]  # in its own unit, as Petastorm has it
        try:
            stacked = np.array(cells if isinstance(cells, tuple) else list(cells))
        except ValueError:
            raise ValueError(
                f"Field {self.name!r} varies in shape. Declare the axis as None; for "
                f"make_batch_reader, pad it in a TransformSpec or pass ragged=[{self.name!r}]."
            ) from None
        return [self._checked(self._cast(stacked), 1)]

    def one(self, cell: Any) -> Array:
        return self._checked(self._cast(np.asarray(cell)), 0)

    def _cast(self, values: Array) -> Array:
        if values.dtype.hasobject:
            if any(value is None for value in values.flat):
                raise self._null_error()
            if values.size and isinstance(values.flat[0], datetime.date):
                values = values.astype("datetime64[ns]")
        if self.dtype.hasobject:
            texts = [_text(value) for value in values.ravel().tolist()]
            return objects(texts).reshape(values.shape)
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[ns]")
        return values.astype(self.dtype, copy=False)

    def _checked(self, values: Array, leading: int) -> Array:
        shape = values.shape[leading:]
        axes = zip(self.shape, shape, strict=False)
        if len(shape) != len(self.shape) or any(want not in (None, size) for want, size in axes):
            raise ValueError(
                f"Field {self.name!r} has shape {shape}, but the schema says {self.shape}. If a "
                "transform changes it, say so in the TransformSpec's edit_fields."
            )
        return values

    def _null_error(self) -> RuntimeError:
        return RuntimeError(
            f"Field {self.name!r} is None, which a tensor cannot hold. Drop such rows with a "
            "predicate, or fill the value in a TransformSpec."
        )


def _text(value: Any) -> bytes:
    value = str(value.normalize()) if isinstance(value, Decimal) else value
    return value.encode() if isinstance(value, str) else as_bytes(value)
