"""Loading records by number: the index says which intervals to read, and a walk finds them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Bytes, Ints, joined, runs_of
from recordfeed.core.damage import corrupt
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import checkpoint
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job, Part
from recordfeed.formats.records.extents import Extents, ForwardRanges, RandomRanges
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.marks import Marks
from recordfeed.storage.files import REMOTE

CHANGED = "has been damaged since it was indexed"


class Request(NamedTuple):
    """Some records of one part, the intervals that hold them, and how many are in each."""

    part: int
    marks: Marks
    records: Ints
    intervals: Ints
    wanted: Ints


class Intervals(NamedTuple):
    """Intervals that have been read, end to end in `data`.

    Attributes:
        ends: Where each ends in `data`.
        counts: The records in each.
        rows: The wanted records, numbered among all of those.
        shifts: For each wanted record, its offset in the file less its offset in `data`.
        numbers: Their numbers in the file, if known.
    """

    path: str
    data: Bytes
    ends: Ints
    counts: Ints
    rows: Ints
    shifts: Ints
    numbers: Ints | None


class MarkLoader(ABC):
    """The `Loader` of a container that is walked from marks."""

    def __init__(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> None:
        self._parts = parts
        self._index = index
        self._options = options
        self._threads = options.workers
        self._compressed = (
            RandomRanges(index.entries, options) if random else ForwardRanges(options)
        )

    def __call__(self, part: int, records: Ints) -> list[Job]:
        return [partial(self._load, job) for job in self._plan(part, records)]

    @abstractmethod
    def _pieces(self, read: Intervals) -> list[Piece]:
        """A row for each wanted record, lost or not."""

    def _plan(self, part: int, records: Ints) -> Iterator[list[Request]]:
        """Jobs that can run side by side. Each is requests of a few megabytes to serve in turn."""
        file, entry = self._parts[part].file, self._index.entries[part]
        marks = self._index.marks(part)
        needed, bounds = marks.holding(records)
        sizes = marks.stops[needed] - marks.starts[needed]
        # Each request holds the GIL for a while, so a large load has larger ones.
        share = int(sizes.sum()) // (2 * self._threads)
        limit = min(max(share, file.costs.read_bytes), REMOTE.read_bytes)
        # Requests that share a member run in turn, so only a long member is cut inside.
        before, members = np.cumsum(sizes) - sizes, marks.member_of[needed]
        entered = before[members.searchsorted(members)]
        places = np.where(before - entered < limit, entered, before)
        wanted = bounds[1:] - bounds[:-1]
        job: list[Request] = []
        for start, stop in runs_of(places // limit):
            if job and (entry.codec == "none" or members[start - 1] != members[start]):
                yield job
                job = []
            own = records[bounds[start] : bounds[stop]]
            job.append(Request(part, marks, own, needed[start:stop], wanted[start:stop]))
        yield job

    def _load(self, job: list[Request]) -> Iterator[Piece]:
        return (piece for request in job for piece in self._serve(request))

    def _serve(self, request: Request) -> list[Piece]:
        checkpoint()
        file = self._parts[request.part].file
        for is_last in file.tries():
            pieces = self._read(request)
            if is_last or not (self._options.check_crc and self._has_new_damage(request, pieces)):
                break
            self._compressed.forget(file)
        return pieces

    def _has_new_damage(self, request: Request, pieces: list[Piece]) -> bool:
        bad = {int(piece.offsets[row]) for piece in pieces for row in piece.bad_rows()}
        return bool(bad and bad - {note.start for note in self._index.entries[request.part].notes})

    def _read(self, request: Request) -> list[Piece]:
        part, entry = self._parts[request.part], self._index.entries[request.part]
        _, marks, records, needed, wanted = request
        starts, stops, counts = marks.starts[needed], marks.stops[needed], marks.counts[needed]
        ends = np.cumsum(stops - starts)
        data = _native.allocate(int(ends[-1]))
        if entry.codec == "none":
            part.file.read_into(*joined(starts, stops), data)
        else:
            is_finished = records[wanted.cumsum() - 1] + 1 == marks.firsts[needed] + counts
            self._compressed.read_into(Extents(part.file, entry, marks, needed, is_finished), data)
        rows = records + (counts.cumsum() - counts - marks.firsts[needed]).repeat(wanted)
        numbers = None if part.first is None else records + part.first
        shifts = (stops - ends).repeat(wanted)
        return self._pieces(Intervals(part.file.path, data, ends, counts, rows, shifts, numbers))


def around_losses(piece: Piece, is_lost: Bools, reason: str) -> Iterator[Piece]:
    for start, stop in runs_of(is_lost):
        if not is_lost[start]:
            yield piece.take(slice(start, stop))
            continue
        for place in map(piece.place, range(start, stop)):
            yield Piece.lost(corrupt(place, None, reason), 1)
