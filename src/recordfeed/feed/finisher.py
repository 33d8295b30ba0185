"""From a chunk of Arrow rows to the batches that the user gets: collation and transforms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from recordfeed.collate.batches import VALID, Collator
from recordfeed.core.errors import Error
from recordfeed.core.keys import derive_key
from recordfeed.core.meter import Meter
from recordfeed.feed.assembler import Chunk, Origin
from recordfeed.feed.options import FeedOptions


@dataclass(frozen=True)
class Finisher:
    """Collates and transforms. It pickles, for the processes of a DataLoader."""

    collator: Collator
    options: FeedOptions
    meter: Meter

    def batches(self, chunk: Chunk, postpone: bool = False) -> Iterator[Any]:
        """Each step's batch, up to the step that fails."""
        if len(chunk.bounds) == 1:
            return
        started = perf_counter()
        try:
            batches = self.collator.split(chunk.batch, chunk.bounds, chunk.locate, postpone)
        except Error:
            if len(chunk.bounds) == 2:
                raise
        else:
            self.meter.add("decode", perf_counter() - started)
            if not self.options.transforms:
                yield from batches
                return
            # Not map(), which would take a transform's StopIteration for the end of the batches.
            for batch, position in zip(batches, chunk.origin.positions, strict=False):
                yield self._transform(batch, chunk.origin, position)
            return
        for step in chunk.each():
            yield from self.batches(step)

    def to_store(self, chunk: Chunk) -> Iterator[Any]:
        """As `batches`, but one that has lost `_valid` is made again, from its true rows alone.

        A transform may move rows, so only it can tell which of its results they gave. With no
        true row, the batch is None.
        """
        if not self.options.transforms or VALID not in chunk.batch.schema.names:
            yield from self.batches(chunk)
            return
        for step in chunk.each():
            valid = step.batch[VALID]
            # A copy, taken before the transform can write to the rows.
            true = step.batch.filter(valid) if valid.false_count else None
            (batch,) = self.batches(step)
            if true is not None and not has_valid(batch):
                again = step._replace(batch=true, bounds=(0, len(true)))
                (batch,) = self.batches(again) if len(true) else [None]
            yield batch

    def _transform(self, batch: Any, origin: Origin, position: int) -> Any:
        options, started = self.options, perf_counter()
        try:
            if options.transform:
                batch = _returned(options.transform(batch), "transform")
            if options.random_transform:
                first = origin.passed + position + origin.rank.rank * options.batch_size
                key = derive_key("transform", options.seed, origin.epoch, first)
                rng = np.random.default_rng(key)
                batch = _returned(options.random_transform(batch, rng), "random_transform")
        except Exception as error:
            error.add_note(
                f"In the feed's transform, at epoch {origin.epoch}, step "
                f"{position // origin.positions.step}, on rank {origin.rank}."
            )
            raise
        self.meter.add("transform", perf_counter() - started)
        return batch


def has_valid(batch: Any) -> bool:
    """Whether a batch has `_valid`, itself or in one of its parts."""
    if isinstance(batch, Mapping):
        return VALID in batch or any(map(has_valid, batch.values()))
    if isinstance(batch, tuple | list):
        return any(map(has_valid, batch))
    names = getattr(batch, "column_names", None) or getattr(batch, "columns", ())
    return hasattr(batch, VALID) or VALID in names


def _returned(batch: Any, name: str) -> Any:
    if batch is None:
        raise TypeError(f"{name} returned None. It must return the batch.")
    return batch
