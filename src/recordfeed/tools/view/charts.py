"""The geometry of the page's charts. Only numbers leave here as coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from recordfeed.core.progress import counted
from recordfeed.tools.sketches import Numbers
from recordfeed.tools.text import number

_MAX_BARS = 48
_TAIL = 0.005
_MAX_POINTS = 240


@dataclass(frozen=True)
class Bar:
    label: str
    count: int
    size: float  # in percent of the largest


@dataclass(frozen=True)
class Bars:
    """An upright histogram from `low` to `high`, and how many values lie outside that."""

    bars: list[Bar]
    low: str
    high: str
    note: str


@dataclass(frozen=True)
class Lines:
    """Polylines in a box of 100 by 100."""

    points: list[str]
    low: str
    high: str


def scaled(pairs: list[tuple[str, int]]) -> list[Bar]:
    most = max(count for _, count in pairs)
    return [Bar(label, count, round(100 * count / most, 1)) for label, count in pairs]


def histogram(numbers: Numbers, show: Any = number) -> Bars:
    """Bars of one width. Far outliers are counted beside them, or they would leave one bar."""
    fine, whole = numbers.histogram, isinstance(numbers.min, int)
    shares = np.cumsum(fine.counts) / numbers.count
    first, last = fine.bins[np.searchsorted(shares, [_TAIL, 1 - _TAIL])].tolist()
    if first == last or 3 * (last - first) > fine.bins[-1] - fine.bins[0]:
        first, last = int(fine.bins[0]), int(fine.bins[-1])
    step = -(-(last - first + 1) // min(_MAX_BARS, max(12, 2 * math.isqrt(numbers.count))))
    inside = (fine.bins >= first) & (fine.bins <= last)
    counts = np.bincount((fine.bins[inside] - first) // step, fine.counts[inside]).astype(np.int64)

    def edge(bin: int, upper: bool = False) -> str:
        value = (bin << fine.exponent) - upper if whole else bin * 2.0**fine.exponent
        return str(show(min(max(value, numbers.min), numbers.max)))

    starts = range(first, last + 1, step)
    ranges = [dict.fromkeys([edge(at), edge(at + step, True)]) for at in starts]
    bars = scaled([(" to ".join(ends), int(n)) for ends, n in zip(ranges, counts, strict=True)])
    outside = numbers.count - int(counts.sum())
    note = f"{counted(outside, 'outlier')} not drawn" if outside else ""
    return Bars(bars, edge(first), edge(last + 1, True), note)


def lines(series: npt.NDArray[Any]) -> Lines | None:
    """A line for each column of `series`, on one scale. A long one keeps its peaks."""
    values = series.astype(np.float64) / 2  # halved, so that no difference overflows
    finite = np.isfinite(values)
    if len(values) < 2 or not finite.any():
        return None
    low, high = float(values[finite].min()), float(values[finite].max())
    if len(values) > _MAX_POINTS:
        starts = np.linspace(0, len(values), _MAX_POINTS // 2, endpoint=False).astype(np.int64)
        peaks = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        values = np.stack(peaks, axis=1).reshape(-1, values.shape[1])
    heights = 96 - 92 * ((values - low) / (high - low or 1))
    places = np.linspace(0, 100, len(values))
    points = [
        " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(places, line, strict=True) if math.isfinite(y))
        for line in heights.T
    ]
    return Lines(points, number(2 * low), number(2 * high))
