"""Reading a source from start to end: on threads, in order, with faults reported in their turn."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import SchemaError
from recordfeed.core.pool import ordered_map
from recordfeed.core.structs import Path, field_names, fields_of, path_of
from recordfeed.core.types import dense_leaves
from recordfeed.source.block import Block, Decoded
from recordfeed.source.protocol import Projection, Source

R = TypeVar("R")

# Smaller blocks, as from many small files, are joined so that each task is worth handing over.
_LEAST_TASK_BYTES = 64 << 10
_MOST_JOINED = 64
# A null takes room too, so wide and sparse data is decoded fewer rows at a time.
_MOST_CELLS = 4 << 20
# Packed numbers grow up to eightfold, and results that outgrow the recycled memory are slow.
_MOST_FIXED_VALUES = 1 << 20


def projection_of(source: Source, columns: Sequence[str] | None, exact: bool) -> Projection:
    """The projection onto `columns`, or onto all."""
    schema = source.schema(exact)
    if columns is None:
        return Projection(schema, whole=not isinstance(source.options.schema, pa.Schema))
    known = set(schema.names)
    if not exact and not known.issuperset(columns):
        return projection_of(source, columns, exact=True)  # the sample may have missed one
    for name in columns:
        if name not in known:
            raise unknown_column(name, schema.names)
    return Projection(pa.schema([schema.field(name) for name in columns], schema.metadata))


def field_path(name: str, schema: pa.Schema) -> Path:
    """The column and the fields that "a/b" stands for. Any other name is taken for a column's."""
    if not isinstance(name, str) or "/" not in name or schema.get_field_index(name) >= 0:
        return (name,)
    path = path_of(name, schema)
    if not path and any(name.startswith(f"{f.name}/") and fields_of(f.type) for f in schema):
        raise unknown_column(name, field_names(schema))
    return path or (name,)


def unknown_column(name: str, names: Sequence[str]) -> SchemaError:
    if close := difflib.get_close_matches(name, names, 1):
        return SchemaError(f"There is no column {name!r}. Did you mean {close[0]!r}?")
    listed = ", ".join(map(repr, names[:50])) + (", ..." if len(names) > 50 else "")
    return SchemaError(f"There is no column {name!r}. The columns are: {listed or 'none'}.")


def batches(
    source: Source, projection: Projection, batch_size: int | None
) -> Generator[pa.RecordBatch, None, None]:
    """Every good record in order, in batches that are all full but the last; None is any size."""
    with closing(map_blocks(source, projection, lambda b: b.decode(), batch_size)) as results:
        good = (batch for decoded in results for batch in settle(decoded, source.damage))
        yield from good if batch_size is None else _rebatch(good, batch_size)


def payloads(source: Source) -> Iterator[bytes]:
    """Every good record in order, unparsed. Each is copied only when it is asked for."""
    raw = source.hints.raw()

    def runs() -> Iterator[Iterator[bytes]]:
        checked = map_blocks(raw, projection_of(raw, None, exact=False), lambda b: (b, b.check()))
        with closing(checked):
            for block, faults in checked:
                start = 0
                for row, error in faults:
                    if start < row:
                        yield block.slice(start, row).payloads()
                    raw.damage.report(error)
                    start = row + 1
                if start < len(block):
                    yield (block.slice(start, len(block)) if start else block).payloads()

    return chain.from_iterable(runs())


def has_null(array: pa.Array) -> bool:
    """Whether a row is null, a value in a list of fixed size, or a number in a struct."""
    inner = [array.flatten()] if pa.types.is_fixed_size_list(array.type) else []
    if pa.types.is_struct(array.type):
        inner = [field for field in array.flatten() if any(dense_leaves(field.type))]
    return array.null_count > 0 or any(map(has_null, inner))


def map_blocks(
    source: Source,
    projection: Projection,
    function: Callable[[Block], R],
    rows: int | None = None,
    most: int = _MOST_CELLS,
) -> Generator[R, None, None]:
    """`function` of each block in order, computed on threads.

    Unless the source is `thinned`, each block but the last has a multiple of `rows`. It has no
    more than `most` if that allows.
    """
    rows = 1 if source.thinned else rows or 1
    widths = [getattr(field.type, "list_size", 0) for field in projection.schema]
    most = min(most, _MOST_CELLS // max(len(widths), 1), _MOST_FIXED_VALUES // max(sum(widths), 1))
    blocks = _recut(source.stream(projection), rows, max(most - most % rows, rows), source.columnar)
    threads = source.options.workers
    return ordered_map(function, blocks, threads, threads + 2)


def settle(decoded: Decoded, damage: DamageLog) -> Iterator[pa.RecordBatch]:
    """Report the faults and give the good rows; before a fault that raises, those ahead of it."""
    for earlier, fault in enumerate(decoded.faults):
        try:
            damage.report(fault.error)
        except Exception:
            if fault.row > earlier:
                yield decoded.batch.slice(0, fault.row - earlier)
            raise
    if decoded.batch.num_rows:
        yield decoded.batch


def good_rows(decoded: Decoded) -> Ints:
    """For each row of the batch, its row in the block."""
    rows = np.arange(decoded.batch.num_rows + len(decoded.faults))
    return np.delete(rows, [fault.row for fault in decoded.faults]) if decoded.faults else rows


def _recut(blocks: Iterator[Block], rows: int, most: int, columnar: bool) -> Iterator[Block]:
    """Cut before decoding, where it is cheap, so that batches are slices and not copies."""
    held: list[Block] = []
    count = nbytes = 0
    try:
        for block in blocks:
            held.append(block)
            count, nbytes = count + len(block), nbytes + block.nbytes
            if count < rows or (nbytes < _LEAST_TASK_BYTES and len(held) < _MOST_JOINED):
                continue
            # Joining columns copies them, so there the rows that straddle two blocks go apart.
            seam = -((len(block) - count) // rows) * rows if columnar else 0
            whole, joined = count - count % rows, block.concat(held)
            held = [joined.slice(whole, count)] if whole < count else []
            count, nbytes = count - whole, 0
            cuts = [*range(0, min(seam, whole), most), *range(seam, whole, most), whole]
            for start, stop in pairwise(cuts):
                yield joined if stop - start == len(joined) else joined.slice(start, stop)
    except Exception:
        if held:
            yield held[0].concat(held)
        raise
    finally:
        if isinstance(blocks, Generator):
            blocks.close()
    if held:
        yield held[0].concat(held)


def _rebatch(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    count = 0
    try:
        for batch in batches:
            start, rows = 0, batch.num_rows
            if held:
                start = min(size - count, rows)
                held.append(batch.slice(0, start))
                count += start
                if count == size:
                    full, held, count = pa.concat_batches(held), [], 0
                    yield full
            while rows - start >= size:
                yield batch if rows == size else batch.slice(start, size)
                start += size
            if start < rows:
                held, count = [batch.slice(start)], rows - start
    except Exception:
        if held:
            yield _join(held)
        raise
    if held:
        yield _join(held)


def _join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
