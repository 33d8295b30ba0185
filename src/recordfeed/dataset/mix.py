"""`rf.mix`: several data sets fed as one, in exact proportions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import pyarrow as pa

from recordfeed.core.arrow import is_list
from recordfeed.core.errors import DataWarning, SchemaError
from recordfeed.core.options import check_count
from recordfeed.dataset.dataset import Dataset
from recordfeed.decoders.base import Decoder
from recordfeed.feed.feed import Feed
from recordfeed.feed.mix import Blend
from recordfeed.feed.options import FeedOptions
from recordfeed.source.protocol import Projection

__all__ = ["Mix", "mix"]

_FAMILIES = (
    (pa.binary(), pa.large_binary()),
    (pa.string(), pa.large_string()),
    (pa.int8(), pa.int16(), pa.int32(), pa.int64()),
    (pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
    (pa.float16(), pa.float32(), pa.float64()),
)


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
        used = {number: self.datasets[number] for number, n in enumerate(self.counts) if n}
        decoded = checked.output != "arrow"
        projections = {n: each._access.projection(True, decoded) for n, each in used.items()}
        (first, model), *others = used.items()
        schema = projections[first].schema
        columns = model._access.names(projections[first])
        for number, dataset in others:
            pair = f"Data sets {first} and {number} of the mix"
            theirs = projections[number]
            _check_alike(pair, model, columns, dataset, dataset._access.names(theirs))
            schema = pa.schema(_common_field(pair, field, theirs.schema) for field in schema)
        blend = Blend(
            [dataset._source for dataset in used.values()],
            list(projections.values()),
            [self.counts[number] for number in used],
        )
        return Feed(blend, Projection(schema), columns, model._decoders, checked)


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
    pair: str, one: Dataset, ours: Sequence[str], other: Dataset, theirs: Sequence[str]
) -> None:
    if odd := sorted(set(ours) ^ set(theirs)):
        raise SchemaError(
            f"{pair} have different columns: only one has {', '.join(map(repr, odd))}. "
            "Choose the same columns from each with select()."
        )
    for name in ours:
        decoders = one._decoders.get(name), other._decoders.get(name)
        if _settings(decoders[0]) != _settings(decoders[1]):
            raise SchemaError(
                f"{pair} decode {name!r} differently: {decoders[0]!r} and {decoders[1]!r}. "
                "Open both with the same decode=."
            )


def _settings(decoder: Decoder | None) -> tuple[type, str]:
    return type(decoder), repr(getattr(decoder, "__dict__", None))


def _common_field(pair: str, ours: pa.Field, schema: pa.Schema) -> pa.Field:
    theirs = schema.field(ours.name).type
    if (common := _common_type(ours.type, theirs)) is None:
        raise SchemaError(
            f"{pair} disagree on {ours.name!r}: it is {ours.type} in one and {theirs} in the "
            "other. Open them with the same schema= or strings=, or leave it out with select()."
        )
    return pa.field(ours.name, common)


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """The type that holds both unchanged, where formats merely differ in width or layout."""
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    for family in _FAMILIES:
        if one in family and other in family:
            return max(one, other, key=family.index)
    if not (is_list(one) and is_list(other)):
        return None
    item = _common_type(one.value_type, other.value_type)
    sizes = {getattr(kind, "list_size", None) for kind in (one, other)}
    if item is None or len(sizes - {None}) > 1:
        return None
    return pa.list_(item) if None in sizes else pa.list_(item, sizes.pop())
