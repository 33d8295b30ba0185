"""How long each episode is. Nothing stores that, so the data is read once and the answer cached."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import is_list, nulls_of, unnest
from recordfeed.core.errors import SchemaError
from recordfeed.core.keys import digest
from recordfeed.core.pool import ordered_map
from recordfeed.core.progress import progress, size_text
from recordfeed.source.protocol import Block, Fault, Projection, Source
from recordfeed.source.stream import good_rows
from recordfeed.storage.cache import Cache, Uncacheable

VERSION = 2

_NO_WIDTH = (np.iinfo(np.int64).max, 0)


class Survey(NamedTuple):
    """The steps in each episode and, for each column, the least and most values in a step."""

    steps: Ints
    widths: Ints


def survey(source: Source, schema: pa.Schema) -> Survey:
    """Measure the columns of `schema`. A damaged episode that may be skipped has no steps."""
    files = [file.key for file in source.files]
    key = digest(VERSION, source.fingerprint(), files, schema.names, source.options.check_crc)
    scan = functools.cache(lambda: _scan(source, schema))

    def fill(file: BinaryIO) -> None:
        found, is_clean = scan()
        if not is_clean:
            raise Uncacheable  # other processes would lose episodes untold
        file.write(np.append(found.widths, found.steps).data)

    if not (entry := Cache("steps", source.options.cache_bytes).fetch(key, fill)):
        return scan()[0]
    widths, steps = np.split(np.frombuffer(entry.data, np.int64).copy(), [2 * len(schema)])
    return Survey(steps, widths.reshape(-1, 2))


def steps_in(batch: pa.RecordBatch, names: Sequence[str]) -> tuple[Ints, Ints]:
    """The length of each row of each column, -1 where it is null; and the most in each row."""
    lengths = np.empty((len(names), len(batch)), np.int64)
    for row, name in zip(lengths, names, strict=True):
        row[:] = np.diff(unnest(batch.column(name))[1])
        if (nulls := nulls_of(batch.column(name))) is not None:
            row[nulls] = -1
    return lengths, lengths.max(axis=0, initial=0)


def _scan(source: Source, schema: pa.Schema) -> tuple[Survey, bool]:
    total = int(source.layout().nbytes.sum())
    if any(file.remote for file in source.files):
        message = "recordfeed: reading about %s of remote data to count each episode's steps."
        logging.getLogger("recordfeed").warning(message, size_text(total))
    steps, is_clean = [np.zeros(0, np.int64)], True
    widths = np.array([_NO_WIDTH] * len(schema), np.int64)
    blocks = Source.stream(source, Projection(schema))
    with progress("Counting steps", total) as advance:
        for found, faults, nbytes in ordered_map(_measure, blocks, source.options.workers):
            for fault in faults:
                source.damage.report(fault.error)
                is_clean = False
            steps.append(found.steps)
            widths[:, 0] = np.minimum(widths[:, 0], found.widths[:, 0])
            widths[:, 1] = np.maximum(widths[:, 1], found.widths[:, 1])
            advance(nbytes)
    return Survey(np.concatenate(steps), widths), is_clean


def _measure(block: Block) -> tuple[Survey, Sequence[Fault], int]:
    decoded = block.decode()
    batch, rows = decoded.batch, good_rows(decoded)
    names = batch.schema.names
    lengths, most = steps_in(batch, names)
    for column, row in np.argwhere((lengths != most) & (lengths >= 0)).tolist():
        other = names[int(lengths[:, row].argmax())]
        raise SchemaError(
            f"{block.locate(int(rows[row]))} has {lengths[column, row]} steps of "
            f"{names[column]!r} but {most[row]} of {other!r}. select() lists of one length first."
        )
    steps = np.zeros(len(block), np.int64)
    steps[rows] = most
    widths = np.array([_widths(column) for column in batch.columns], np.int64)
    return Survey(steps, widths), decoded.faults, block.nbytes


def _widths(column: pa.Array) -> tuple[int, int]:
    steps = unnest(column)[0]
    if not is_list(steps.type) or len(steps) == steps.null_count:
        return _NO_WIDTH
    sizes = np.diff(unnest(steps)[1])
    if (nulls := nulls_of(steps)) is not None:
        sizes = sizes[~nulls]
    return int(sizes.min()), int(sizes.max())
