"""From the flat lists that an Example stores to the shapes that TFDS declares."""

from __future__ import annotations

import json
import math

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Bools, Ints, bounds_of
from recordfeed.core.arrow import borrow, fixed_lists, is_list, nulls_of, unnest, validity
from recordfeed.decoders.base import Shape
from recordfeed.formats.tfds.features import FEATURES, Feature
from recordfeed.source.metadata import DECLARED_KEY, LABELS_KEY
from recordfeed.source.views.base import UnfitRowError


class FeatureColumn:
    """How one feature is stored, and how to rebuild it.

    A feature in one sequence is stored as one tensor with a further axis. In several, its values
    are stored flat, beside the row lengths of each sequence but the outermost.
    """

    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self._sequences = feature.sequences if len(feature.sequences) > 1 else ()
        axes = ((None,) if self._sequences else feature.sequences) + feature.shape
        # Nothing tells how to divide values between two unknown axes, or along an empty one.
        self._axes: Shape = (None,) if axes.count(None) > 1 or 0 in axes else axes
        self._size = math.prod(axis or 1 for axis in self._axes)

        key = f"{feature.name}/value" if feature.rank else feature.name
        suffix = "/ragged_flat_values" if self._sequences else ""
        self._values, self._shapes = key + suffix, f"{feature.name}/shape{suffix}"
        self._lengths = [f"{key}/ragged_row_lengths_{n}" for n in range(len(self._sequences) - 1)]

    def field(self) -> pa.Field:
        feature = self._feature
        kind = feature.leaf
        if feature.rank:
            kind = pa.struct({"shape": pa.list_(pa.int64(), feature.rank), "value": kind})
        for axis in reversed(self._sequences + self._axes[bool(self._sequences) :]):
            kind = pa.list_(kind, -1 if axis is None else axis)
        metadata = {DECLARED_KEY: feature.declared}
        if feature.labels:
            metadata[LABELS_KEY] = json.dumps(feature.labels)
        return pa.field(feature.name, kind, metadata=metadata)

    def stored(self) -> list[pa.Field]:
        """The features to read from the Example."""
        leaf, rank = self._feature.leaf, self._feature.rank
        leaf = pa.int64() if leaf == pa.uint64() else leaf  # it wraps round, so no cast will do
        fixed = None not in self._axes
        kind = pa.list_(leaf, self._size if fixed else -1) if self._axes else leaf
        fields = [pa.field(self._values, kind)]
        if rank:
            fields += [
                pa.field(self._shapes, pa.list_(pa.int64(), self._size * rank if fixed else -1))
            ]
        return fields + [pa.field(key, pa.list_(pa.int64())) for key in self._lengths]

    def build(self, batch: pa.RecordBatch) -> pa.Array:
        """The column. Raises `UnfitRowError` for a row that does not have the declared shape."""
        stored = batch.column(self._values)
        rows, nulls = len(stored), nulls_of(stored)
        values, offsets = unnest(stored) if is_list(stored.type) else (stored, np.arange(rows + 1))
        if self._feature.leaf == pa.uint64():
            values = values.view(pa.uint64())
        if self._feature.rank:
            values = self._with_shapes(values, offsets, batch)
        if None not in self._axes:
            return fixed_lists(values, rows, self._axes, nulls)
        self._require(np.diff(offsets) % self._size == 0)
        at = self._axes.index(None)
        outer, inner = self._axes[:at], self._axes[at + 1 :]
        copies = math.prod(axis or 1 for axis in outer)
        values = fixed_lists(values, len(values) * copies // self._size, inner, None)
        counts = np.diff(offsets) // self._size
        if self._sequences:
            return self._ragged(values, counts, batch, nulls)
        if not outer:
            return _variable(values, counts, nulls)
        return fixed_lists(_variable(values, np.repeat(counts, copies), None), rows, outer, nulls)

    def _ragged(
        self, values: pa.Array, counts: Ints, batch: pa.RecordBatch, nulls: Bools | None
    ) -> pa.Array:
        """`counts` is how many of `values` each row has, at each level in turn."""
        for key, axis in zip(self._lengths[::-1], self._sequences[::-1], strict=False):
            stored, offsets = unnest(batch.column(key))
            lengths = borrow(stored.buffers()[1], np.dtype(np.int64), stored.offset, len(stored))
            wrong = (lengths < 0) | (lengths > len(values)) if axis is None else lengths != axis
            fits = np.diff(bounds_of(lengths * ~wrong)[offsets]) == counts
            self._require(fits & (np.diff(bounds_of(wrong)[offsets]) == 0))
            values, counts = _level(values, lengths, axis, None), np.diff(offsets)
        if (axis := self._sequences[0]) is not None:
            self._require(counts == axis)
        return _level(values, counts, axis, nulls)

    def _with_shapes(self, values: pa.Array, offsets: Ints, batch: pa.RecordBatch) -> pa.Array:
        rank = self._feature.rank
        axes, bounds = unnest(batch.column(self._shapes))
        self._require(np.diff(bounds) == np.diff(offsets) * rank)
        shapes = fixed_lists(axes, len(values), (rank,), None)
        mask = values.is_null() if values.null_count else None
        return pa.StructArray.from_arrays([shapes, values], ["shape", "value"], mask=mask)

    def _require(self, fits: Bools) -> None:
        if not fits.all():
            raise UnfitRowError(
                int(fits.argmin()),
                f"has values in {self._feature.name!r} that do not make the shape that {FEATURES} "
                f"declares ({self._feature.declared}). Leave it out with select().",
            )


def _level(values: pa.Array, lengths: Ints, axis: int | None, nulls: Bools | None) -> pa.Array:
    if axis is None:
        return _variable(values, lengths, nulls)
    return fixed_lists(values, len(lengths), (axis,), nulls)


def _variable(values: pa.Array, lengths: Ints, nulls: Bools | None) -> pa.Array:
    buffers = [validity(nulls), pa.py_buffer(bounds_of(lengths).astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(values.type), len(lengths), buffers, children=[values])
