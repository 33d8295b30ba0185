"""What one pass over the episodes finds: how long each is, and what its steps are like."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import is_list, nulls_of, unnest
from recordfeed.source.protocol import Decoded, Source
from recordfeed.source.stream import good_rows, has_null
from recordfeed.source.views.base import UnfitRowError
from recordfeed.source.views.lengths import list_lengths, measured, retest_empty

VERSION = 3


class StepSizes(NamedTuple):
    """The least and most values in a step of one column, and its blocks with a null step."""

    least: int = np.iinfo(np.int64).max
    most: int = 0
    nulls: int = 0


class Episodes(NamedTuple):
    """The steps in each episode, and the sizes in each measured column."""

    steps: Ints
    sizes: dict[str, StepSizes]


def measure_episodes(source: Source, schema: pa.Schema) -> Episodes:
    """Measure the columns of `schema`. A damaged episode that may be skipped has no steps."""

    def combine(blocks: Iterator[Episodes]) -> Ints:
        steps, sizes = [], [StepSizes()] * len(schema)
        for block in blocks:
            steps.append(block.steps)
            sizes = list(map(_merged, sizes, block.sizes.values()))
        return np.concatenate([np.ravel(sizes), *steps])

    numbers = measured(source, schema, _measure, combine, "steps", VERSION)
    head, steps = np.split(numbers, [len(StepSizes()) * len(schema)])
    retest_empty(source, schema, np.flatnonzero(steps == 0))
    sizes = map(StepSizes._make, head.reshape(len(schema), -1).tolist())
    return Episodes(steps, dict(zip(schema.names, sizes, strict=True)))


def _measure(decoded: Decoded) -> Episodes:
    batch, names = decoded.batch, decoded.batch.schema.names
    lengths = list_lengths(batch, names)
    most = lengths.max(axis=1, initial=0)
    for row, column in np.argwhere((lengths != most[:, None]) & (lengths >= 0)).tolist():
        raise UnfitRowError(
            row,
            f"has {lengths[row, column]} steps of {names[column]!r} but {most[row]} of "
            f"{names[lengths[row].argmax()]!r}. select() lists of one length first.",
        )
    steps = np.zeros(len(batch) + len(decoded.faults), np.int64)
    steps[good_rows(decoded)] = most
    is_absent = (lengths[most > 0] < 0).any(axis=0)  # such an episode's steps are null
    return Episodes(steps, dict(zip(names, map(_sizes, batch.columns, is_absent), strict=True)))


def _sizes(column: pa.Array, is_absent: bool) -> StepSizes:
    steps = unnest(column)[0]
    any_null = int(is_absent or has_null(steps))
    if not is_list(steps.type) or len(steps) == steps.null_count:
        return StepSizes(nulls=any_null)
    sizes = np.diff(unnest(steps)[1])
    if (nulls := nulls_of(steps)) is not None:
        sizes = sizes[~nulls]
    return StepSizes(int(sizes.min()), int(sizes.max()), any_null)


def _merged(a: StepSizes, b: StepSizes) -> StepSizes:
    return StepSizes(min(a.least, b.least), max(a.most, b.most), a.nulls + b.nulls)
