"""Replacing the rows of a batch in which a value did not decode, with no second decoding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordfeed.collate.ragged import Ragged
from recordfeed.core.arrays import Bools, Ints, bounds_of, ranges


def replace_rows(
    outputs: Mapping[str, list[Any]], slices: Sequence[slice], rows: list[int], valid: list[Bools]
) -> None:
    """In each output, put other rows of the same step in place of these, if it has any others."""
    failed = np.zeros(slices[-1].stop, bool)
    failed[rows] = True
    for step, cut in enumerate(slices):
        if (lost := failed[cut]).any() and not lost.all():
            for steps in outputs.values():
                steps[step] = _replaced(steps[step], lost)
            valid[step][lost] = False


def _replaced(column: Any, lost: Bools) -> Any:
    if isinstance(column, dict):
        return {name: _replaced(field, lost) for name, field in column.items()}
    others = np.resize(np.flatnonzero(~lost), lost.sum())
    if isinstance(column, Ragged):
        rows = np.arange(len(lost))
        rows[lost] = others
        return _take(column, rows)
    column[lost] = _take(column, others)
    return column


def _take(column: Any, rows: Ints) -> Any:
    if isinstance(column, dict):
        return {name: _take(field, rows) for name, field in column.items()}
    if isinstance(column, Ragged):
        lengths = column.lengths[rows]
        offsets = bounds_of(lengths)
        inner = ranges(column.offsets[rows], lengths)
        return Ragged(_take(column.values, inner), offsets)
    taken = column[rows]
    if taken.dtype.hasobject:  # a transform may write to each row's array
        for index, value in np.ndenumerate(taken):
            taken[index] = value.copy() if isinstance(value, np.ndarray) else value
    return taken
