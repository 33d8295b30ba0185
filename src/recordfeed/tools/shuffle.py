"""A uniform shuffle of any stream of batches, in bounded memory, through one temporary file.

The stream is cut into runs that fit in memory, and each is permuted and spilled. Each pile of the
output then takes the next few records of every run and permutes them. How many it takes is
binomial, which is the same as dealing every record to a random pile, so each order is as likely.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa

MEMORY_BYTES = 64 << 20
# A run is read back a piece at a time: few enough to list in memory, small enough to read again.
_PIECES = 128


def shuffled(
    batches: Iterable[pa.RecordBatch], seed: int | None, memory_bytes: int = MEMORY_BYTES
) -> Iterator[pa.RecordBatch]:
    """The rows of `batches` in a random order. It holds about three times `memory_bytes`."""
    rng = np.random.default_rng(seed)
    stream = iter(batches)
    group, more = _next_group(stream, memory_bytes)
    if not more:
        yield from _permuted(group, rng, pieces=8)
        return
    with tempfile.TemporaryFile(prefix="recordfeed-") as spill:
        runs = []
        while group:
            runs.append(_Run(spill, _permuted(group, rng, _PIECES)))
            group, _ = _next_group(stream, memory_bytes)
        for piles_left in range(len(runs), 0, -1):
            shares = (run.take(int(rng.binomial(run.left, 1 / piles_left))) for run in runs)
            yield from _permuted(list(chain.from_iterable(shares)), rng, pieces=8)


def _next_group(stream: Iterator[pa.RecordBatch], limit: int) -> tuple[list[pa.RecordBatch], bool]:
    """Batches up to `limit` bytes, and whether more may follow."""
    group = []
    for batch in stream:
        group.append(batch)
        limit -= batch.nbytes + 8 * len(batch)  # the permutation takes memory too
        if limit <= 0:
            return group, True
    return group, False


def _permuted(
    group: list[pa.RecordBatch], rng: np.random.Generator, pieces: int
) -> Iterator[pa.RecordBatch]:
    """The rows of `group`, permuted. It empties the list, so that they are held only once."""
    if not group:
        return
    whole = pa.concat_batches(group)
    group.clear()
    for rows in np.array_split(rng.permutation(len(whole)), pieces):
        if len(rows):
            yield whole.take(rows)


class _Run:
    """Permuted rows in the spill file, read back once from the start."""

    def __init__(self, spill: IO[bytes], pieces: Iterable[pa.RecordBatch]) -> None:
        self._spill = spill
        self._offsets = [spill.tell()]
        self._piece = self._row = self.left = 0
        for piece in pieces:
            # A stream of its own for each piece, as their dictionaries may differ.
            with pa.ipc.new_stream(spill, piece.schema) as writer:
                writer.write_batch(piece)
            self._offsets.append(spill.tell())
            self.left += len(piece)

    def take(self, count: int) -> Iterator[pa.RecordBatch]:
        self.left -= count
        while count:
            start, stop = self._offsets[self._piece : self._piece + 2]
            self._spill.seek(start)
            piece = pa.ipc.open_stream(self._spill.read(stop - start)).read_next_batch()
            rows = piece.slice(self._row, count)
            count -= len(rows)
            self._row += len(rows)
            if self._row == len(piece):
                self._piece, self._row = self._piece + 1, 0
            # A slice would keep its whole piece alive, and there is one for each run.
            yield rows if len(rows) == len(piece) else rows.take(np.arange(len(rows)))
