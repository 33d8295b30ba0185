"""Statistics of every feature, in one pass and bounded memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordfeed.core.arrays import Ints
from recordfeed.core.pool import ordered_map
from recordfeed.dataset.dataset import Dataset
from recordfeed.source.block import Block, Decoded
from recordfeed.source.partitions import pack
from recordfeed.tools import sniff
from recordfeed.tools.progress import pass_progress
from recordfeed.tools.sketches import Commonest, Numbers, Quantiles

# Longer values are images and documents: they seldom repeat, and would be dear to hold.
_MAX_COUNTED_BYTES = 512
_SNIFFED_PER_BATCH = 8
# A robot's action or state is no longer. An embedding is, and its places mean little.
_MAX_PLACES = 64
# A summary has a fixed cost for each feature, so wide records are summed up many blocks at a time.
_TASK_BYTES_PER_FEATURE = 512 << 10
_MOST_TASK_BYTES = 16 << 20
_MOST_THREADS = 8


@dataclass(frozen=True)
class Extremes:
    """The least and greatest of values that are ordered but no numbers: dates and times."""

    min: pa.Scalar
    max: pa.Scalar

    def __add__(self, other: Extremes) -> Extremes:
        both = pc.min_max(pa.array([self.min, self.max, other.min, other.max]))
        return Extremes(both["min"], both["max"])


@dataclass(frozen=True)
class Places:
    """The finite values at each place of a float vector. It has none if the length varies."""

    numbers: tuple[Numbers | None, ...] = ()
    quantiles: tuple[Quantiles, ...] = ()

    @classmethod
    def of(cls, values: pa.Array, width: int) -> Places:
        if not 0 < width <= _MAX_PLACES:
            return cls()
        columns = values.to_numpy(zero_copy_only=False).reshape(-1, width).T  # a null is NaN
        finite = [column[np.isfinite(column)] for column in columns]
        return cls(tuple(map(Numbers.of, finite)), tuple(map(Quantiles.of, finite)))

    def __add__(self, other: Places) -> Places:
        if len(self.numbers) != len(other.numbers):
            return Places()
        return Places(
            tuple(map(_sum, self.numbers, other.numbers)),
            tuple(map(_sum, self.quantiles, other.quantiles)),
        )


@dataclass(frozen=True)
class FeatureStats:
    """One feature, or one field of a nested Parquet column. What does not apply is None.

    Attributes:
        type: That of one value, lists aside.
        present: The records that have the feature, even if as an empty list.
        values: The values in all records, nulls aside.
        lengths: For a list, its length in each record that has it.
        numbers: The finite values.
        places: For lists of floats, those values by their place in the innermost list.
        sizes: The size in bytes of each string or bytes value.
        kinds: What some of those hold: "text", "binary", "JPEG" and so on.
    """

    name: str
    type: pa.DataType
    present: int = 0
    values: int = 0
    nans: int = 0
    infinities: int = 0
    lengths: Numbers | None = None
    numbers: Numbers | None = None
    places: Places | None = None
    extremes: Extremes | None = None
    sizes: Numbers | None = None
    commonest: Commonest | None = None
    kinds: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: FeatureStats) -> FeatureStats:
        names = [part.name for part in fields(self) if part.name not in ("name", "type")]
        return replace(self, **{n: _sum(getattr(self, n), getattr(other, n)) for n in names})

    @property
    def kind(self) -> str:
        """The type of its values, or for bytes what they mostly hold."""
        return self.kinds.most_common(1)[0][0] if self.kinds else str(self.type)


@dataclass(frozen=True)
class Stats:
    records: int
    features: list[FeatureStats]


def stats(dataset: Dataset) -> Stats:
    """Summarise every column of `dataset`. Each block is summed up on the thread that read it."""
    source, projection = dataset._source, dataset._projection(exact=True)
    features = [leaf for f in projection.schema for leaf in _leaves(f.name, pa.nulls(0, f.type))]
    records = 0
    limit = min(len(features) * _TASK_BYTES_PER_FEATURE, _MOST_TASK_BYTES)
    threads = min(source.options.workers, _MOST_THREADS)
    tasks = pack(((block, block.nbytes + len(block)) for block in source.stream(projection)), limit)
    results = ordered_map(_summarise, tasks, threads, threads)
    with pass_progress("Reading", source) as advance, closing(results):
        for decoded, size, found in results:
            for fault in decoded.faults:
                source.damage.report(fault.error)
            records += len(decoded.batch)
            features = [old + new for old, new in zip(features, found, strict=True)]
            advance(len(decoded.batch), size)
    return Stats(records, features)


def _sum(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else first + second


def _summarise(blocks: list[Block]) -> tuple[Decoded, int, list[FeatureStats]]:
    block = blocks[0].concat(blocks)
    decoded = block.decode()
    columns = zip(decoded.batch.schema.names, decoded.batch.columns, strict=True)
    return decoded, block.nbytes, [leaf for name, array in columns for leaf in _leaves(name, array)]


def _leaves(
    name: str,
    array: pa.Array,
    present: int | None = None,
    lengths: Ints | None = None,
    places: Places | None = None,
) -> Iterator[FeatureStats]:
    """Descend to plain values. Presence and lengths are those of the outermost list."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(name, array.storage, present, lengths)
    elif pa.types.is_dictionary(kind):
        yield from _leaves(name, array.dictionary_decode(), present, lengths)
    elif pa.types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        yield from _leaves(name, array.cast(entries), present, lengths)
    elif pa.types.is_struct(kind):
        for child, values in zip(kind.names, array.flatten(), strict=True):
            yield from _leaves(f"{name}.{child}", values, present, lengths)
    elif pa.types.is_nested(kind):
        if lengths is None:
            lengths = array.value_lengths().drop_null().to_numpy()
        present = len(lengths) if present is None else present
        yield from _leaves(name, array.flatten(), present, lengths, places or _places(array))
    else:
        values = array.drop_null()
        leaf = FeatureStats(name, kind, len(values) if present is None else present, len(values))
        leaf = replace(
            leaf, lengths=None if lengths is None else Numbers.of(lengths), places=places
        )
        yield replace(leaf, **_measures(values)) if len(values) else leaf


def _places(lists: pa.Array) -> Places | None:
    """If these lists are vectors of floats. Fixed lists of fixed lists count as one, row by row."""
    inner, values, width = lists.type.value_type, lists.flatten(), 1
    while pa.types.is_fixed_size_list(lists.type) and pa.types.is_fixed_size_list(inner):
        width *= 0 if values.null_count else inner.list_size
        inner, values = inner.value_type, values.flatten()
    if not pa.types.is_floating(inner) or not len(values):
        return None
    lengths = lists.value_lengths().drop_null().to_numpy()
    longest = int(lengths.max())
    return Places.of(values, width * longest * int(lengths[lengths > 0].min() == longest))


def _measures(values: pa.Array) -> dict[str, Any]:
    kind = values.type
    if pa.types.is_integer(kind):
        return {"numbers": Numbers.of(values.to_numpy()), "commonest": Commonest.of(values)}
    if pa.types.is_boolean(kind):
        return {"commonest": Commonest.of(values)}
    if pa.types.is_decimal(kind):
        return _reals(values.cast(pa.float64()).to_numpy())
    if pa.types.is_floating(kind):
        return _reals(values.to_numpy())
    if pa.types.is_duration(kind):
        return {"numbers": Numbers.of(values.cast(pa.int64()).to_numpy())}
    if pa.types.is_temporal(kind):
        both = pc.min_max(values)
        return {"extremes": Extremes(both["min"], both["max"])}
    return _strings(values.cast(pa.large_binary()))


def _reals(values: np.ndarray[Any, Any]) -> dict[str, Any]:
    finite = np.isfinite(values)
    if finite.all():
        return {"numbers": Numbers.of(values)}
    nans = int(np.isnan(values).sum())
    infinities = len(values) - int(finite.sum()) - nans
    return {"numbers": Numbers.of(values[finite]), "nans": nans, "infinities": infinities}


def _strings(values: pa.Array) -> dict[str, Any]:
    sizes = pc.binary_length(values).to_numpy()
    short = sizes <= _MAX_COUNTED_BYTES
    filled = np.flatnonzero(sizes)
    sniffed = filled[:: max(len(filled) // _SNIFFED_PER_BATCH, 1)]
    return {
        "sizes": Numbers.of(sizes),
        "commonest": Commonest.of(values.filter(short), complete=bool(short.all())),
        "kinds": Counter(sniff.kind_of(values[row].as_py()) for row in sniffed),
    }
