"""The lengths that a plan rests on. Nothing stores them, so they are measured once and cached."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import nulls_of, unnest
from recordfeed.core.keys import digest
from recordfeed.core.pool import ordered_map
from recordfeed.core.progress import progress, size_text
from recordfeed.source.protocol import Block, Decoded, Fault, Projection, Source
from recordfeed.source.views.base import UnfitRowError, until_unfit
from recordfeed.storage.cache import Cache, Uncacheable

T = TypeVar("T")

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


def measured(
    source: Source,
    schema: pa.Schema,
    measure: Callable[[Decoded], T],
    combine: Callable[[Iterator[T]], Ints],
    what: str,
    key: object,
) -> Ints:
    """The flat array that `combine` makes of `measure` of each block of these columns.

    `measure` runs on threads, and may raise `UnfitRowError`. `what` is what it counts, for
    messages, and `key` must change whenever the same data would give another result.
    """
    is_clean = True

    def measure_block(block: Block) -> tuple[T, Sequence[Fault], int]:
        return until_unfit(lambda d: (measure(d), d.faults, block.nbytes), block, block.decode())

    def scan() -> Iterator[T]:
        nonlocal is_clean
        total = int(source.layout().nbytes.sum())
        if any(file.remote for file in source.files):
            message = "recordfeed: reading about %s of remote data to count %s."
            logging.getLogger("recordfeed").warning(message, size_text(total), what)
        blocks = Source.stream(source, Projection(schema))  # by number: a row for each record
        results = ordered_map(measure_block, blocks, source.options.workers)
        with closing(results), progress(f"Counting {what}", total) as advance:
            for found, faults, nbytes in results:
                for fault in faults:
                    source.damage.report(fault.error)
                    is_clean = False
                yield found
                advance(nbytes)

    if not source.cacheable:
        return combine(scan())
    result = functools.cache(lambda: combine(scan()))
    if not source.cacheable:
        return result()

    def fill(file: BinaryIO) -> None:
        numbers = result()
        if not is_clean:
            raise Uncacheable  # other processes would lose records untold
        file.write(numbers.data)

    files, options = [file.key for file in source.files], source.options
    name = digest(what, key, source.fingerprint(), files, schema.names, options.check_crc)
    entry = Cache("steps", options.cache_bytes).fetch(name, fill)
    return np.frombuffer(entry.data, np.int64).copy() if entry else result()
