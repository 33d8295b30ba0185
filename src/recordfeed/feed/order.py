"""The order of an epoch: which record stands at each position. Pure arithmetic, with no I/O.

The data is cut into *strands*, stretches of records that stay together: a run, or a whole
forward-only span. The strands are permuted, and the result is cut into lanes of equal record
count. A lane is divided into *tracks* on strand boundaries, and its w-th window takes the w-th
share of the bytes of every track. So a forward-only span is only ever read forward, a window
draws on many at once, and any window can be found without computing those before it.

Order 2 differs only in having no more tracks than a reader can keep open (`most_tracks`).

Saved states depend on every number and rounding here: a change needs a new entry in `VERSIONS`.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Ints, bounds_of, ranges
from recordfeed.core.keys import derive_key
from recordfeed.source.protocol import Layout

VERSIONS = (1, 2)

_RUNS_PER_WINDOW = 256
# Where reads are coarse, runs grow to match, but not so far that a window has fewer than this.
_MIN_RUNS_PER_WINDOW = 16
# With strands of up to this many runs, a window draws on enough even if it takes them whole.
_SHORT_STRAND_RUNS = 4
# Bounds the time and memory of planning; beyond it strands grow, and tracks keep the mixing.
_MAX_STRANDS = 1 << 20
# Holding a record costs at least its bookkeeping, however small its columns are.
_MIN_RECORD_BYTES = 16
# Order 2 plans for three quarters of the budget for open spans, since they differ in size.
_OPEN_BYTES = 384 << 20


def most_tracks(window_bytes: int, cursor_bytes: int) -> int:
    """Order 2's limit. It goes with the window, so that the sources of a mix share one budget."""
    if not cursor_bytes:
        return _RUNS_PER_WINDOW
    return max(1, min(3 * window_bytes // 2, _OPEN_BYTES) // cursor_bytes)


def lane_start(total: int | Ints, lanes: int, lane: int | Ints) -> Ints:
    """How many of the positions below `total` belong to lanes below `lane`."""
    return np.asarray(total // lanes * lane + np.minimum(total % lanes, lane))


@dataclass(frozen=True, eq=False)
class Strands:
    """Each strand's first record, record count (never zero) and size, and the runs to a window."""

    starts: Ints
    counts: Ints
    nbytes: Ints
    runs: int

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Ints | slice) -> Strands:
        return Strands(self.starts[which], self.counts[which], self.nbytes[which], self.runs)

    def are_short(self, window_bytes: int) -> bool:
        """Whether a window takes them whole, and so needs only one track."""
        return int(self.nbytes.max(initial=0)) * self.runs <= _SHORT_STRAND_RUNS * window_bytes


def cut_strands(layout: Layout, window_bytes: int) -> Strands:
    """Split long seekable spans and join short neighbours, to make runs of about equal size."""
    kept = layout.counts > 0
    starts, counts = layout.bounds[:-1][kept], layout.counts[kept]
    nbytes = np.maximum(layout.nbytes[kept], counts * _MIN_RECORD_BYTES)
    runs = _RUNS_PER_WINDOW
    if layout.grain:
        runs = min(runs, max(_MIN_RUNS_PER_WINDOW, window_bytes // layout.grain))
    run = max(window_bytes // runs, int(nbytes.sum()) // _MAX_STRANDS, 1)
    pieces = np.where(layout.seekable[kept], np.clip((nbytes + run // 2) // run, 1, counts), 1)

    span = np.repeat(np.arange(len(counts)), pieces)
    piece = ranges(np.zeros_like(pieces), pieces)
    first = piece * counts[span] // pieces[span]
    records = (piece + 1) * counts[span] // pieces[span] - first
    sizes = np.rint(records * (nbytes / counts)[span]).astype(np.int64)

    short = 2 * sizes < run
    bucket = bounds_of(sizes)[:-1] // run
    joined = np.zeros(len(span), bool)
    joined[1:] = short[1:] & short[:-1] & (bucket[1:] == bucket[:-1])
    heads = np.flatnonzero(~joined)
    return Strands(
        (starts[span] + first)[heads],
        np.add.reduceat(records, heads),
        np.add.reduceat(sizes, heads),
        runs,
    )


class Window(NamedTuple):
    """A stretch of a lane: its index `start + i` holds the record `records[rows[i]]`.

    `records` ascend, which is how they are read.
    """

    start: int
    records: Ints
    rows: Ints


class Order:
    """The lanes of one epoch; position p is index `p // lanes` of lane `p % lanes`.

    A `key` of None keeps the data's order. Shuffled data that fits one window has a single lane,
    whatever was asked for, which makes it one permutation of all records.
    """

    def __init__(
        self,
        strands: Strands,
        lanes: int,
        window_bytes: int,
        key: int | None,
        tracks: int = _RUNS_PER_WINDOW,
    ) -> None:
        whole = key is not None and strands.nbytes.sum() <= window_bytes
        self.lanes = 1 if whole else lanes
        self._strands = strands if key is None else strands[_native.shuffled(len(strands), key)]
        self._bounds = bounds_of(self._strands.counts)
        self._window_bytes = window_bytes
        self._key = key
        self._tracks = tracks

    def lane(self, number: int) -> Lane:
        """One of the lanes that hold a record."""
        total = int(self._bounds[-1])
        start, stop = (int(lane_start(total, self.lanes, n)) for n in (number, number + 1))
        first = int(np.searchsorted(self._bounds, start, "right")) - 1
        end = int(np.searchsorted(self._bounds, stop, "left"))
        whole = self._strands[first:end]
        bounds = np.clip(self._bounds[first : end + 1], start, stop)
        counts = np.diff(bounds)
        strands = Strands(
            whole.starts + bounds[:-1] - self._bounds[first:end],
            counts,
            np.rint(whole.nbytes * (counts / whole.counts)).astype(np.int64),
            whole.runs,
        )
        key = None if self._key is None else derive_key(self._key, "lane", number)
        return Lane(strands, self._window_bytes, key, self._tracks)


class Lane:
    """A lane's windows. A *place* counts records along the lane's strands, laid end to end."""

    def __init__(self, strands: Strands, window_bytes: int, key: int | None, most: int) -> None:
        self._strands = strands
        self._key = key
        self._places = bounds_of(strands.counts)
        self._bytes = bounds_of(strands.nbytes)
        self.size = int(self._places[-1])
        nbytes = int(self._bytes[-1])
        record_bytes = nbytes / self.size

        self._tracks = self._cut_tracks(window_bytes, record_bytes, most)
        self.tracks = tracks = len(self._tracks) - 1
        # Tracks round to whole records at different points, so that their errors cancel.
        self._dither = (_native.shuffled(tracks, key or 0) + 0.5) / tracks
        room = max(window_bytes - math.sqrt(tracks) * record_bytes, record_bytes)
        self._windows = 1 if nbytes <= window_bytes else math.ceil(nbytes / room)

    def window_at(self, index: int) -> Window:
        """The window that holds this index of the lane."""
        number = bisect_right(range(self._windows), index, key=self._first_index) - 1
        records = self._records(self._cuts(number), self._cuts(number + 1))
        if self._key is None:
            rows = np.arange(len(records))
        else:
            rows = _native.shuffled(len(records), derive_key(self._key, "window", number))
        return Window(self._first_index(number), records, rows)

    def _cut_tracks(self, window_bytes: int, record_bytes: float, most: int) -> Ints:
        """The number of each track's first strand, and then the number of strands."""
        strands, runs = len(self._strands), self._strands.runs
        if self._key is None or self._strands.are_short(window_bytes):
            return np.array([0, strands])
        tracks = max(1, min(runs, most, int(window_bytes / record_bytes)))
        if strands <= tracks:
            return np.arange(strands + 1)
        shares = np.arange(tracks) * (int(self._bytes[-1]) // tracks)
        return np.unique(np.append(np.searchsorted(self._bytes, shares), strands))

    def _cuts(self, window: int) -> Ints:
        """For each track, the place at which this window starts."""
        if window == self._windows:
            return self._places[self._tracks[1:]]
        edges = self._bytes[self._tracks]
        byte = edges[:-1] + (np.diff(edges) * (window / self._windows)).astype(np.int64)
        strand = np.searchsorted(self._bytes, byte, "right") - 1
        share = (byte - self._bytes[strand]) / self._strands.nbytes[strand]
        inside = (share * self._strands.counts[strand] + self._dither).astype(np.int64)
        return np.asarray(self._places[strand] + inside)

    def _first_index(self, window: int) -> int:
        return int((self._cuts(window) - self._places[self._tracks[:-1]]).sum())

    def _records(self, starts: Ints, stops: Ints) -> Ints:
        """The records at the places from each start to its stop, ascending."""
        first = np.searchsorted(self._places, starts, "right") - 1
        touched = np.searchsorted(self._places, stops, "left") - first
        strand = ranges(first, touched)
        low = np.maximum(self._places[strand], np.repeat(starts, touched))
        high = np.minimum(self._places[strand + 1], np.repeat(stops, touched))
        records = self._strands.starts[strand] + low - self._places[strand]
        ascending = np.argsort(records)
        return ranges(records[ascending], (high - low)[ascending])
