"""One feature's statistics as a panel: a few facts and the chart that suits it."""

from __future__ import annotations

from dataclasses import dataclass, field

from recordfeed.tools.describe import Column
from recordfeed.tools.report import facts, value_text
from recordfeed.tools.stats import FeatureStats
from recordfeed.tools.text import byte_size, percent, printable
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
    def panel(caption: str, **chart: object) -> Panel:
        share = percent(feature.present, records)
        name, kind = printable(feature.name), printable(column.text)
        return Panel(name, kind, share, feature.present < records, facts(feature), caption, **chart)  # type: ignore[arg-type]

    if feature.commonest and _is_categorical(feature, column):
        top = feature.commonest.top(_RANKED)
        bars = charts.scaled([(value_text(value, column, 40), count) for value, count in top])
        return panel("" if feature.commonest.exact else "counts are lower bounds", ranked=bars)
    if feature.numbers:
        return panel("", histogram=charts.histogram(feature.numbers))
    if feature.sizes:
        return panel("size", histogram=charts.histogram(feature.sizes, byte_size))
    return panel("")


def _is_categorical(feature: FeatureStats, column: Column) -> bool:
    commonest = feature.commonest
    if not commonest or not commonest.counts:
        return False
    if column.labels or (commonest.exact and len(commonest.counts) <= _CATEGORIES):
        return True
    return feature.kind == "text" and max(commonest.counts.values()) > 1
