"""The descriptions of features that the parsers take, checked as TensorFlow checks them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from recordfeed.formats.example.schema import Kind

float32 = np.dtype(np.float32)
int64 = np.dtype(np.int64)
string = np.dtype(object)


class FixedLenFeature(NamedTuple):
    """A feature with exactly as many values as `shape` holds. Required unless it has a default."""

    shape: Any
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature with any number of values, parsed to a `SparseTensorValue`."""

    dtype: Any


class FixedLenSequenceFeature(NamedTuple):
    """Any number of blocks of `shape`, padded to the batch's longest with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class SparseTensorValue(NamedTuple):
    """The three arrays of a `tf.SparseTensor`."""

    indices: npt.NDArray[np.int64]
    values: npt.NDArray[Any]
    dense_shape: npt.NDArray[np.int64]


@dataclass(frozen=True)
class Spec:
    """Any of the three descriptions, with its type, shape and default settled."""

    name: str
    layout: Literal["fixed", "sparse", "sequence"]
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    default: npt.NDArray[Any] | None = None
    allow_missing: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> Kind:
        return "bytes" if self.dtype == string else "int64" if self.dtype == int64 else "float"

    @property
    def type_name(self) -> str:
        return "string" if self.dtype == string else self.kind


_LAYOUTS: dict[str, Literal["fixed", "sparse", "sequence"]] = {
    "FixedLenFeature": "fixed",
    "VarLenFeature": "sparse",
    "FixedLenSequenceFeature": "sequence",
}


def settle(features: Mapping[str, Any] | None) -> list[Spec]:
    return [_settle(name, feature) for name, feature in (features or {}).items()]


def _settle(name: str, feature: Any) -> Spec:
    # By name, so that TensorFlow's own descriptions work too.
    layout = _LAYOUTS.get(type(feature).__name__)
    if layout is None:
        raise ValueError(
            f"Unsupported {type(feature).__name__} for {name!r}: use {', '.join(_LAYOUTS)}."
        )
    dtype = _dtype(name, feature.dtype)
    if layout == "sparse":
        return Spec(name, layout, dtype)
    shape = _shape(name, feature.shape)
    default = _default(name, feature.default_value, dtype, shape if layout == "fixed" else ())
    return Spec(name, layout, dtype, shape, default, getattr(feature, "allow_missing", True))


def _dtype(name: str, dtype: Any) -> np.dtype[Any]:
    if dtype is None:
        raise ValueError(f"Missing type for feature {name}.")
    given = getattr(dtype, "name", dtype)
    if given in ("string", str, bytes):
        return string
    settled: np.dtype[Any] = np.dtype(given)
    if settled.kind in "SUO":
        return string
    if settled not in (float32, int64):
        raise ValueError(f"Feature {name} has type {settled}: use float32, int64 or string.")
    return settled


def _shape(name: str, shape: Any) -> tuple[int, ...]:
    if shape is None:
        raise ValueError(f"Missing shape for feature {name}.")
    sizes = list(shape) if np.iterable(shape) else [shape]
    if any(size is None or size < 1 for size in sizes):
        raise ValueError(
            f"All dimensions of shape for feature {name} need to be known and positive, "
            f"but it is {sizes}. For a varying length, use FixedLenSequenceFeature."
        )
    return tuple(map(int, sizes))


def _default(
    name: str, value: Any, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> npt.NDArray[Any] | None:
    if value is None:
        return None
    if dtype == string:
        items = np.array(value, object).ravel().tolist()
        fits = all(isinstance(item, str | bytes) for item in items)
        values = np.array(
            [item.encode() if isinstance(item, str) else item for item in items], object
        )
    else:
        values = np.asarray(value)
        fits = values.dtype.kind in ("biuf" if dtype == float32 else "biu")
    if values.size != math.prod(shape):
        raise ValueError(
            f"The default_value of feature {name} has {values.size} values, "
            f"and shape {list(shape)} needs {math.prod(shape)}."
        )
    if not fits:
        raise TypeError(f"The default_value of feature {name} does not have its type: {value!r}.")
    return values.astype(dtype).ravel()
