"""Decoded list columns in the dense, padded and sparse layouts that TensorFlow's parsers give."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed.compat.tensorflow._specs import SparseTensorValue, Spec
from recordfeed.compat.tensorflow.errors import InvalidArgumentError
from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import nulls_of, to_numpy


def lengths(lists: pa.ListArray) -> Ints:
    offsets = to_numpy(lists.offsets)
    return np.asarray(offsets[1:] - offsets[:-1], np.int64)


def feature(spec: Spec, lists: pa.ListArray) -> Any:
    counts, values = lengths(lists), _values(lists.values)
    if spec.layout == "sparse":
        return _sparse(values, counts)
    if spec.layout == "sequence":
        _check_counts(spec, counts % spec.size != 0, counts, "a multiple of ")
        return _padded(spec, values, counts // spec.size)
    if (absent := nulls_of(lists)) is None:
        _check_counts(spec, counts != spec.size, counts)
        return values.reshape(len(lists), *spec.shape)
    _check_counts(spec, ~absent & (counts != spec.size), counts)
    if spec.default is None:
        raise InvalidArgumentError(
            f"Feature: {spec.name} (data type: {spec.type_name}) is required but could not be "
            f"found. Index: {absent.argmax()}."
        )
    filled = np.tile(spec.default, (len(lists), 1))
    filled[~absent] = values.reshape(-1, spec.size)
    return filled.reshape(len(lists), *spec.shape)


def feature_list(spec: Spec, lists: pa.ListArray) -> Any:
    steps, counts = lengths(lists), lengths(lists.values)
    values = _values(lists.values.values)
    if spec.layout == "sparse":
        return _sparse(values, steps, counts)
    if not spec.allow_missing and (absent := nulls_of(lists)) is not None:
        raise InvalidArgumentError(
            f"Feature list '{spec.name}' is required but could not be found. "
            f"Index: {absent.argmax()}. Pass allow_missing=True to read it as empty."
        )
    if (wrong := counts != spec.size).any():
        row, step = _positions(steps)[wrong.argmax()]
        raise InvalidArgumentError(
            f"Key: {spec.name}, Index: {row}, step {step}. Number of values != expected. "
            f"Values size: {counts[wrong][0]} but output shape: {list(spec.shape)}"
        )
    return _padded(spec, values, steps)


def _values(values: pa.Array) -> npt.NDArray[Any]:
    return to_numpy(values).copy()  # a view would keep every feature's memory alive


def _check_counts(spec: Spec, wrong: npt.NDArray[np.bool_], counts: Ints, how: str = "") -> None:
    if wrong.any():
        row = wrong.argmax()
        raise InvalidArgumentError(
            f"Key: {spec.name}, Index: {row}. Can't parse serialized Example: it has "
            f"{counts[row]} values, and shape {list(spec.shape)} needs {how}{spec.size}."
        )


def _padded(spec: Spec, values: npt.NDArray[Any], steps: Ints) -> npt.NDArray[Any]:
    longest = steps.max(initial=0)
    zero = b"" if spec.kind == "bytes" else 0
    dense = np.empty((len(steps), longest, *spec.shape), spec.dtype)
    dense.fill(zero if spec.default is None else spec.default[0])
    dense[np.arange(longest) < steps[:, None]] = values.reshape(-1, *spec.shape)
    return dense


def _positions(counts: Ints) -> Ints:
    """For each value in lists of these lengths, its list and its place in that list."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return np.column_stack([rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]])


def _sparse(values: npt.NDArray[Any], *levels: Ints) -> SparseTensorValue:
    indices = _positions(levels[0])
    for counts in levels[1:]:
        inner = _positions(counts)
        indices = np.column_stack([indices[inner[:, 0]], inner[:, 1]])
    shape = [len(levels[0]), *(counts.max(initial=0) for counts in levels)]
    return SparseTensorValue(indices, values, np.array(shape, np.int64))
