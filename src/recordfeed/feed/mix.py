"""Mixing sources in exact proportions, each cycling through its own epochs.

The sources' quotas for one epoch of the mix lie end to end as *tickets*, and ticket t belongs to
lane `t % lanes`. A lane spreads each source's tickets evenly over its length. A source's tickets,
epoch after epoch, number the positions of its own endless stream of *cycles*. So a lane of the
mix follows one lane of each source, and the position in the mix is all the state there is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.core.keys import derive_key, digest
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.order import ranges
from recordfeed.feed.supply import Demand, Draw, SourceStock, Supply, invert, runs
from recordfeed.source.protocol import Block, Projection, Source
from recordfeed.storage.files import File


@dataclass(frozen=True)
class Blend:
    """Sources, what to decode from each, and how many records each gives to an epoch."""

    sources: Sequence[Source]
    projections: Sequence[Projection]
    quotas: Sequence[int]

    @property
    def files(self) -> list[File]:
        return [file for source in self.sources for file in source.files]


def tickets(quotas: Ints, lanes: int, lane: int, indexes: Ints, key: int | None) -> Ints:
    """The ticket at each of these indexes of a lane.

    The k-th of a source's n tickets in the lane is due at time (k + phase) / n, and the lane
    holds its tickets in order of time. Only those near the indexes need to be sorted.
    """
    rounds = (bounds_of(quotas) - lane + lanes - 1) // lanes
    counts, sources = np.diff(rounds), len(quotas)
    phase = np.full(sources, 0.5) if key is None else _phases(sources, key)
    early, late = indexes.min() - sources - 1, indexes.max() + sources + 2
    low, high = (
        np.clip(np.ceil(counts * (index / rounds[-1]) - phase).astype(np.int64), 0, counts)
        for index in (early, late)
    )
    source = np.repeat(np.arange(sources), high - low)
    nth = ranges(low, high - low)
    due = np.argsort((nth + phase[source]) / counts[source], kind="stable")
    chosen = due[indexes - low.sum()]
    return np.asarray((rounds[source[chosen]] + nth[chosen]) * lanes + lane)


def _phases(count: int, key: int) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    return _native.permute(np.arange(count), 1 << 32, key) / (1 << 32)


class BlendStock:
    """Several sources. Each has a part of `window_bytes` in proportion to its quota."""

    def __init__(self, blend: Blend, options: FeedOptions) -> None:
        self.sources = blend.sources
        self.projections = blend.projections
        self.total = sum(blend.quotas)
        self.quotas = np.array(blend.quotas, np.int64)
        self.options = options
        self.window_bytes = [max(1, options.window_bytes * n // self.total) for n in blend.quotas]
        self.stocks = [
            SourceStock(
                blend.sources[n],
                blend.projections[n],
                replace(options, seed=derive_key("source", options.seed, n), window_bytes=share),
            )
            for n, share in enumerate(self.window_bytes)
        ]
        sizes = [stock.record_bytes for stock in self.stocks]
        self.record_bytes = float(np.average(sizes, weights=self.quotas))

    def fingerprint(self) -> str:
        return digest(self.quotas, *(stock.fingerprint() for stock in self.stocks))

    def open(self, demand: Demand) -> Supply:
        return _Blended(self, demand)

    def warn_if_poorly_mixed(self, lanes: int) -> None:
        for stock in self.stocks:
            stock.warn_if_poorly_mixed(lanes)


class _Blended:
    def __init__(self, blend: BlendStock, demand: Demand) -> None:
        self._blend = blend
        self._demand = demand
        self._streams = [
            _Resident(stock) if stock.nbytes <= share else _Cycling(stock, demand)
            for stock, share in zip(blend.stocks, blend.window_bytes, strict=True)
        ]

    def draw(self, positions: Ints) -> Callable[[], Draw]:
        quotas, ticket = self._blend.quotas, self._tickets(positions)
        ends = np.cumsum(quotas)
        ascending = np.argsort(ticket, kind="stable")
        ticket = ticket[ascending]
        draws = []
        for source, run in runs(np.searchsorted(ends, ticket, "right")):
            earlier = self._demand.epoch * quotas[source]
            draws += self._streams[source].draw(
                earlier + ticket[run] - (ends[source] - quotas[source])
            )
        return lambda: Draw([part for draw in draws for part in draw().parts], invert(ascending))

    def close(self) -> None:
        for stream in self._streams:
            stream.close()

    def _tickets(self, positions: Ints) -> Ints:
        options, lanes = self._blend.options, self._demand.lanes
        by_lane = np.argsort(positions % lanes, kind="stable")
        ticket = np.empty_like(positions)
        for lane, run in runs(positions[by_lane] % lanes):
            key = derive_key("mix", options.seed, self._demand.epoch, lane)
            indexes = positions[by_lane[run]] // lanes
            ticket[by_lane[run]] = tickets(
                self._blend.quotas, lanes, lane, indexes, key if options.shuffle else None
            )
        return ticket


class _Cycling:
    """A source's stream of cycles, each read as a feed of that source reads an epoch."""

    def __init__(self, stock: SourceStock, demand: Demand) -> None:
        self._stock = stock
        self._demand = demand._replace(needs=lambda _: None)
        self._open: dict[int, Supply] = {}

    def draw(self, stream: Ints) -> list[Callable[[], Draw]]:
        cycles, positions = np.divmod(stream, self._stock.total)
        draws = []
        for cycle, run in runs(cycles):
            for finished in [number for number in self._open if number < cycles[0]]:
                self._open.pop(finished).close()
            if cycle not in self._open:
                self._open[cycle] = self._stock.open(self._demand._replace(epoch=cycle))
            draws.append(self._open[cycle].draw(positions[run]))
        return draws

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _Resident:
    """The stream of a source that fits its window: read once, however often it cycles."""

    def __init__(self, stock: SourceStock) -> None:
        self._stock = stock
        self._block: Block | None = None

    def draw(self, stream: Ints) -> list[Callable[[], Draw]]:
        stock, source = self._stock, self._stock.sources[0]
        if self._block is None:
            self._block = source.reader(stock.projections[0]).load(np.arange(stock.total))
        block = self._block
        cycles, records = np.divmod(stream, stock.total)
        for cycle, run in runs(cycles):
            if (key := stock.key(cycle)) is not None:
                records[run] = _native.permute(records[run], stock.total, key)
        return [lambda: Draw([(source, block.take(records))])]

    def close(self) -> None:
        self._block = None
