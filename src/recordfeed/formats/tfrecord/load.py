"""Finding the wanted frames in the intervals that the index points to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints
from recordfeed.core.lru import LRU
from recordfeed.core.options import ReadOptions
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job, Part
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.load import CHANGED, Intervals, MarkLoader, Request, around_losses
from recordfeed.formats.tfrecord import repeats

# If the wanted records are less than this share of those read, they are copied out.
_DENSE = 0.85
_COPIES_BYTES = 16 << 20
_SLACK = 256  # after a frame, without which the decoder takes its slower path
_START = np.zeros(1, np.int64)


class FrameLoader(MarkLoader):
    """TFRecord's `Loader`. `reindex` gives an index of one part that is made from its bytes."""

    def __init__(
        self,
        parts: Sequence[Part],
        index: Index,
        options: ReadOptions,
        random: bool,
        reindex: Callable[[Part], Index],
    ) -> None:
        super().__init__(parts, index, options, random)
        self._reindex = reindex
        self._copies: LRU[Ints] = LRU(_COPIES_BYTES)

    def __call__(self, part: int, records: Ints) -> list[Job]:
        if len(records) == 1 and (piece := self._load_one(part, int(records[0]))):
            return [lambda: [piece]]
        return super().__call__(part, records)

    def _load_one(self, number: int, record: int) -> Piece | None:
        """`ds[i]` on a sound, plain, local file, without the array work that many records need."""
        part, marks = self._parts[number], self._index.marks(number)
        if len(marks.members) or part.file.remote:
            return None
        at = int(marks.firsts.searchsorted(record, "right")) - 1
        start, row = marks.starts.item(at), record - marks.firsts.item(at)
        data = part.file.read(start, marks.stops.item(at))
        found = _native.nth_frame(data, row, marks.counts.item(at), self._options.check_crc)
        if found is None:
            return None
        frame = np.frombuffer(data[found[0] : found[1] + _SLACK], np.uint8)
        numbers = None if part.first is None else np.array([record + part.first])
        return Piece(part.file.path, frame, _START, np.array([start + found[0]]), numbers)

    def _serve(self, request: Request) -> list[Piece]:
        pieces, entry = super()._serve(request), self._index.entries[request.part]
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
        return around_losses(piece, is_copy, reason) if is_copy.any() else [piece]

    def _pieces(self, read: Intervals) -> list[Piece]:
        data, ends, counts = read.data, read.ends, read.counts
        found, end = _native.walk(data, 0, self._options.check_crc)
        firsts = np.cumsum(counts) - counts
        is_whole = end == len(data) and len(found) == counts.sum()
        if not (is_whole and np.array_equal(found[firsts[1:]], ends[:-1])):
            found = _salvage(data, ends, counts, self._options.check_crc)
        at = found[read.rows]
        has_loss = at.min() < 0
        offsets = (np.where(at < 0, ~at, at) if has_loss else at) + read.shifts
        piece = Piece(read.path, data, at, offsets, read.numbers)
        if has_loss:
            return list(around_losses(piece, at < 0, CHANGED))
        return [piece.take(slice(None)) if len(at) < _DENSE * len(found) else piece]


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
