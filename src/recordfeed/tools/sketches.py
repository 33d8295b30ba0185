"""Summaries of many values that stay small, and merge: two halves add up to the whole."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from recordfeed.core.arrays import Ints

MAX_BINS = 2048
MAX_COUNTED = 1000
MAX_CLUSTERS = 1000


@dataclass(frozen=True, eq=False)
class Histogram:
    """Exact counts in bins of width `2 ** exponent`; bin i starts at `i` times that."""

    exponent: int
    bins: Ints
    counts: Ints

    @classmethod
    def of(cls, values: npt.NDArray[np.float64], low: float, high: float, whole: bool) -> Histogram:
        exponent = max(_exponent_for(low, high), 0 if whole else -1074)
        # Both are exact. Multiplying is far faster, but a power of two can overflow.
        scaled = values * 2.0**-exponent if abs(exponent) < 1000 else np.ldexp(values, -exponent)
        bins = np.floor(scaled, out=scaled).astype(np.int64)
        first = int(bins.min())
        counts = np.bincount(bins - first)
        used = np.flatnonzero(counts)
        return cls(exponent, used + first, counts[used])

    def merged(self, other: Histogram, low: float, high: float) -> Histogram:
        exponent = max(self.exponent, other.exponent, _exponent_for(low, high))
        parts = [part.bins >> min(exponent - part.exponent, 63) for part in (self, other)]
        bins, rows = np.unique(np.concatenate(parts), return_inverse=True)
        counts = np.zeros(len(bins), np.int64)
        np.add.at(counts, rows, np.concatenate([self.counts, other.counts]))
        return Histogram(exponent, bins, counts)


def _exponent_for(low: float, high: float) -> int:
    """The narrowest bins that cover the range, and whose numbers a float still holds exactly."""
    spread = (high / 2 - low / 2) / (MAX_BINS / 2)
    finest = max(abs(low), abs(high)) * 2.0**-52
    return math.frexp(max(spread, finest, 5e-324))[1]


@dataclass(frozen=True)
class Numbers:
    """The range, moments and histogram of some finite numbers."""

    count: int
    min: Any
    max: Any
    mean: float
    squares: float  # the sum of squared distances from the mean
    histogram: Histogram

    @classmethod
    def of(cls, values: npt.NDArray[Any]) -> Numbers | None:
        if not len(values):
            return None
        low, high, whole = values.min().item(), values.max().item(), values.dtype.kind != "f"
        reals = values.astype(np.float64)
        histogram = Histogram.of(reals, float(low), float(high), whole)
        with np.errstate(all="ignore"):
            mean = float(reals.mean())
            reals -= mean
            squares = float(np.square(reals, out=reals).sum())
        return cls(len(values), low, high, mean, squares, histogram)

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.count)

    def __add__(self, other: Numbers) -> Numbers:
        count, gap = self.count + other.count, other.mean - self.mean
        low, high = min(self.min, other.min), max(self.max, other.max)
        mean = self.mean + gap * (other.count / count)
        squares = self.squares + other.squares + gap * gap * (self.count * other.count / count)
        histogram = self.histogram.merged(other.histogram, float(low), float(high))
        return Numbers(count, low, high, mean, squares, histogram)


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Sorted numbers in clusters that are smallest towards the ends (Dunning's t-digest).

    Its error is in rank, so an outlier does it no harm, as it would to a histogram's bins. A
    cluster at the 1% quantile has about one in 3,000 of all values.
    """

    means: npt.NDArray[np.float64]
    counts: Ints

    @classmethod
    def of(cls, values: npt.NDArray[Any]) -> Quantiles:
        return cls(np.sort(values).astype(np.float64), np.ones(len(values), np.int64))._clustered()

    def __add__(self, other: Quantiles) -> Quantiles:
        means, counts = np.append(self.means, other.means), np.append(self.counts, other.counts)
        order = np.argsort(means, kind="stable")
        return Quantiles(means[order], counts[order])._clustered()

    def at(self, share: float) -> float:
        """As `np.quantile` has it, and equal to that while the clusters there are single values."""
        ranks = np.cumsum(self.counts) - (self.counts + 1) / 2
        return float(np.interp(share * (self.counts.sum() - 1), ranks, self.means))

    def _clustered(self) -> Quantiles:
        if len(self.means) <= MAX_CLUSTERS:
            return self
        ends = np.cumsum(self.counts)
        shares = np.sin(np.linspace(0, np.pi / 2, MAX_CLUSTERS, endpoint=False)) ** 2
        starts = np.unique(np.searchsorted(ends, (shares * ends[-1]).astype(np.int64), "right"))
        counts, sizes = np.add.reduceat(self.counts, starts), np.diff(starts, append=len(ends))
        means = np.add.reduceat(self.means * (self.counts / np.repeat(counts, sizes)), starts)
        # Rounding must not move a cluster of equal values, such as a gripper's 1.0.
        return Quantiles(means.clip(self.means[starts], self.means[starts + sizes - 1]), counts)


@dataclass(frozen=True)
class Commonest:
    """Counts of the commonest values (Misra and Gries).

    They are exact up to MAX_COUNTED distinct values. Past that, each is a lower bound that is
    short by at most one in MAX_COUNTED of all values, and no value commoner than that is missed.
    """

    counts: Counter[Any] = field(default_factory=Counter)
    exact: bool = True

    @classmethod
    def of(cls, values: pa.Array, complete: bool = True) -> Commonest:
        table = pc.value_counts(values)
        distinct, counts = table.field("values"), table.field("counts").to_numpy()
        floor = _floor(counts)
        kept = np.flatnonzero(counts > floor)
        pairs = zip(distinct.take(kept).to_pylist(), (counts[kept] - floor).tolist(), strict=True)
        return cls(Counter(dict(pairs)), complete and not floor)

    def __add__(self, other: Commonest) -> Commonest:
        counts = self.counts.copy()
        counts.update(other.counts)
        floor = _floor(np.fromiter(counts.values(), np.int64, len(counts)))
        if floor:
            counts = Counter({value: n - floor for value, n in counts.items() if n > floor})
        return Commonest(counts, self.exact and other.exact and not floor)

    def top(self, count: int) -> list[tuple[Any, int]]:
        return sorted(self.counts.items(), key=lambda pair: (-pair[1], pair[0]))[:count]


def _floor(counts: Ints) -> int:
    """What to take from every count so that at most MAX_COUNTED stay above zero."""
    if len(counts) <= MAX_COUNTED:
        return 0
    return int(np.partition(counts, -MAX_COUNTED - 1)[-MAX_COUNTED - 1])
