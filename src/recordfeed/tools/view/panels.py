"""One feature's statistics as a panel: a few facts and the chart that suits it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from recordfeed.core.progress import size_text
from recordfeed.tools.describe import Column
from recordfeed.tools.report import facts, value_text
from recordfeed.tools.sketches import Numbers
from recordfeed.tools.stats import FeatureStats
from recordfeed.tools.text import number, percent, printable
from recordfeed.tools.view import charts

_RANKED = 6
# Whole numbers with this few values are categories, and each deserves its own bar.
_CATEGORIES = 6


@dataclass(frozen=True)
class Panel:
    """Either `ranked` values with their counts or a `histogram` of what `caption` says."""

    name: str
    type: str
    present: str
    is_sparse: bool
    facts: list[tuple[str, str]]
    caption: str = ""
    ranked: list[charts.Bar] = field(default_factory=list)
    histogram: charts.Bars | None = None


def panel_of(feature: FeatureStats, column: Column, records: int) -> Panel:
    share, is_sparse = percent(feature.present, records), feature.present < records
    panel = Panel(printable(feature.name), printable(column.text), share, is_sparse, facts(feature))
    if feature.commonest and _is_categorical(feature, column):
        top = feature.commonest.top(_RANKED)
        bars = charts.scaled([(value_text(value, column, 28), count) for value, count in top])
        caption = "" if feature.commonest.exact else "counts are lower bounds"
        return replace(panel, caption=caption, ranked=bars)
    measures: list[tuple[str, Numbers | None, Callable[[Any], str]]] = [
        ("", feature.numbers, number),
        ("size", feature.sizes, size_text),
        ("length", feature.lengths, number),
    ]
    known = [(caption, numbers, show) for caption, numbers, show in measures if numbers]
    for caption, numbers, show in known:
        if numbers.min < numbers.max:
            return replace(panel, caption=caption, histogram=charts.histogram(numbers, show))
    # Nothing varies, and a histogram would be one block.
    only = [(f"{caption} {show(n.min)}".strip(), n.count) for caption, n, show in known[:1]]
    return replace(panel, ranked=charts.scaled(only) if only else [])


def _is_categorical(feature: FeatureStats, column: Column) -> bool:
    commonest = feature.commonest
    if not commonest or not commonest.counts:
        return False
    if column.labels or (commonest.exact and len(commonest.counts) <= _CATEGORIES):
        return True
    return feature.kind == "text" and max(commonest.counts.values()) > max(feature.values / 50, 1)
