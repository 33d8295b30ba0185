"""Dictionary pages whose long values may repeat, so that a few stored bytes decode to gigabytes.

A footer gives no sign of that. Such a column is read as codes, which tell each row's size, and is
spelt out a few rows at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints, bounds_of, runs_of
from recordfeed.core.arrow import is_list, take, to_numpy
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.ranges import FileBytes
from recordfeed.formats.parquet.sizes import HEADER_BYTES, dictionary_size

_HARMLESS_BYTES = 256 << 20
_SHORT_VALUE = 64
_CODE_BYTES = 4  # with more for each value, the writer gave up on its dictionary
_PLAIN = (pa.binary(), pa.string(), pa.large_binary(), pa.large_string())


def risky_leaves(
    footer: Footer, source: FileBytes, groups: Sequence[int], leaves: list[int]
) -> list[int]:
    """Those that would be huge if most values were the longest that their dictionary can hold."""
    found, rows = [], int(footer.counts[list(groups)].sum())
    for leaf in np.compress(footer.is_bytes[leaves], leaves).tolist():
        sizes = footer.chunks.decoded[list(groups), leaf]
        if rows * int(sizes.max()) <= _HARMLESS_BYTES:
            continue
        chunk = footer.chunk(group := groups[int(sizes.argmax())], leaf)
        stored = chunk.total_uncompressed_size
        source.seek(int(footer.chunks.starts[group, leaf]))
        nbytes, entries = dictionary_size(source.read(HEADER_BYTES))
        worst = (chunk.num_values - entries) * len(groups) * (nbytes - 4 * entries)
        if worst > _HARMLESS_BYTES and stored - nbytes <= _CODE_BYTES * chunk.num_values + 4096:
            name = next(name for name, own in footer.leaves.items() if leaf in own)
            found += [leaf] if _is_plain(footer.schema.field(name).type) else []
    return found


def expanded(batch: pa.RecordBatch, stored: pa.Schema, limit: int) -> Iterator[pa.RecordBatch]:
    """The rows in their `stored` types, with about `limit` bytes of dictionary values at a time."""
    schema = pa.schema(map(stored.field, batch.schema.names))
    sizes = sum(map(_row_bytes, batch.columns))
    if np.sum(sizes) <= 2 * limit:
        yield batch.cast(schema)
        return
    for start, stop in runs_of(bounds_of(np.asarray(sizes))[:-1] // limit):
        # Casting a slice of a list would spell out the values beyond it too.
        yield take(batch, np.arange(start, stop)).cast(schema)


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
