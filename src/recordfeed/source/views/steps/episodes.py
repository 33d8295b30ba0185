"""What one pass over the episodes finds: how long each is, and what its steps are like."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import is_list, nulls_of, unnest
from recordfeed.source.block import Decoded
from recordfeed.source.protocol import Source
from recordfeed.source.stream import good_rows, has_null
from recordfeed.source.views.base import UnfitRowError
from recordfeed.source.views.lengths import Lengths, list_lengths, retest_empty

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


class StepCounts(Lengths[Episodes, Episodes]):
    """The three sizes of each column, and then the steps in each episode: none if it is damaged."""

    def __init__(self, source: Source, schema: pa.Schema) -> None:
        super().__init__(source, "Counting steps")
        self._schema, self._head = schema, len(StepSizes()) * len(schema)

    def columns(self) -> pa.Schema:
        return self._schema

    def settings(self) -> object:
        return "steps", VERSION

    def measure(self, decoded: Decoded) -> Episodes:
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
        sizes = map(_sizes, batch.columns, is_absent)
        return Episodes(steps, dict(zip(names, sizes, strict=True)))

    def fold(self, first: int, blocks: Iterable[Episodes]) -> Episodes:
        steps, sizes = [np.zeros(0, np.int64)], [StepSizes()] * len(self._schema)
        for block in blocks:
            steps.append(block.steps)
            sizes = list(map(_merged, sizes, block.sizes.values()))
        return Episodes(np.concatenate(steps), dict(zip(self._schema.names, sizes, strict=True)))

    def join(self, shares: Sequence[Episodes]) -> Ints:
        steps, sizes = self.fold(0, shares)
        return np.concatenate([np.ravel(list(sizes.values())), steps])

    def is_sound(self, numbers: Ints) -> bool:
        return len(numbers) == self._head + self.source.layout().total

    def episodes(self) -> Episodes:
        head, steps = np.split(self.result(), [self._head])
        retest_empty(self.source, self._schema, np.flatnonzero(steps == 0))
        sizes = map(StepSizes._make, head.reshape(len(self._schema), -1).tolist())
        return Episodes(steps, dict(zip(self._schema.names, sizes, strict=True)))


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
