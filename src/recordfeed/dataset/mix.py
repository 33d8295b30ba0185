"""`rf.mix`: several data sets fed as one, in exact proportions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from recordfeed.core.errors import SchemaError
from recordfeed.core.options import check_count
from recordfeed.core.warn import warn
from recordfeed.dataset.alike import check_alike, common_schema, compare_classes
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.prepare import feed_of
from recordfeed.decoders.base import Decoder
from recordfeed.feed.feed import Feed
from recordfeed.feed.mix import Mixture, Part
from recordfeed.feed.named_mix import NamedMixture
from recordfeed.feed.options import FeedOptions
from recordfeed.source.protocol import Projection
from recordfeed.source.views.constant import WithConstant


def mix(
    datasets: Iterable[Dataset] | Mapping[str, Dataset],
    weights: Iterable[float] | Mapping[str, float] | None = None,
    *,
    size: int | None = None,
    source_column: str | None = None,
    reweight: bool = False,
) -> Mix:
    """Data sets with the same columns, to be fed in proportion to `weights`.

    Each data set gives exactly its part, spread evenly, and goes through all of its records
    before it repeats any. A mix can only be fed, so `map`, `pack` and `prepare` each data set.

        mixed = rf.mix({"web": web, "code": code}, {"web": 0.8, "code": 0.2}, size=1_000_000)
        feed = mixed.feed(256, shuffle=True)

    Args:
        datasets: A list, or a dict by name. Only a named mix can be reweighted.
        weights: In the same order, or by name. By default they are the data sets' lengths.
        size: The records in an epoch. By default, as many as the data sets hold together.
        source_column: Adds a column of this name, with each record's data set as its number in
            the order given.
        reweight: Load the state of a named mix with other weights, size or members, too. Each
            data set that keeps its name goes on from where it was.
    """
    names = list(datasets) if isinstance(datasets, Mapping) else None
    given = datasets.values() if isinstance(datasets, Mapping) else datasets
    members = [given] if isinstance(given, Dataset) else list(given)
    if not members or not all(isinstance(dataset, Dataset) for dataset in members):
        raise TypeError("mix needs a list or dict of one or more Datasets, as rf.open returns.")
    for name in [*(names or ()), *([] if source_column is None else [source_column])]:
        if not isinstance(name, str):
            raise TypeError(f"A data set's name and source_column must be text, not {name!r}.")
    if reweight and not names:
        raise ValueError('reweight=True needs names, as in rf.mix({"web": a, "code": b}, ...).')
    labels = names or range(len(members))
    shares = None if weights is None else _in_order(weights, labels)
    if size is not None:
        check_count("size", size)
    count = partial(_counts, members, labels, shares, size)
    waits = any(member._waits() for member in members)
    return Mix(members, count if waits else count(), names, source_column, reweight)


def _counts(
    members: Sequence[Dataset],
    labels: Sequence[str | int],
    weights: Sequence[float] | None,
    size: int | None,
) -> list[int]:
    lengths = list(map(len, members))
    shares = _in_order(lengths if weights is None else weights, labels)
    for label, weight, length in zip(labels, shares, lengths, strict=True):
        if weight and not length:
            raise ValueError(f"Data set {label!r} is empty, so it cannot have weight {weight}.")
    size = sum(lengths) if size is None else size
    counts = _apportion(int(size), shares, labels)
    for label, weight, count in zip(labels, shares, counts, strict=True):
        if weight and not count:
            warn(f"Data set {label!r} will never be fed: its part of size={size} rounds to 0.")
    return counts


class Mix:
    """Several data sets in fixed proportions, from `rf.mix`.

    Attributes:
        datasets: The data sets, in the order given.
    """

    __module__ = "recordfeed"

    def __init__(
        self,
        datasets: Sequence[Dataset],
        counts: Sequence[int] | Callable[[], Sequence[int]],
        names: Sequence[str] | None = None,
        source_column: str | None = None,
        reweight: bool = False,
    ) -> None:
        self.datasets = tuple(datasets)
        self._counts = counts
        self._names = tuple(names) if names else None
        self._source_column = source_column
        self._reweight = reweight

    @property
    def counts(self) -> tuple[int, ...]:
        """The records that each data set gives to an epoch, in the order given."""
        if callable(self._counts):
            self._counts = self._counts()
        return tuple(self._counts)

    def __len__(self) -> int:
        """The records in an epoch."""
        return sum(self.counts)

    def __repr__(self) -> str:
        names = [f" {name}" for name in self._names] if self._names else [""] * len(self.counts)
        parts = " + ".join(map("{:,}{}".format, self.counts, names))
        return f"<Mix: {parts} records an epoch>"

    def feed(self, batch_size: int, **options: Any) -> Feed:
        """As `Dataset.feed`, with the same options and the same kind of state.

        Raises:
            SchemaError: The data sets differ in their columns, types or decoders.
        """
        checked = FeedOptions(batch_size, **options)
        return feed_of(partial(self._feed, checked), self.datasets, checked)

    def _feed(self, checked: FeedOptions) -> Feed:
        used = [number for number, count in enumerate(self.counts) if count]
        labels = [self._names[number] if self._names else number for number in used]
        parts, columns, decoders = zip(*(self._part(n, checked.output) for n in used), strict=True)
        schema = parts[0].projection.schema
        for n in range(1, len(used)):
            pair = f"Data sets {labels[0]!r} and {labels[n]!r} of the mix"
            check_alike(pair, columns[0], columns[n], decoders[0], decoders[n])
            schema = common_schema(pair, schema, parts[n].projection.schema)
        if self._source_column is None:
            compare_classes(labels, [part.projection.schema for part in parts])
        if self._names:
            named = dict(zip(map(str, labels), parts, strict=True))
            data: Mixture = NamedMixture(named, checked, self._reweight)
        else:
            data = Mixture(parts, checked)
        return Feed(data, schema, columns[0], decoders[0], checked)

    def _part(self, number: int, output: str) -> tuple[Part, Sequence[str], Mapping[str, Decoder]]:
        source, projection, columns, decoders = self.datasets[number]._for_feed(output)
        if (name := self._source_column) is not None:
            if name in projection.schema.names:
                raise SchemaError(
                    f"The data has a column {name!r} already. Choose another source_column."
                )
            source = WithConstant(source, name, number)
            projection = Projection(projection.schema.append(source.field))
            columns = [*columns, name]
        return Part(source, projection, self.counts[number]), columns, decoders


def _in_order(weights: Iterable[Any], labels: Sequence[str | int]) -> list[float]:
    if isinstance(weights, Mapping):
        if weights.keys() != set(labels):
            raise ValueError(
                f"The weights are for {list(weights)}, but the data sets are {list(labels)}."
            )
        weights = [weights[label] for label in labels]
    shares = list(map(float, weights))
    if len(shares) != len(labels):
        raise ValueError(f"There are {len(labels)} data sets but {len(shares)} weights.")
    if not all(0 <= weight < math.inf for weight in shares) or not any(shares):
        raise ValueError(f"Weights must be finite, not negative and not all zero: {shares}.")
    return shares


def _apportion(size: int, weights: Sequence[float], labels: Sequence[str | int]) -> list[int]:
    """Whole parts of `size`: each rounded down, and the rest to the largest remainders."""
    total = sum(map(Fraction, weights))
    exact = [size * Fraction(weight) / total for weight in weights]
    counts = list(map(math.floor, exact))
    by_remainder = sorted(range(len(exact)), key=lambda n: (counts[n] - exact[n], labels[n]))
    for number in by_remainder[: size - sum(counts)]:
        counts[number] += 1
    return counts
