"""Loading records by number: they are shared out by part, and a loader's jobs fetch them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.frames import Frames, Payload
from recordfeed.formats.records.catalog import confirm
from recordfeed.formats.records.container import Container, Job, Loader, Part
from recordfeed.formats.records.index import Index
from recordfeed.source.block import Reader
from recordfeed.source.budget import Budget

_FEW_RECORDS = 4096
# Planning takes several numbers a record, which is more than a tiny record does.
_PLANNED_RECORDS = 1 << 17  # for each thread, up to eight


class PartReader(Reader):
    """`bounds` has each part's first record. With `is_quick`, a read takes only microseconds."""

    def __init__(
        self,
        loader: Loader,
        bounds: Ints,
        payload: Payload,
        threads: int,
        is_quick: bool,
        budget: Budget,
    ) -> None:
        self._loader = loader
        self._bounds = bounds
        self._payload = payload
        self._threads = threads
        self._is_quick = is_quick
        self._weigh = budget.weigh

    def load(self, records: Ints) -> Frames:
        if len(records) == 1:
            jobs = self._jobs(bisect_right(self._bounds.data, records.item()) - 1, records)
            return Frames.concat([Frames.of(p, self._payload) for job in jobs for p in job()])
        most = _PLANNED_RECORDS * min(self._threads, 8)
        done = (self._load(records[at : at + most]) for at in range(0, len(records), most))
        return Frames.chained(
            (block for jobs in done for job in jobs for block in job), len(records)
        )

    def _load(self, records: Ints) -> list[list[Frames]]:
        first, last = self._bounds.searchsorted(records[[0, -1]], "right") - 1
        cuts = records.searchsorted(self._bounds[first : last + 2])
        # A few short reads cost less than starting threads.
        threads = 1 if self._is_quick and len(records) < _FEW_RECORDS else self._threads
        used = np.flatnonzero(np.diff(cuts)).tolist()
        shares = [(int(first) + part, records[cuts[part] : cuts[part + 1]]) for part in used]
        plans = map_all(lambda share: self._jobs(*share), shares, threads)
        return map_all(self._run, [job for jobs in plans for job in jobs], threads)

    def _run(self, job: Job) -> list[Frames]:
        self._weigh(0)  # an earlier job may have tipped the scale
        blocks = []
        for piece in job():
            self._weigh(len(piece.data))
            blocks.append(Frames.to_hold(piece, self._payload))
        return blocks

    def _jobs(self, part: int, records: Ints) -> list[Job]:
        return list(self._loader(part, records - self._bounds.item(part) if part else records))


def indexed_loader(
    container: Container, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
) -> Loader:
    """The container's loader, which first makes sure that each file is the one that was indexed."""
    load = container.loader(parts, index, options, random)
    files = [part.file for part in parts]

    def jobs(part: int, records: Ints) -> Iterable[Job]:
        if part not in index.confirmed:
            confirm(index, files, [part], options)
        return load(part, records)

    return jobs
