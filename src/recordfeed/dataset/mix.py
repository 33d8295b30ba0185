"""`rf.mix`: several data sets fed as one, in exact proportions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from types import MethodType
from typing import Any

import pyarrow as pa

from recordfeed.core.errors import DataWarning, SchemaError
from recordfeed.core.options import check_count
from recordfeed.core.types import common_field
from recordfeed.dataset.dataset import Dataset
from recordfeed.decoders.base import Decoder
from recordfeed.feed.feed import Feed
from recordfeed.feed.mix import Mixture
from recordfeed.feed.options import FeedOptions

__all__ = ["Mix", "mix"]


def mix(
    datasets: Iterable[Dataset], weights: Iterable[float] | None = None, *, size: int | None = None
) -> Mix:
    """Data sets with the same columns, to be fed in proportion to `weights`.

    An epoch of the mix has `size` records, by default as many as the data sets hold together.
    Each data set gives exactly its part, spread evenly, and goes through all of its records
    before it repeats any. Without weights, the parts follow the data sets' lengths.

        feed = rf.mix([web, books], [0.8, 0.2], size=1_000_000).feed(256, shuffle=True)
    """
    datasets = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise TypeError("mix needs a list of one or more Datasets, as rf.open returns them.")
    lengths = [len(dataset) for dataset in datasets]
    weights = list(map(float, lengths if weights is None else weights))
    if len(weights) != len(datasets):
        raise ValueError(f"There are {len(datasets)} data sets but {len(weights)} weights.")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(f"Weights must be finite, not negative and not all zero: {weights}.")
    for number, (weight, length) in enumerate(zip(weights, lengths, strict=True)):
        if weight and not length:
            raise ValueError(f"Data set {number} is empty, so it cannot have weight {weight}.")
    size = sum(lengths) if size is None else size
    check_count("size", size)
    counts = _apportion(int(size), weights)
    for number, (weight, count) in enumerate(zip(weights, counts, strict=True)):
        if weight and not count:
            message = f"Data set {number} will never be fed: its part of size={size} rounds to 0."
            warnings.warn(message, DataWarning, stacklevel=2)
    return Mix(datasets, counts)


class Mix:
    """What `mix` returns. `counts` has the records that each data set gives to an epoch."""

    __module__ = "recordfeed"

    def __init__(self, datasets: Sequence[Dataset], counts: Sequence[int]) -> None:
        self.datasets = tuple(datasets)
        self.counts = tuple(counts)

    def __len__(self) -> int:
        return sum(self.counts)

    def __repr__(self) -> str:
        return f"<Mix: {' + '.join(f'{count:,}' for count in self.counts)} records an epoch>"

    def feed(self, batch_size: int, **options: Any) -> Feed:
        """As `Dataset.feed`, with the same options and the same kind of state.

        Raises:
            SchemaError: The data sets differ in their columns, types or decoders.
        """
        checked = FeedOptions(batch_size, **options)
        used = [number for number, count in enumerate(self.counts) if count]
        sources, projections, columns, decoders = zip(
            *(self.datasets[number]._for_feed(checked.output) for number in used), strict=True
        )
        schema = projections[0].schema
        for n in range(1, len(used)):
            pair = f"Data sets {used[0]} and {used[n]} of the mix"
            _check_alike(pair, columns[0], columns[n], decoders[0], decoders[n])
            schema = pa.schema(_common_field(pair, f, projections[n].schema) for f in schema)
        parts = list(zip(sources, projections, filter(None, self.counts), strict=True))
        return Feed(Mixture(parts, checked), schema, columns[0], decoders[0], checked)


def _apportion(size: int, weights: Sequence[float]) -> list[int]:
    """Whole parts of `size`: each rounded down, and the rest to the largest remainders."""
    total = sum(map(Fraction, weights))
    exact = [size * Fraction(weight) / total for weight in weights]
    counts = list(map(math.floor, exact))
    by_remainder = sorted(range(len(exact)), key=lambda number: counts[number] - exact[number])
    for number in by_remainder[: size - sum(counts)]:
        counts[number] += 1
    return counts


def _check_alike(
    pair: str, ours: Sequence[str], theirs: Sequence[str], *decoders: Mapping[str, Decoder]
) -> None:
    if odd := sorted(set(ours) ^ set(theirs)):
        raise SchemaError(
            f"{pair} have different columns: only one has {', '.join(map(repr, odd))}. "
            "Choose the same columns from each with select()."
        )
    for name in ours:
        one, other = (each.get(name) for each in decoders)
        if not _same(one, other):
            raise SchemaError(
                f"{pair} decode {name!r} differently: {one!r} and {other!r}. "
                "Open both with the same decode=."
            )


def _same(one: Any, other: Any) -> bool:
    """Equal in value, however deep. Few decoders define `==`, and `repr` abbreviates arrays."""
    if one is other or type(one) is not type(other) or isinstance(one, type):
        return one is other
    if hasattr(one, "equals"):  # Arrow and pandas
        return bool(one.equals(other))
    if hasattr(one, "__array__"):
        alike = (one.shape, one.dtype) == (other.shape, other.dtype)
        return alike and bool(((one == other) | ((one != one) & (other != other))).all())
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, partial | MethodType):
        return _same(one.__reduce__(), other.__reduce__())
    alike = isinstance(one, Decoder) or repr(one) == repr(other)
    return alike and _same(object.__getstate__(one), object.__getstate__(other))


def _common_field(pair: str, ours: pa.Field, schema: pa.Schema) -> pa.Field:
    theirs = schema.field(ours.name)
    if (common := common_field(ours, theirs)) is None:
        raise SchemaError(
            f"{pair} disagree on {ours.name!r}: it is {ours.type} in one and {theirs.type} in "
            "the other. Open them with the same schema= or strings=, or leave it out with select()."
        )
    return pa.field(ours.name, common.type)
