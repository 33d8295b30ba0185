"""From fetched records to Arrow rows: decoding, and stand-ins for damaged records."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from recordfeed.collate.batches import KEYS, VALID
from recordfeed.collate.rows import try_values
from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.damage import DamageLog, Place
from recordfeed.core.errors import CorruptRecordError, DecodeError, Error, SchemaError
from recordfeed.core.lazy import lazy
from recordfeed.core.meter import Meter
from recordfeed.core.rank import Rank
from recordfeed.core.types import CastError, cast
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.run import Failure
from recordfeed.feed.feedable import Feedable
from recordfeed.feed.readers import Fetched
from recordfeed.feed.schedule import Share
from recordfeed.source.block import Block
from recordfeed.source.protocol import Source
from recordfeed.source.undecodable import DecodeLog

T = TypeVar("T")

_SEARCH_BYTES = 4 << 20
_LOST = -1


class BadRecord(NamedTuple):
    """A record that could not be decoded, and the log that decides whether to go on."""

    log: DamageLog
    error: Error

    def report(self) -> None:
        self.log.report(self.error)


class BadValue(NamedTuple):
    """A value on which a decoder failed, and the log that decides whether to go on."""

    log: DecodeLog
    failure: Failure
    place: Place

    def report(self) -> None:
        self.log.report(self.failure, self.place)


class Tally(NamedTuple):
    """A step's rows that are true and false in `_valid`, and the bad records behind the false."""

    true: int
    false: int = 0
    bad: Sequence[BadRecord | BadValue] = ()


class Origin(NamedTuple):
    """Where some steps stand in the run. `positions` has the first position of each.

    For `passed`, see `Feedable.passed`.
    """

    epoch: int
    rank: Rank
    positions: range
    passed: int


class Chunk(NamedTuple):
    """A rank's rows in consecutive steps: the i-th step is `batch[bounds[i]:bounds[i + 1]]`.

    Only the process that read them has `log`, which gives a row's, and `spare`, which gives a
    record that decodes.
    """

    batch: pa.RecordBatch
    bounds: Sequence[int]
    origin: Origin
    locate: Callable[[int], Place]
    log: Callable[[int], DecodeLog] | None = None
    spare: Callable[[], pa.RecordBatch] | None = None

    def each(self) -> Iterator[Chunk]:
        for step, (start, stop) in enumerate(pairwise(self.bounds)):
            origin = self.origin._replace(positions=self.origin.positions[step:])
            batch, locate = self.batch.slice(start, stop - start), _from(start, self.locate)
            log = self.log and _from(start, self.log)
            yield Chunk(batch, (0, stop - start), origin, locate, log, self.spare)

    def without(self, failures: Sequence[Failure], tally: Tally, step: int = 0) -> Tally:
        """The tally of a step, once these failures among its true rows have been replaced."""
        assert self.log is not None
        log, locate = _from(self.bounds[step], self.log), _from(self.bounds[step], self.locate)
        bad = [BadValue(log(each.row), each, locate(each.row)) for each in failures]
        lost = len({each.row for each in failures})
        return Tally(tally.true - lost, tally.false + lost, [*tally.bad, *bad])


@dataclass
class Assembler:
    """Decodes fetched records into one Arrow batch in which every position has a good row."""

    feedable: Feedable
    schema: pa.Schema
    meter: Meter
    decoders: Mapping[str, Decoder]

    @property
    def keyed(self) -> bool:
        return KEYS in self.schema.names

    @property
    def skips_undecodable(self) -> bool:
        return any(each.source.options.skips_undecodable for each in self.feedable.members)

    def marks_valid(self, tail: str) -> bool:
        """Whether batches have `_valid`: all do, if any may hold a row that does not count."""
        skips = any(each.source.damage.skip for each in self.feedable.members)
        marks = tail == "pad" or skips or self.skips_undecodable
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
            batch = with_valid(batch, valid)
        locate, log = partial(_locate, fetched), partial(self._log, fetched)
        chunk = Chunk(batch, bounds, origin, locate, log, lambda: self._spare)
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
    def _logs(self) -> dict[Source, DecodeLog]:
        return {m.source: DecodeLog(m.source, self.decoders) for m in self.feedable.members}

    def _log(self, fetched: Fetched, row: int) -> DecodeLog:
        return self._logs[_find(fetched, row)[0]]

    def _decodes(self, record: pa.RecordBatch, source: Source) -> bool:
        for name, decoder in self.decoders.items() if self.skips_undecodable else ():
            if try_values(record, name, decoder)[1]:
                self._logs[source].check(name)  # or a wrong decoder would be tried on all the data
                return False
        return True

    @lazy
    def _spare(self) -> pa.RecordBatch:
        """The data's first good record, for a step that has none of its own."""
        most = max(1, int(_SEARCH_BYTES / self.feedable.record_bytes))
        for member in self.feedable.members:
            reader, total = member.reader(self.meter), member.total
            for start in range(0, total, most):
                block = reader.load(records := np.arange(start, min(start + most, total)))
                batch = (member.keyed(block, records, 0) if self.keyed else block).decode().batch
                for row in range(len(batch)):
                    if self._decodes(batch.slice(row, 1), member.source):
                        return self._conform(batch.take([row]), member.source)
        path = self.feedable.members[0].source.files[0].path
        if self.skips_undecodable and self.decoders:
            raise DecodeError(
                f"{path}: no record decodes, so none can stand in for the others. Leave "
                "on_decode_error= out to see why."
            )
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


def with_valid(batch: pa.RecordBatch, valid: Bools) -> pa.RecordBatch:
    # pa.array would import pandas, and append_column loses the length of a batch with no columns.
    bits = pa.py_buffer(np.packbits(valid, bitorder="little"))
    column = pa.Array.from_buffers(pa.bool_(), len(valid), [None, bits])
    schema = batch.schema.append(pa.field(VALID, pa.bool_()))
    return pa.RecordBatch.from_arrays([*batch.columns, column], schema=schema)


def _from(start: int, of_row: Callable[[int], T]) -> Callable[[int], T]:
    return lambda row: of_row(start + row)


def _locate(fetched: Fetched, row: int) -> Place:
    _, block, row = _find(fetched, row)
    return block.locate(row)


def _find(fetched: Fetched, row: int) -> tuple[Source, Block, int]:
    row = row if fetched.rows is None else int(fetched.rows[row])
    for source, block in fetched.parts:
        if row < len(block):
            return source, block, row
        row -= len(block)
    raise IndexError(row)
