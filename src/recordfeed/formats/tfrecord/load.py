"""Loading records by number: the index says which intervals to read, and a walk finds them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints
from recordfeed.core.damage import corrupt
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import checkpoint, map_all
from recordfeed.formats.example.decode import Decoding
from recordfeed.formats.frames import PIECE_SHIFT, Frames, Piece
from recordfeed.formats.records.catalog import confirm
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.marks import Marks
from recordfeed.formats.records.part import Part
from recordfeed.formats.tfrecord.extents import ForwardRanges, RandomRanges
from recordfeed.source.protocol import Reader

# If the wanted records are less than this share of those read, they are copied out.
_DENSE = 0.85


class _Request(NamedTuple):
    """Some records of one part, and for each the interval that holds it."""

    part: int
    marks: Marks
    records: Ints
    intervals: Ints


class IndexedReader(Reader):
    def __init__(
        self,
        parts: Sequence[Part],
        index: Index,
        options: ReadOptions,
        decoding: Decoding,
        random: bool,
    ) -> None:
        self._parts = parts
        self._index = index
        self._options = options
        self._decoding = decoding
        self._random = random
        self._compressed = RandomRanges(index.entries, options) if random else ForwardRanges()
        self._confirmed: set[int] = set()

    def load(self, records: Ints) -> Frames:
        if len(records) == 1 and (frames := self._load_one(int(records[0]))):
            return frames
        bounds = self._index.bounds
        threads = self._parts[0].file.costs.threads(self._options)
        if self._random and not self._parts[0].file.remote and len(records) < 4096:
            threads = 1  # a few short reads cost less than starting threads
        parts = np.searchsorted(bounds, records, "right") - 1
        by_part = [
            (int(parts[start]), records[start:stop] - bounds[parts[start]])
            for start, stop in _runs(parts)
        ]
        plans = map_all(lambda item: list(self._plan(*item)), by_part, threads)
        jobs = [job for plan in plans for job in plan]
        done = map_all(lambda job: [self._load(request) for request in job], jobs, threads)
        return Frames.concat([frames for job in done for frames in job])

    def _load_one(self, record: int) -> Frames | None:
        """`ds[i]` on a sound, plain, local file, without the array work that many records need."""
        number = int(self._index.bounds.searchsorted(record, "right")) - 1
        part, entry = self._parts[number], self._index.entries[number]
        if entry.codec != "none" or part.file.remote or number not in self._confirmed:
            return None
        marks, record = self._index.marks(number), record - int(self._index.bounds[number])
        interval = marks.firsts.searchsorted(record, "right") - 1
        start, stop = int(marks.starts[interval]), int(marks.stops[interval])
        data = np.frombuffer(part.file.read(start, stop), np.uint8)
        found, end = _native.walk(data, 0, self._options.check_crc)
        if end != len(data) or len(found) != marks.counts[interval]:
            return None
        at = found[record - marks.firsts[interval], None]
        numbers = None if part.first is None else np.array([record + part.first])
        return Frames.of(Piece(part.file.path, data, at, at + start, numbers), self._decoding)

    def _plan(self, part: int, records: Ints) -> Iterator[list[_Request]]:
        """Jobs that can run side by side. Each is requests of a few megabytes to serve in turn."""
        file, entry = self._parts[part].file, self._index.entries[part]
        if part not in self._confirmed:
            confirm(self._index, file, entry)
            self._confirmed.add(part)
        marks = self._index.marks(part)
        intervals = np.searchsorted(marks.firsts, records, "right") - 1
        rows = _changes(intervals)
        needed = intervals[rows]
        sizes = marks.stops[needed] - marks.starts[needed]
        limit = file.costs.read_bytes
        cuts = [*rows[_changes((np.cumsum(sizes) - sizes) // limit)].tolist(), len(records)]
        job: list[_Request] = []
        for start, stop in pairwise(cuts):
            last, this = marks.member_of[intervals[[start - 1, start]]]
            if job and (entry.codec == "none" or last != this):
                yield job
                job = []
            job.append(_Request(part, marks, records[start:stop], intervals[start:stop]))
        yield job

    def _load(self, request: _Request) -> Frames:
        checkpoint()
        frames = self._read(request)
        file = self._parts[request.part].file
        if file.costs.refetch and self._options.check_crc and self._has_new_damage(request, frames):
            file.forget()
            self._compressed.forget(file)
            frames = self._read(request)
        return frames

    def _has_new_damage(self, request: _Request, frames: Frames) -> bool:
        faults = frames.check()
        known = {note.start for note in self._index.entries[request.part].notes} if faults else ()
        return any(frames.locate(fault.row).offset not in known for fault in faults)

    def _read(self, request: _Request) -> Frames:
        part, entry = self._parts[request.part], self._index.entries[request.part]
        marks = request.marks
        is_first = np.diff(request.intervals, prepend=-1) != 0
        needed, slots = request.intervals[is_first], np.cumsum(is_first) - 1
        starts, stops, counts = marks.starts[needed], marks.stops[needed], marks.counts[needed]
        ends = np.cumsum(stops - starts)
        data = _native.allocate(int(ends[-1]))
        is_apart = starts[1:] != stops[:-1]
        ranges = starts[np.append(True, is_apart)], stops[np.append(is_apart, True)]
        if entry.codec == "none":
            part.file.read_into(*ranges, data)
        else:
            self._compressed.read_into(part.file, entry, marks, *ranges, data)

        found, end = _native.walk(data, 0, self._options.check_crc)
        firsts = np.cumsum(counts) - counts
        is_whole = end == len(data) and len(found) == counts.sum()
        if not (is_whole and np.array_equal(found[firsts[1:]], ends[:-1])):
            found = _salvage(data, ends, counts, self._options.check_crc)
        at = found[request.records + (firsts - marks.firsts[needed])[slots]]
        offsets = np.maximum(at, ~at) + (stops - ends)[slots]
        numbers = None if part.first is None else request.records + part.first
        piece = Piece(part.file.path, data, at, offsets, numbers)
        if at.min() < 0:
            return self._with_losses(piece)
        if len(at) < _DENSE * len(found):
            piece = Piece(piece.path, *_native.gather_frames(data, at), offsets, numbers)
        return Frames.of(piece, self._decoding)

    def _with_losses(self, piece: Piece) -> Frames:
        is_kept = piece.starts >= 0
        numbers = None if piece.numbers is None else piece.numbers[is_kept]
        kept = Piece(piece.path, piece.data, piece.starts[is_kept], piece.offsets[is_kept], numbers)
        pieces, refs = [kept], piece.starts.copy()
        for row in np.flatnonzero(~is_kept).tolist():
            error = corrupt(piece.place(row), None, "has been damaged since it was indexed")
            refs[row] = len(pieces) << PIECE_SHIFT
            pieces.append(Piece.lost(error))
        return Frames(pieces, refs, self._decoding, len(piece.data) / len(refs))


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


def _changes(values: Ints) -> Ints:
    """The positions at which a new run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def _runs(values: Ints) -> Iterator[tuple[int, int]]:
    return pairwise([*_changes(values).tolist(), len(values)])
