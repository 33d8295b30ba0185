"""Loading records by number: the index says which intervals to read, and a walk finds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Bytes, Ints, changes, joined, runs_of
from recordfeed.core.damage import corrupt
from recordfeed.core.lru import LRU
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import checkpoint
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job, Part
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.marks import Marks
from recordfeed.formats.tfrecord import repeats
from recordfeed.formats.tfrecord.extents import Extents, ForwardRanges, RandomRanges

# If the wanted records are less than this share of those read, they are copied out.
_DENSE = 0.85
_COPIES_BYTES = 16 << 20


class _Request(NamedTuple):
    """Some records of one part, and for each the interval that holds it."""

    part: int
    marks: Marks
    records: Ints
    intervals: Ints


class MarkLoader:
    """TFRecord's `Loader`. `reindex` gives an index of one part that is made from its bytes."""

    def __init__(
        self,
        parts: Sequence[Part],
        index: Index,
        options: ReadOptions,
        random: bool,
        reindex: Callable[[Part], Index],
    ) -> None:
        self._reindex = reindex
        self._copies: LRU[Ints] = LRU(_COPIES_BYTES)
        self._parts = parts
        self._index = index
        self._options = options
        self._compressed = (
            RandomRanges(index.entries, options) if random else ForwardRanges(options)
        )

    def __call__(self, part: int, records: Ints) -> list[Job]:
        if len(records) == 1 and (piece := self._load_one(part, int(records[0]))):
            return [lambda: [piece]]
        return [partial(self._load, job) for job in self._plan(part, records)]

    def _load_one(self, number: int, record: int) -> Piece | None:
        """`ds[i]` on a sound, plain, local file, without the array work that many records need."""
        part, marks = self._parts[number], self._index.marks(number)
        if len(marks.members) or part.file.remote:
            return None
        interval = marks.firsts.searchsorted(record, "right") - 1
        start, stop = int(marks.starts[interval]), int(marks.stops[interval])
        data = np.frombuffer(part.file.read(start, stop), np.uint8)
        found, end = _native.walk(data, 0, self._options.check_crc)
        if end != len(data) or len(found) != marks.counts[interval]:
            return None
        at = found[record - marks.firsts[interval], None]
        numbers = None if part.first is None else np.array([record + part.first])
        data, starts = (data, at) if len(found) == 1 else _native.gather_frames(data, at)
        return Piece(part.file.path, data, starts, at + start, numbers)

    def _plan(self, part: int, records: Ints) -> Iterator[list[_Request]]:
        """Jobs that can run side by side. Each is requests of a few megabytes to serve in turn."""
        file, entry = self._parts[part].file, self._index.entries[part]
        marks = self._index.marks(part)
        intervals = np.searchsorted(marks.firsts, records, "right") - 1
        rows = changes(intervals)
        needed = intervals[rows]
        sizes = marks.stops[needed] - marks.starts[needed]
        limit = file.costs.read_bytes
        cuts = [*rows[changes((np.cumsum(sizes) - sizes) // limit)].tolist(), len(records)]
        job: list[_Request] = []
        for start, stop in pairwise(cuts):
            last, this = marks.member_of[intervals[[start - 1, start]]]
            if job and (entry.codec == "none" or last != this):
                yield job
                job = []
            job.append(_Request(part, marks, records[start:stop], intervals[start:stop]))
        yield job

    def _load(self, job: list[_Request]) -> Iterator[Piece]:
        return (piece for request in job for piece in self._serve(request))

    def _serve(self, request: _Request) -> list[Piece]:
        checkpoint()
        file = self._parts[request.part].file
        for is_last in file.tries():
            pieces = self._read(request)
            if is_last or not (self._options.check_crc and self._has_new_damage(request, pieces)):
                break
            self._compressed.forget(file)
        entry = self._index.entries[request.part]
        if not (self._options.index and entry.notes and entry.codec != "none"):
            return pieces
        return [each for piece in pieces for each in self._without_copies(request.part, piece)]

    def _without_copies(self, part: int, piece: Piece) -> Iterable[Piece]:
        """A shared index may count copies as records. They keep their numbers, and are lost."""
        if piece.error:
            return [piece]
        reason = repeats.REASON.format(self._index.entries[part].codec)

        def find() -> tuple[Ints, int]:
            (own,) = self._reindex(self._parts[part]).entries
            bounds = np.ravel([(n.start, n.end) for n in own.notes if n.reason == reason])
            return bounds, bounds.nbytes

        is_copy = self._copies.get(part, find).searchsorted(piece.offsets, "right") % 2 == 1
        return _around_losses(piece, is_copy, reason) if is_copy.any() else [piece]

    def _has_new_damage(self, request: _Request, pieces: list[Piece]) -> bool:
        bad = {int(piece.offsets[row]) for piece in pieces for row in piece.bad_rows()}
        return bool(bad and bad - {note.start for note in self._index.entries[request.part].notes})

    def _read(self, request: _Request) -> list[Piece]:
        part, entry = self._parts[request.part], self._index.entries[request.part]
        marks = request.marks
        is_first = np.diff(request.intervals, prepend=-1) != 0
        needed, slots = request.intervals[is_first], np.cumsum(is_first) - 1
        starts, stops, counts = marks.starts[needed], marks.stops[needed], marks.counts[needed]
        ends = np.cumsum(stops - starts)
        data = _native.allocate(int(ends[-1]))
        if entry.codec == "none":
            part.file.read_into(*joined(starts, stops), data)
        else:
            lasts = request.records[np.append(is_first[1:], True)]
            is_finished = lasts + 1 == marks.firsts[needed] + counts
            self._compressed.read_into(Extents(part.file, entry, marks, needed, is_finished), data)

        found, end = _native.walk(data, 0, self._options.check_crc)
        firsts = np.cumsum(counts) - counts
        is_whole = end == len(data) and len(found) == counts.sum()
        if not (is_whole and np.array_equal(found[firsts[1:]], ends[:-1])):
            found = _salvage(data, ends, counts, self._options.check_crc)
        at = found[request.records + (firsts - marks.firsts[needed])[slots]]
        offsets = np.where(at < 0, ~at, at) + (stops - ends)[slots]
        numbers = None if part.first is None else request.records + part.first
        piece = Piece(part.file.path, data, at, offsets, numbers)
        if at.min() < 0:
            return list(_around_losses(piece, at < 0, "has been damaged since it was indexed"))
        return [piece.take(slice(None)) if len(at) < _DENSE * len(found) else piece]


def _around_losses(piece: Piece, is_lost: Bools, reason: str) -> Iterator[Piece]:
    for start, stop in runs_of(is_lost):
        if not is_lost[start]:
            yield piece.take(slice(start, stop))
            continue
        for place in map(piece.place, range(start, stop)):
            yield Piece.lost(corrupt(place, None, reason), 1)


def _salvage(data: Bytes, ends: Ints, counts: Ints, check_crc: bool) -> Ints:
    """Where each record starts, after headers were hit; for a lost one, ~(where the loss does).

    In each interval, the frames that run from its start and those that run to its end still have
    certain numbers.
    """
    found = []
    for (start, end), count in zip(pairwise([0, *ends.tolist()]), counts.tolist(), strict=True):
        front, loss = _native.walk(data[:end], start, check_crc)
        back, reached = front[:0], loss
        while reached < end and (again := _native.find_header(data[:end], reached + 1)) is not None:
            back, reached = _native.walk(data[:end], again, check_crc)
        back = back if reached == end else back[:0]
        missing = count - len(front) - len(back)
        if missing < 0 or (missing > 0) != (loss < end):  # other frames than the index knows
            front, back, loss, missing = front[:0], back[:0], start, count
        found += [front, np.full(missing, ~loss), back]
    return np.concatenate(found)
