"""Dictionary pages whose long values may repeat, so that a few stored bytes decode to gigabytes.

A footer gives no sign of that. Such a column is read as codes, which tell each row's size, and is
spelt out a few rows at a time. That is slower, so it is not done if all the values prove short.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of, runs_of
from recordfeed.core.arrow import is_list, take, to_numpy
from recordfeed.core.structs import fields_of, narrowed, walk
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.ranges import FileBytes
from recordfeed.formats.parquet.sizes import HEADER_BYTES, dictionary_size

_HARMLESS_BYTES = 256 << 20
_SHORT_VALUE = 64
_CODE_BYTES = 4  # with more for each value, the writer gave up on its dictionary
_PLAIN = (pa.binary(), pa.string(), pa.large_binary(), pa.large_string())


def risky_leaves(
    footer: Footer, source: FileBytes, groups: Sequence[int], leaves: list[int]
) -> dict[int, int]:
    """Those that would be huge if most values were the longest that their dictionary can hold.

    Each comes with the number of its dictionary's entries.
    """
    found, decoded = {}, footer.chunks.decoded.take(groups, 0)
    harmless = _HARMLESS_BYTES // max(sum(map(footer.counts.item, groups)), 1)
    is_large = footer.columns.is_bytes & (decoded.max(axis=0) > harmless)
    largest = decoded.argmax(axis=0).tolist()
    for leaf in sorted(set(is_large.nonzero()[0].tolist()).intersection(leaves)):
        group = groups[largest[leaf]]
        source.seek(footer.chunks.starts.item(group, leaf))
        nbytes, entries = dictionary_size(source.read(HEADER_BYTES))
        values = footer.chunks.values.item(group, leaf)
        if (values - entries) * len(groups) * (nbytes - 4 * entries) <= _HARMLESS_BYTES:
            continue
        if (
            footer.chunk(group, leaf).total_uncompressed_size - nbytes
            <= _CODE_BYTES * values + 4096
        ):
            name = next(name for name, own in footer.leaves.items() if leaf in own)
            if _is_plain(footer.schema.field(name).type):
                found[leaf] = entries
    return found


def with_long_values(risky: Mapping[int, int], row: pa.RecordBatch) -> list[int]:
    """Those leaves that a row of their codes does not show to have only short values."""
    import pyarrow.compute as pc

    found = (dictionary for column in row.columns for dictionary in _dictionaries(column))
    return [
        leaf
        for (leaf, entries), values in zip(risky.items(), found, strict=True)
        if len(values) != entries or to_numpy(pc.binary_length(values)).max() > _SHORT_VALUE
    ]


def _dictionaries(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(array.type):
        for child in range(array.type.num_fields):
            yield from _dictionaries(array.field(child))
    elif is_list(array.type):
        yield from _dictionaries(array.values)
    else:
        yield array.dictionary if pa.types.is_dictionary(array.type) else array[:0]


def expanded(batch: pa.RecordBatch, stored: pa.Schema, limit: int) -> Iterator[pa.RecordBatch]:
    """The rows in their `stored` types, with about `limit` bytes of dictionary values at a time."""
    schema = pa.schema(_as_read(stored.field(field.name), field.type) for field in batch.schema)
    sizes = sum(map(_row_bytes, batch.columns))
    if np.sum(sizes) <= 2 * limit:
        yield batch.cast(schema)
        return
    for start, stop in runs_of(bounds_of(np.asarray(sizes))[:-1] // limit):
        # Casting a slice of a list would spell out the values beyond it too.
        yield take(batch, np.arange(start, stop)).cast(schema)


def _as_read(stored: pa.Field, read: pa.DataType) -> pa.Field:
    """Of a struct, only some fields may have been read."""
    leaves = [path for path, kind in walk(read) if not fields_of(kind)]
    return stored.with_type(narrowed(stored.type, leaves))


def _is_plain(kind: pa.DataType) -> bool:
    """Whether it is numbers and bytes in lists and structs, which Arrow casts from codes."""
    if is_list(kind) or pa.types.is_struct(kind):
        return all(_is_plain(kind.field(child).type) for child in range(kind.num_fields))
    return kind in _PLAIN or pa.types.is_primitive(kind)


def _row_bytes(array: pa.Array) -> Ints | int:
    """The bytes that each row has in dictionaries, or 0 if those have no long value."""
    import pyarrow.compute as pc

    if pa.types.is_dictionary(array.type) and array.type.value_type in _PLAIN:
        lengths = pc.binary_length(array.dictionary)
        if to_numpy(lengths).max(initial=0) > _SHORT_VALUE:
            return to_numpy(lengths.take(array.indices).fill_null(0)).astype(np.int64)
    elif pa.types.is_struct(array.type):
        return sum(map(_row_bytes, array.flatten()))
    elif is_list(array.type) and not isinstance(inner := _row_bytes(array.flatten()), int):
        return np.diff(bounds_of(inner)[bounds_of(to_numpy(array.value_lengths().fill_null(0)))])
    return 0
