"""From fetched records to Arrow rows: decoding, and stand-ins for damaged records."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.collate.batches import VALID
from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.damage import DamageLog, Place
from recordfeed.core.errors import CorruptRecordError, Error, SchemaError
from recordfeed.core.lazy import lazy
from recordfeed.core.meter import Meter
from recordfeed.core.rank import Rank
from recordfeed.core.types import CastError, cast
from recordfeed.feed.feedable import Feedable, Fetched
from recordfeed.feed.schedule import Share
from recordfeed.source.protocol import Source

_SEARCH_BYTES = 4 << 20
_LOST = -1


class BadRecord(NamedTuple):
    """A record that could not be decoded, and the log that decides whether to go on."""

    log: DamageLog
    error: Error


class Tally(NamedTuple):
    """A step's rows that are true and false in `_valid`, and the bad records behind the false."""

    true: int
    false: int = 0
    bad: Sequence[BadRecord] = ()


class Origin(NamedTuple):
    """Where some steps stand in the run. `positions` has the first position of each.

    For `passed`, see `Feedable.passed`.
    """

    epoch: int
    rank: Rank
    positions: range
    passed: int


class Chunk(NamedTuple):
    """A rank's rows in consecutive steps: the i-th step is `batch[bounds[i]:bounds[i + 1]]`."""

    batch: pa.RecordBatch
    bounds: Sequence[int]
    origin: Origin
    locate: Callable[[int], Place]

    def each(self) -> Iterator[Chunk]:
        for step, (start, stop) in enumerate(pairwise(self.bounds)):

            def locate(row: int, start: int = start) -> Place:
                return self.locate(start + row)

            origin = self.origin._replace(positions=self.origin.positions[step:])
            yield Chunk(self.batch.slice(start, stop - start), (0, stop - start), origin, locate)


@dataclass
class Assembler:
    """Decodes fetched records into one Arrow batch in which every position has a good row."""

    feedable: Feedable
    schema: pa.Schema
    meter: Meter

    def marks_valid(self, tail: str) -> bool:
        """Whether batches have `_valid`: all do, if any may hold a row that does not count."""
        marks = tail == "pad" or any(each.source.damage.skip for each in self.feedable.members)
        if marks and VALID in self.schema.names:
            raise SchemaError(
                f"The data has a column named {VALID!r}, which the feed needs to mark repeated "
                "and stand-in rows. Leave it out with select()."
            )
        return marks

    def assemble(
        self, fetched: Fetched, share: Share, origin: Origin, marks_valid: bool
    ) -> tuple[Chunk, list[Tally]]:
        """The steps before any bad record that cannot be skipped, and a tally for every step."""
        started = time.perf_counter()
        batches, rows, bad = self._decode(fetched)
        bounds, valid = share.bounds, share.valid
        by_step: dict[int, list[BadRecord]] = {}
        if rows is not None and bad:
            for row in np.flatnonzero(rows == _LOST).tolist():
                step = bisect_right(share.bounds, row) - 1
                record = bad[row if fetched.rows is None else int(fetched.rows[row])]
                by_step.setdefault(step, []).append(record)
                if not (record.log.skip and isinstance(record.error, CorruptRecordError)):
                    bounds = bounds[: step + 1]
                    break
            rows = rows[: bounds[-1]]
            valid = valid[: bounds[-1]] & (rows != _LOST)
            self._stand_in(rows, bounds, batches)
        batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        batch = batch if rows is None else batch.take(rows)
        if marks_valid:
            batch = _with_valid(batch, valid)
        chunk = Chunk(batch, bounds, origin, lambda row: _locate(fetched, row))
        self.meter.add("decode", time.perf_counter() - started)
        return chunk, _tallies(share.bounds, valid, by_step)

    def _decode(
        self, fetched: Fetched
    ) -> tuple[list[pa.RecordBatch], Ints | None, dict[int, BadRecord]]:
        """The good rows, which of them each position takes, and the bad ones by fetched row."""
        batches, total = [], 0
        bad: dict[int, BadRecord] = {}
        for source, block in fetched.parts:
            batch, faults = block.decode()
            batches.append(self._conform(batch, source))
            bad |= {total + row: BadRecord(source.damage, error) for row, error in faults}
            total += len(block)
        if not bad:
            return batches or [pa.RecordBatch.from_pylist([], self.schema)], fetched.rows, bad
        good = np.ones(total, bool)
        good[list(bad)] = False
        rows = np.where(good, np.cumsum(good) - 1, _LOST)
        return batches, rows if fetched.rows is None else rows[fetched.rows], bad

    def _conform(self, batch: pa.RecordBatch, source: Source) -> pa.RecordBatch:
        if len(self.feedable.members) == 1 or batch.schema == self.schema:
            return batch
        columns = []
        for field in self.schema:
            try:
                columns.append(cast(batch.column(field.name), field.type))
            except CastError as error:
                raise SchemaError(
                    f"{source.describe()}: the mix gives {field.name!r} as {field.type}, in which "
                    f"{error}. Open its data sets with the same schema=."
                ) from None
        return pa.RecordBatch.from_arrays(columns, schema=self.schema) if columns else batch

    def _stand_in(self, rows: Ints, bounds: Sequence[int], batches: list[pa.RecordBatch]) -> None:
        """Point lost rows at good ones of their own step, so that prefetching changes nothing."""
        spare = sum(map(len, batches))
        for start, stop in pairwise(bounds):
            step = rows[start:stop]
            lost = step == _LOST
            if lost.any():
                step[lost] = spare if lost.all() else np.resize(step[~lost], lost.sum())
        if (rows == spare).any():
            batches.append(self._spare)

    @lazy
    def _spare(self) -> pa.RecordBatch:
        """The data's first good record, for a step that has none of its own."""
        most = max(1, int(_SEARCH_BYTES / self.feedable.record_bytes))
        for member in self.feedable.members:
            reader, total = member.reader(self.meter), member.total
            for start in range(0, total, most):
                batch = reader.load(np.arange(start, min(start + most, total))).decode().batch
                if len(batch):
                    return self._conform(batch.take([0]), member.source)
        path = self.feedable.members[0].source.files[0].path
        raise CorruptRecordError(
            f"{path}: every record is damaged, so none can stand in for the others. "
            'Run "recordfeed verify" to see the damage.',
            path,
        )


def _tallies(bounds: list[int], valid: Bools, bad: Mapping[int, list[BadRecord]]) -> list[Tally]:
    steps, size = len(bounds) - 1, bounds[1]
    if len(valid) == steps * size and not bad and valid.all():
        return [Tally(size)] * steps
    true = [(int(valid[start:stop].sum()), stop - start) for start, stop in pairwise(bounds)]
    return [Tally(n, rows - n, bad.get(step, ())) for step, (n, rows) in enumerate(true)]


def _with_valid(batch: pa.RecordBatch, valid: Bools) -> pa.RecordBatch:
    # pa.array would import pandas, and append_column loses the length of a batch with no columns.
    bits = pa.py_buffer(np.packbits(valid, bitorder="little"))
    column = pa.Array.from_buffers(pa.bool_(), len(valid), [None, bits])
    schema = batch.schema.append(pa.field(VALID, pa.bool_()))
    return pa.RecordBatch.from_arrays([*batch.columns, column], schema=schema)


def _locate(fetched: Fetched, row: int) -> Place:
    row = row if fetched.rows is None else int(fetched.rows[row])
    for _, block in fetched.parts:
        if row < len(block):
            return block.locate(row)
        row -= len(block)
    raise IndexError(row)
