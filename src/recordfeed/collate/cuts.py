"""Cutting a column of many steps into a view for each. This holds the GIL, so it is kept short."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.collate.ragged import Ragged
from recordfeed.core.arrays import Array
from recordfeed.core.arrow import borrow, dtype_of


class Slices(list[slice]):
    """Adjacent slices. If all have one `size`, iterating over an axis is faster than slicing."""

    size = 0

    @classmethod
    def between(cls, bounds: Iterable[int]) -> Slices:
        slices = cls(itertools.starmap(slice, itertools.pairwise(bounds)))
        sizes = {each.stop - each.start for each in slices}
        slices.size = sizes.pop() if len(sizes) == 1 and len(slices) > 4 else 0
        return slices


class Dense(NamedTuple):
    """A type of numbers, or of fixed lists of them. With no null, it needs no conversion."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, kind: pa.DataType) -> Dense | None:
        shape = []
        while pa.types.is_fixed_size_list(kind):
            shape.append(kind.list_size)
            kind = kind.value_type
        dtype = dtype_of(kind)
        return cls(dtype, tuple(shape)) if dtype.kind in "iuf" else None

    def view(self, array: pa.Array) -> Array | None:
        """What `convert` gives, in a fifth of the time; None if there may be a null."""
        rows, start, count = len(array), array.offset, len(array)
        for size in self.shape:
            if array.null_count:
                return None
            array = array.values
            start, count = start * size + array.offset, count * size
        if array.null_count:
            return None
        values = borrow(array.buffers()[1], self.dtype, start, count)
        return values.reshape(rows, *self.shape) if self.shape else values


def cut(column: Any, slices: Slices) -> list[Any]:
    """The rows of each slice, from an array, a `Ragged` or a dict of them."""
    if isinstance(column, dict):
        fields = [cut(field, slices) for field in column.values()]
        return [{k: f[i] for k, f in zip(column, fields, strict=True)} for i in range(len(slices))]
    if isinstance(column, Ragged):
        return _cut_ragged(column, slices) if slices else []
    if not slices.size:
        return list(map(column.__getitem__, slices))
    rows = column[slices[0].start : slices[-1].stop]
    return list(rows.reshape(len(slices), slices.size, *column.shape[1:]))


def _cut_ragged(column: Ragged, slices: Slices) -> list[Ragged]:
    offsets: Array = column.offsets
    edges = offsets[[slices[0].start, *(each.stop for each in slices)]]
    values = cut(
        column.values, Slices(itertools.starmap(slice, itertools.pairwise(edges.tolist())))
    )
    if not slices.size:
        parts = [offsets[each.start : each.stop + 1] for each in slices]
        return [Ragged(each, part - part[0]) for each, part in zip(values, parts, strict=True)]
    own = np.zeros((len(slices), slices.size + 1), np.int64)
    ends = offsets[slices[0].start + 1 : slices[-1].stop + 1].reshape(len(slices), slices.size)
    np.subtract(ends, edges[:-1, None], out=own[:, 1:])
    return list(map(Ragged, values, own))
