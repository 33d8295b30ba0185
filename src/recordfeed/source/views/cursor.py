"""Going forward through a parent's records, when one row's may be the next row's too."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.core.arrow import take
from recordfeed.core.pool import map_all
from recordfeed.source.block import Block, Decoded, Fault, Reader
from recordfeed.source.stream import good_rows


class Cursor:
    """A reader of the parent and the records that it stopped in, so that it need not go back."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._kept: tuple[range, Decoded] | None = None

    def read(self, records: Ints, keep: int, threads: int) -> Decoded:
        """These ascending records. The last `keep`, which are consecutive, stay for next time."""
        parts, held = [], 0
        if self._kept and records[0] >= self._kept[0].start:
            numbers, kept = self._kept
            if held := int(np.searchsorted(records, numbers.stop)):
                parts.append(_copy(kept, records[:held] - numbers.start))
        self._kept = None
        if held < len(records):
            parts += _decode(self._reader.load(records[held:]), threads)
        decoded = _joined(parts)
        if keep:
            last = np.arange(len(records) - keep, len(records))
            self._kept = range(records[-keep], records[-1] + 1), _copy(decoded, last)
        return decoded


def _decode(block: Block, threads: int) -> list[Decoded]:
    if threads == 1:
        return [block.decode()]
    cuts = sorted({len(block) * share // threads for share in range(threads + 1)})
    return map_all(lambda cut: block.slice(*cut).decode(), list(pairwise(cuts)), threads)


def _copy(decoded: Decoded, rows: Ints) -> Decoded:
    """These ascending rows of a decoded block, in new memory."""
    if not decoded.faults:
        return Decoded(take(decoded.batch, rows))
    errors = dict(decoded.faults)
    faults = [Fault(at, errors[row]) for at, row in enumerate(rows.tolist()) if row in errors]
    return Decoded(take(decoded.batch, np.flatnonzero(np.isin(good_rows(decoded), rows))), faults)


def _joined(parts: Sequence[Decoded]) -> Decoded:
    if len(parts) == 1:
        return parts[0]
    starts = bounds_of([len(batch) + len(faults) for batch, faults in parts]).tolist()
    shifted = zip(starts, parts, strict=False)
    faults = [Fault(start + row, error) for start, part in shifted for row, error in part.faults]
    return Decoded(pa.concat_batches([part.batch for part in parts]), faults)
