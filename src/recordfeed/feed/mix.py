"""Mixing sources in exact proportions, with no state but the position in the mix.

Each source has a *quota* of records in an epoch of the mix. It is read as an endless *stream*:
all of its records, then all of them again. One time through is a *cycle*.

Take quotas of 3 and 2. An epoch then has five *tickets*: 0, 1 and 2 are the first source's, and
3 and 4 the second's. A position becomes a record in three moves:

1. Position to ticket. The tickets are interleaved evenly, here as 0, 3, 1, 4, 2. With several
   lanes, ticket t belongs to lane `t % lanes`, and each lane interleaves its own.
2. Ticket to stream. In epoch e, a source's k-th ticket is number `e * quota + k` of its stream.
   After a reweighting (`named_mix.py`), it is counted in what is left of the stream.
3. Stream to record. That number, divided by the source's length, gives a cycle and a position in
   it. The cycle is ordered as that epoch would be in a feed of the source alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Ints, bounds_of, invert
from recordfeed.core.keys import derive_key, digest
from recordfeed.feed.feedable import SingleSource
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.readers import EpochPlan, EpochReader, Fetch, Fetched, runs
from recordfeed.feed.tickets import Rest, tickets
from recordfeed.source.block import Block
from recordfeed.source.protocol import Projection, Source


class Part(NamedTuple):
    source: Source
    projection: Projection
    quota: int


class Mixture:
    """Several sources, to be fed as one. They share `window_bytes` as their quotas go."""

    def __init__(self, parts: Sequence[Part], options: FeedOptions) -> None:
        self.quotas = np.array([part.quota for part in parts], np.int64)
        self.total = int(self.quotas.sum())
        self.options = options
        self.members: list[SingleSource] = []
        for number, (source, projection, quota) in enumerate(parts):
            share = max(1, options.window_bytes * quota // self.total)
            own = self._options_of(number, share)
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

    def passed(self, epoch: int) -> int:
        return 0

    def key(self, epoch: int, lane: int) -> int | None:
        return derive_key("mix", self.options.seed, epoch, lane) if self.options.shuffle else None

    def rests(self, plan: EpochPlan) -> list[Rest]:
        """What is left of each source's stream when this epoch begins."""
        return [Rest(plan.epoch * quota) for quota in self.quotas.tolist()]

    def _options_of(self, number: int, share: int) -> FeedOptions:
        seed = derive_key("source", self.options.seed, number)
        return replace(self.options, seed=seed, window_bytes=share)


class _MixReader(EpochReader):
    def __init__(self, mix: Mixture, plan: EpochPlan) -> None:
        self._mix = mix
        self._plan = plan
        self._rests = mix.rests(plan)
        own = plan._replace(needs=lambda _: None)  # a source's positions are not the mix's
        self._streams = [
            (_SmallStream if member.fits_window else _Stream)(member, own) for member in mix.members
        ]

    def read(self, positions: Ints) -> Fetch:
        quotas, ticket = self._mix.quotas, self._tickets(positions)
        firsts = bounds_of(quotas)
        ascending = np.argsort(ticket, kind="stable")
        ticket = ticket[ascending]
        fetches = []
        for source, run in runs(np.searchsorted(firsts[1:], ticket, "right")):
            gaps, onward = self._rests[source].split(ticket[run] - firsts[source])
            if len(gaps):
                fetches += self._streams[source].read_apart(gaps)
            if len(onward):
                fetches += self._streams[source].read(onward)
        return lambda: Fetched([p for fetch in fetches for p in fetch().parts], invert(ascending))

    def close(self) -> None:
        for stream in self._streams:
            stream.close()

    def _tickets(self, positions: Ints) -> Ints:
        lanes = self._plan.lanes
        by_lane = np.argsort(positions % lanes, kind="stable")
        ticket = np.empty_like(positions)
        for lane, run in runs(positions[by_lane] % lanes):
            key = self._mix.key(self._plan.epoch, lane)
            indexes = positions[by_lane[run]] // lanes
            ticket[by_lane[run]] = tickets(self._mix.quotas, lanes, lane, indexes, key)
        return ticket


class _Stream:
    """A source's stream. Each cycle has a reader, until the stream has moved past it."""

    def __init__(self, member: SingleSource, plan: EpochPlan) -> None:
        self._member = member
        self._plan = plan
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

    def read_apart(self, numbers: Ints) -> list[Fetch]:
        """Numbers that lie in other ranks' lanes, whose windows must not stay in memory."""

        def needs(stretch: range) -> Bools:
            positions = np.arange(stretch.start, stretch.stop, stretch.step)
            return np.isin(positions, numbers % self._member.total)

        with closing(_Stream(self._member, self._plan._replace(needs=needs))) as apart:
            return apart.read(numbers)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _SmallStream:
    """The stream of a source that fits its window: read once, and not cut into lanes."""

    def __init__(self, member: SingleSource, plan: EpochPlan) -> None:
        self._member = member
        self._plan = plan
        self._block: Block | None = None

    def read(self, numbers: Ints) -> list[Fetch]:
        member = self._member
        if self._block is None:
            self._block = member.load_all(self._plan)
        block = self._block
        self._plan.weigh(block.nbytes * len(numbers) // len(block))
        cycles, records = np.divmod(numbers, member.total)
        for cycle, run in runs(cycles):
            if (key := member.key(cycle)) is not None:
                records[run] = _native.permute(records[run], member.total, key)

        def fetch() -> Fetched:
            if not self._plan.keyed:
                return Fetched([(member.source, block.take(records))])
            parts = [member.keyed(block.take(records[r]), records[r], n) for n, r in runs(cycles)]
            return Fetched([(member.source, parts[0].concat(parts))])

        return [fetch]

    read_apart = read

    def close(self) -> None:
        self._block = None
