"""The lengths that a plan rests on. Nothing stores them, so they are measured once."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import nulls_of, unnest
from recordfeed.source.block import Decoded, Fault
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.views.base import UnfitRowError, until_unfit
from recordfeed.source.views.measure import B, Measure, S

# Ends each message about a record that is not as it was measured.
STALE_KEY = (
    "A function given to map() must give the same row every time, and needs a new key= whenever "
    "it changes."
)
_RETESTED = 256


def list_lengths(batch: pa.RecordBatch, names: Sequence[str]) -> Ints:
    """The length of each row's list in each of these columns, as (row, column); -1 for a null."""
    lengths = np.empty((len(names), len(batch)), np.int64)
    for column, name in zip(lengths, names, strict=True):
        column[:] = np.diff(unnest(batch.column(name))[1])
        if (nulls := nulls_of(batch.column(name))) is not None:
            column[nulls] = -1
    return lengths.T


def retest_empty(source: Source, schema: pa.Schema, records: Ints) -> None:
    """No row reads records that were measured as empty, so a stale key would go unseen there."""

    def check(decoded: Decoded) -> Sequence[Fault]:
        for row, _ in np.argwhere(list_lengths(decoded.batch, schema.names) > 0).tolist():
            raise UnfitRowError(row, f"was empty when it was counted, and is not now. {STALE_KEY}")
        return decoded.faults

    if source.keys and source.cacheable and len(records):
        block = source.reader(Projection(schema)).load(records[:_RETESTED])
        for fault in until_unfit(check, block, block.decode()):
            source.damage.report(fault.error)


class Lengths(Measure[B, S, Ints]):
    """A measure whose result is a flat array."""

    @abstractmethod
    def is_sound(self, numbers: Ints) -> bool:
        """Whether stored numbers, none of them negative, fit the source."""

    def encode(self, result: Ints) -> bytes:
        return result.astype("<i8").tobytes()

    def decode(self, data: bytes) -> Ints:
        numbers = np.frombuffer(data, "<i8").astype(np.int64)
        if numbers.min(initial=0) < 0 or not self.is_sound(numbers):
            raise ValueError("the lengths do not fit the records")
        return numbers
