"""Arrays that are stored as their bare bytes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed.core.arrays import Array, as_bytes
from recordfeed.core.arrow import packed_values
from recordfeed.decoders.base import Decoder, checked_axis, checked_dtype


class RawArray(Decoder):
    """The bytes of a row-major array, as `ndarray.tobytes` gives them. Little-endian by default.

        rf.RawArray("float32", shape=(28, 28))
        rf.RawArray("uint8", shape=("height", "width", 3), stack=False)

    Args:
        dtype: The stored type. The result has the machine's byte order.
        shape: Each axis is a number, the name of a feature that holds it, or -1 (once) for
            whatever is left. A single name is a feature that holds the whole shape. The default
            is one axis.
        stack: False gives a batch as an object array, so that shapes may differ.
    """

    def __init__(
        self,
        dtype: npt.DTypeLike,
        shape: Sequence[int | str | None] | int | str = (-1,),
        *,
        stack: bool = True,
    ) -> None:
        stored = checked_dtype(dtype)
        if stored.hasobject or not stored.itemsize:
            raise ValueError(f"RawArray needs a dtype of fixed size, not {stored}.")
        self._stored = stored.newbyteorder("<") if stored.byteorder == "=" else stored
        self._axes: list[int | str | None] | None = None
        known = None
        if isinstance(shape, str):
            self.needs = (shape,)
        else:
            axes = shape if isinstance(shape, Sequence | np.ndarray) else (shape,)
            self._axes = [axis if isinstance(axis, str) else checked_axis(axis) for axis in axes]
            if self._axes.count(None) > 1:
                raise ValueError(f"Only one axis of shape can be unknown, not as in {shape}.")
            self.needs = tuple(axis for axis in self._axes if isinstance(axis, str))
            known = [None if isinstance(axis, str) else axis for axis in self._axes]
        self._declare(stored.newbyteorder("="), known, stack)

    def __call__(self, data: bytes, /, *needed: Any) -> Array:
        return from_bytes(as_bytes(data), self._stored, self._resolve(needed))

    def view(self, values: pa.Array) -> Array | None:
        known = [axis for axis in self.shape or () if axis is not None]
        if len(known) != len(self.shape or ()) or self.needs or self._stored != self.dtype:
            return None
        data = packed_values(values, math.prod(known) * self._stored.itemsize)
        if data is None or self._stored.kind == "b":  # a stored bool may be any byte
            return None
        return np.require(data.view(self._stored).reshape(len(values), *known), requirements="A")

    def _resolve(self, needed: Sequence[Any]) -> list[int | None]:
        try:
            if self._axes is None:
                return [checked_axis(axis) for axis in np.atleast_1d(needed[0]).tolist()]
            sizes = iter(needed)
            return [operator.index(next(sizes)) if isinstance(a, str) else a for a in self._axes]
        except TypeError:
            found = dict(zip(self.needs, needed, strict=True))
            raise ValueError(f"its shape must be whole numbers, but comes from {found}") from None


def from_bytes(data: bytes, dtype: np.dtype[Any], shape: Sequence[int | None]) -> Array:
    """A writable array in the machine's byte order. One axis may be None, for what is left."""
    known = [axis for axis in shape if axis is not None]
    unit = math.prod(known) * dtype.itemsize
    rest = len(data) // unit if None in shape and unit else 1
    if len(data) != unit * rest or min(known, default=0) < 0 or len(shape) > len(known) + 1:
        raise ValueError(f"its {len(data)} bytes are not {dtype.name} of shape {tuple(shape)}")
    stored = np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype)
    return stored.reshape([rest if a is None else a for a in shape]).astype(dtype.newbyteorder("="))
