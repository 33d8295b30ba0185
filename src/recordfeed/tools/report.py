"""A feature's statistics in words, for a terminal or a page, and as plain values for JSON."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from recordfeed.core.progress import size_text
from recordfeed.tools.describe import Column
from recordfeed.tools.preview import preview
from recordfeed.tools.sketches import Numbers
from recordfeed.tools.stats import FeatureStats
from recordfeed.tools.text import number, percent, printable, shortened

_COMMONEST_IN_JSON = 20


def facts(feature: FeatureStats) -> list[tuple[str, str]]:
    """Named facts, safe to show: ("range", "0 to 9")."""
    found = []
    if lengths := feature.lengths:
        found.append(("length", _spread(lengths, number)))
    if (numbers := feature.numbers) and numbers.min == numbers.max:
        found.append(("always", number(numbers.min)))
    elif numbers:
        found.append(("range", f"{number(numbers.min)} to {number(numbers.max)}"))
        found += [("mean", number(numbers.mean)), ("std", number(numbers.std))]
    if feature.extremes:
        found.append(("range", _range(*_extremes(feature))))
    if kinds := [kind for kind, _ in feature.kinds.most_common() if kind not in ("text", "binary")]:
        found.append(("holds", ", ".join(kinds)))
    if feature.sizes:
        found.append(("size", _spread(feature.sizes, size_text)))
    if (commonest := feature.commonest) and commonest.exact and len(commonest.counts) > 1:
        found.append(("distinct", f"{len(commonest.counts):,}"))
    counts = (("NaN", feature.nans), ("infinite", feature.infinities))
    return found + [(name, f"{count:,}") for name, count in counts if count]


def repeated_values(feature: FeatureStats, column: Column, most: int) -> str:
    """The commonest values that occur more than once, each with its share."""
    numbers = feature.numbers
    if not feature.commonest or (numbers and numbers.min == numbers.max and not column.labels):
        return ""
    at_least = "" if feature.commonest.exact else "≥"
    return ", ".join(
        f"{value_text(value, column, 28)} ({at_least}{percent(count, feature.values)})"
        for value, count in feature.commonest.top(most)
        if count > 1 and (feature.commonest.exact or 1000 * count >= feature.values)
    )


def value_text(value: Any, column: Column, width: int) -> str:
    """One of the commonest values; a class by its name."""
    if isinstance(value, int) and 0 <= value < len(column.labels):
        return printable(shortened(column.labels[value], width))
    text = preview(value, 1 << 20)
    half = width // 2  # paths and URLs differ at their ends
    return text if len(text) <= width else f"{text[: width - half]}…{text[1 - half :]}"


def as_json(feature: FeatureStats, column: Column) -> dict[str, Any]:
    """What is known of the feature, under keys that do not depend on its type."""
    found: dict[str, Any] = {
        "name": feature.name,
        "type": str(column.type),
        "kind": feature.kind,
        "present": feature.present,
        "values": feature.values,
    }
    if feature.lengths:
        found["lengths"] = _moments(feature.lengths)
    if feature.numbers:
        found |= _moments(feature.numbers)
    if pa.types.is_floating(feature.type):
        found |= {"nans": feature.nans, "infinities": feature.infinities}
    if by_place := places(feature):
        found["places"] = by_place
    if feature.extremes:
        found["min"], found["max"] = _extremes(feature)
    if feature.sizes:
        found["sizes"] = _moments(feature.sizes)
    if commonest := feature.commonest:
        found["distinct"] = len(commonest.counts) if commonest.exact else None
        found["commonest"] = [_counted(*pair, column) for pair in commonest.top(_COMMONEST_IN_JSON)]
    return found


def places(feature: FeatureStats) -> dict[str, list[float | None]]:
    """Each statistic of a short float vector, place by place; None where no value is finite."""
    if not feature.places or not feature.places.numbers:
        return {}
    rows = [
        _moments(numbers) | {"q01": ranks.at(0.01), "q99": ranks.at(0.99)} if numbers else {}
        for numbers, ranks in zip(feature.places.numbers, feature.places.quantiles, strict=True)
    ]
    return {key: [row.get(key) for row in rows] for key in max(rows, key=len)}


def _counted(value: Any, count: int, column: Column) -> dict[str, Any]:
    is_named = isinstance(value, int) and 0 <= value < len(column.labels)
    return {"value": value, "count": count} | ({"label": column.labels[value]} if is_named else {})


def _moments(numbers: Numbers) -> dict[str, Any]:
    return {"min": numbers.min, "max": numbers.max, "mean": numbers.mean, "std": numbers.std}


def _extremes(feature: FeatureStats) -> list[str]:
    assert feature.extremes
    ends = (feature.extremes.min, feature.extremes.max)
    return [end.cast(pa.string()).as_py() for end in ends]


def _range(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _spread(numbers: Numbers, show: Any) -> str:
    mean = "" if numbers.min == numbers.max else f" (mean {show(numbers.mean)})"
    return _range(show(numbers.min), show(numbers.max)) + mean
