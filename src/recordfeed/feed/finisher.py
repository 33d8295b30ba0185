"""From a chunk of Arrow rows to the batches that the user gets: collation and transforms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.collate.batches import VALID, Collator
from recordfeed.core.arrow import to_numpy
from recordfeed.core.errors import DecodeError, Error
from recordfeed.core.keys import derive_key
from recordfeed.core.meter import Meter
from recordfeed.decoders.run import Failure
from recordfeed.feed.assembler import Chunk, Origin, with_valid
from recordfeed.feed.options import FeedOptions


class Mended(NamedTuple):
    """A batch with stand-ins for the true rows in which these values did not decode."""

    batch: Any
    failures: list[Failure]


@dataclass(frozen=True)
class Finisher:
    """Collates and transforms. It pickles, for the processes of a DataLoader."""

    collator: Collator
    options: FeedOptions
    meter: Meter
    skips: bool = False  # whether a value that does not decode may be skipped

    def batches(self, chunk: Chunk, postpone: bool = False) -> Iterator[Any]:
        """Each step's batch, up to the step that fails. If it `skips`, some may be `Mended`."""
        if len(chunk.bounds) == 1:
            return
        started = perf_counter()
        failures: list[Failure] | None = [] if self.skips else None
        try:
            batches = self.collator.split(
                chunk.batch, chunk.bounds, chunk.locate, postpone, failures
            )
        except Error:
            if len(chunk.bounds) == 2:
                raise
        else:
            self.meter.add("decode", perf_counter() - started)
            if failures:
                yield from self._mended(chunk, batches, sorted(failures))
                return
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
            rows = pa.concat_batches([step.batch]) if valid.false_count or self.skips else None
            (result,) = self.batches(step)
            batch, failures = result if type(result) is Mended else (result, [])
            if rows is not None and (valid.false_count or failures) and not has_valid(batch):
                true = np.setdiff1d(np.flatnonzero(to_numpy(valid)), [f.row for f in failures])
                again = step._replace(batch=rows.take(true), bounds=(0, len(true)))
                (batch,) = replace(self, skips=False).batches(again) if len(true) else [None]
            yield Mended(batch, failures) if failures else batch

    def _mended(self, chunk: Chunk, batches: list[Any], failures: list[Failure]) -> Iterator[Any]:
        for step, start, batch in zip(chunk.each(), chunk.bounds, batches, strict=False):
            valid = to_numpy(step.batch[VALID])
            moved = (failure._replace(row=failure.row - start) for failure in failures)
            own = [failure for failure in moved if 0 <= failure.row < len(valid)]
            if len({failure.row for failure in own}) == len(valid):
                batch = self._of_spares(step)
            batch = self._transform(batch, step.origin, step.origin.positions[0])
            own = [failure for failure in own if valid[failure.row]]  # the others are repeats
            yield Mended(batch, own) if own else batch

    def _of_spares(self, step: Chunk) -> Any:
        """The batch for a step that has no good row of its own."""
        if step.spare is None:
            raise DecodeError("Only the process that reads the data can find a stand-in.")
        count = len(step.batch)
        rows = with_valid(step.spare().take(np.zeros(count, np.int64)), np.zeros(count, bool))
        return self.collator.split(rows, step.bounds, step.locate)[0]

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
