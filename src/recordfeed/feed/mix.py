"""Mixing sources in exact proportions, with no state but the position in the mix.

Each source has a *quota* of records in an epoch of the mix. It is read as an endless *stream*:
all of its records, then all of them again. One time through is a *cycle*.

Take quotas of 3 and 2. An epoch then has five *tickets*: 0, 1 and 2 are the first source's, and
3 and 4 the second's. A position becomes a record in three moves:

1. Position to ticket. The tickets are interleaved evenly, here as 0, 3, 1, 4, 2. With several
   lanes, ticket t belongs to lane `t % lanes`, and each lane interleaves its own.
2. Ticket to stream. In epoch e, a source's k-th ticket is number `e * quota + k` of its stream.
3. Stream to record. That number, divided by the source's length, gives a cycle and a position in
   it. The cycle is ordered as that epoch would be in a feed of the source alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.core.keys import derive_key, digest
from recordfeed.feed.feedable import (
    EpochPlan,
    EpochReader,
    Fetch,
    Fetched,
    SingleSource,
    invert,
    runs,
)
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.order import ranges
from recordfeed.source.protocol import Block, Projection, Source


def tickets(quotas: Ints, lanes: int, lane: int, indexes: Ints, key: int | None) -> Ints:
    """The ticket at each of these indexes of a lane.

    The k-th of a source's n tickets in the lane is due at time (k + phase) / n, and the lane
    holds its tickets in order of time. Only those near the indexes need to be sorted.
    """
    bounds = (bounds_of(quotas) - lane + lanes - 1) // lanes  # of each source's, in this lane
    counts, sources = np.diff(bounds), len(quotas)
    phase = np.full(sources, 0.5)
    if key is not None:
        phase = _native.permute(np.arange(sources), 1 << 32, key) / (1 << 32)
    early, late = indexes.min() - sources - 1, indexes.max() + sources + 2
    low, high = (
        np.clip(np.ceil(counts * (index / bounds[-1]) - phase).astype(np.int64), 0, counts)
        for index in (early, late)
    )
    source = np.repeat(np.arange(sources), high - low)
    nth = ranges(low, high - low)
    due = np.argsort((nth + phase[source]) / counts[source], kind="stable")
    chosen = due[indexes - low.sum()]
    return np.asarray((bounds[source[chosen]] + nth[chosen]) * lanes + lane)


class Mixture:
    """Several sources, to be fed as one. They share `window_bytes` as their quotas go."""

    def __init__(
        self, parts: Sequence[tuple[Source, Projection, int]], options: FeedOptions
    ) -> None:
        self.quotas = np.array([quota for _, _, quota in parts], np.int64)
        self.total = int(self.quotas.sum())
        self.options = options
        self.members: list[SingleSource] = []
        for number, (source, projection, quota) in enumerate(parts):
            seed = derive_key("source", options.seed, number)
            share = max(1, options.window_bytes * quota // self.total)
            own = replace(options, seed=seed, window_bytes=share)
            self.members.append(SingleSource(source, projection, own))
        sizes = [member.record_bytes for member in self.members]
        self.record_bytes = float(np.average(sizes, weights=self.quotas))

    def fingerprint(self) -> str:
        return digest(self.quotas, *(member.fingerprint() for member in self.members))

    def released_fingerprints(self) -> Iterable[str]:
        ways = product(*(member.released_fingerprints() for member in self.members))
        return (digest(self.quotas, *way) for way in islice(ways, 10_000))  # they multiply

    def open(self, plan: EpochPlan) -> EpochReader:
        return _MixReader(self, plan)


class _MixReader:
    def __init__(self, mix: Mixture, plan: EpochPlan) -> None:
        self._mix = mix
        self._plan = plan
        self._streams = [
            (_SmallStream if member.fits_window else _Stream)(member, plan)
            for member in mix.members
        ]

    def read(self, positions: Ints) -> Fetch:
        quotas, ticket = self._mix.quotas, self._tickets(positions)
        firsts = bounds_of(quotas)
        ascending = np.argsort(ticket, kind="stable")
        ticket = ticket[ascending]
        fetches = []
        for source, run in runs(np.searchsorted(firsts[1:], ticket, "right")):
            in_stream = self._plan.epoch * quotas[source] + ticket[run] - firsts[source]
            fetches += self._streams[source].read(in_stream)
        return lambda: Fetched([p for fetch in fetches for p in fetch().parts], invert(ascending))

    def close(self) -> None:
        for stream in self._streams:
            stream.close()

    def _tickets(self, positions: Ints) -> Ints:
        options, lanes = self._mix.options, self._plan.lanes
        by_lane = np.argsort(positions % lanes, kind="stable")
        ticket = np.empty_like(positions)
        for lane, run in runs(positions[by_lane] % lanes):
            key = derive_key("mix", options.seed, self._plan.epoch, lane)
            indexes = positions[by_lane[run]] // lanes
            ticket[by_lane[run]] = tickets(
                self._mix.quotas, lanes, lane, indexes, key if options.shuffle else None
            )
        return ticket


class _Stream:
    """A source's stream. Each cycle has a reader, until the stream has moved past it."""

    def __init__(self, member: SingleSource, plan: EpochPlan) -> None:
        self._member = member
        self._plan = plan._replace(needs=lambda _: None)
        self._open: dict[int, EpochReader] = {}

    def read(self, numbers: Ints) -> list[Fetch]:
        cycles, positions = np.divmod(numbers, self._member.total)
        for finished in [cycle for cycle in self._open if cycle < cycles[0]]:
            self._open.pop(finished).close()
        fetches = []
        for cycle, run in runs(cycles):
            if cycle not in self._open:
                self._open[cycle] = self._member.open(self._plan._replace(epoch=cycle))
            fetches.append(self._open[cycle].read(positions[run]))
        return fetches

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _SmallStream:
    """The stream of a source that fits its window: read once, and not cut into lanes."""

    def __init__(self, member: SingleSource, plan: EpochPlan) -> None:
        self._member = member
        self._meter = plan.meter
        self._block: Block | None = None

    def read(self, numbers: Ints) -> list[Fetch]:
        member = self._member
        if self._block is None:
            self._block = member.reader(self._meter).load(np.arange(member.total))
        block = self._block
        cycles, records = np.divmod(numbers, member.total)
        for cycle, run in runs(cycles):
            if (key := member.key(cycle)) is not None:
                records[run] = _native.permute(records[run], member.total, key)
        return [lambda: Fetched([(member.source, block.take(records))])]

    def close(self) -> None:
        self._block = None
