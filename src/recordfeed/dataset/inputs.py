"""All that `rf.write` takes, as one stream of record batches, dicts and payloads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, islice
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.batches import VALID
from recordfeed.core.arrays import as_bytes, as_ndarray
from recordfeed.core.arrow import gatherable
from recordfeed.core.errors import FormatError, SchemaError
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.tabulate import from_columns, spooled
from recordfeed.dataset.target import Target
from recordfeed.feed.base import BaseFeed
from recordfeed.feed.feed import Feed
from recordfeed.formats.format import Item
from recordfeed.source.stream import batches
from recordfeed.storage.files import File


@dataclass(frozen=True)
class Input:
    """Records to write, with what is known about them before any is read."""

    items: Iterator[Item]
    length: int | None = None
    schema: pa.Schema | None = None
    files: Sequence[File] = ()


def as_input(data: Any, target: Target, *, counted: bool) -> Input:
    """`counted` says that the length is worth building an index for."""
    if isinstance(data, Dataset):
        return _from_dataset(data, target, counted)
    if isinstance(data, Feed):
        return Input(_from_feed(data), files=data._files)
    if isinstance(data, BaseFeed):  # as an iterable of dicts, each batch would become one record
        raise TypeError("rf.write takes the feed itself, and not a loader over it.")
    if isinstance(data, Mapping):
        data = from_columns(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return Input(items_of(data), len(data), data.schema)
    if _is_stream(data):
        # Through the C interface, an error raised in a Python reader would lose its class.
        is_reader = isinstance(data, pa.RecordBatchReader)
        reader = data if is_reader else pa.RecordBatchReader.from_stream(data)
        # A data frame knows its length. A DuckDB relation would run its query to find out.
        is_frame = isinstance(data, Sized) and not hasattr(data, "fetchall")
        return Input(_each(reader), len(data) if is_frame else None, reader.schema)
    if isinstance(data, str | bytes | bytearray | memoryview) or not isinstance(data, Iterable):
        raise TypeError(
            "rf.write takes the data first, then the path: a table, a Dataset, a Feed, a dict of "
            f"columns, or an iterable of dicts, bytes or batches, but not a {type(data).__name__}."
        )
    return Input(_flattened(data), _length(data))


def items_of(value: Any) -> Iterator[Item]:
    """What one argument of `Writer.write`, or one element of an iterable, holds."""
    if isinstance(value, dict | bytes | Mapping | pa.RecordBatch):
        return iter((value,))
    if isinstance(value, pa.Table):
        return _each(value.to_batches())
    if _is_stream(value):
        return _each(pa.RecordBatchReader.from_stream(value))
    is_byte_array = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == np.uint8
    is_string_tensor = getattr(value, "shape", None) == () and as_ndarray(value).dtype.hasobject
    if is_byte_array or is_string_tensor or isinstance(value, bytearray | memoryview | pa.Buffer):
        return iter((as_bytes(value),))
    remedy = ""
    if isinstance(value, str):
        remedy = " Call .encode() on it."
    elif hasattr(value, "SerializeToString"):
        remedy = " Call .SerializeToString() on it."
    raise TypeError(
        "A record is a dict of features or a bytes-like payload, and Arrow batches and tables "
        f"hold many, but this is a {type(value).__name__}.{remedy}"
    )


def _is_stream(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def _each(reader: Iterable[pa.RecordBatch]) -> Iterator[Item]:
    """Closing this, as a write does when it ends, leaves the caller's reader open."""
    yield from reader


def _flattened(values: Iterable[Any]) -> Iterator[Item]:
    for value in values:
        if type(value) is dict or type(value) is bytes:
            yield value
        else:
            yield from items_of(value)


def _length(values: Iterable[Any]) -> int | None:
    if not isinstance(values, list | tuple):
        return None
    streams = [value for value in values if _is_stream(value)]
    if not all(isinstance(value, pa.Table | pa.RecordBatch) for value in streams):
        return None
    return len(values) - len(streams) + sum(map(len, streams))


def as_stored(dataset: Dataset, target: Target) -> Dataset:
    """The payloads, where they can be copied unparsed. Those need no schema, and may have none."""
    has_schema = isinstance(dataset._source.options.schema, pa.Schema)
    is_whole = dataset._columns is None and not has_schema
    if is_whole and target.file_format.holds_records and target.raw is not False:
        with suppress(FormatError):  # its rows are not stored records
            return dataset._raw()
    return dataset


def _from_dataset(dataset: Dataset, target: Target, counted: bool) -> Input:
    dataset = as_stored(dataset, target)
    projection = dataset._projection(exact=True)
    length = len(dataset) if counted else None
    items = batches(dataset._source, projection, None)
    return Input(items, length, projection.schema, dataset._source.files)


def _from_feed(feed: Feed) -> Iterator[Item]:
    is_stored = VALID in feed._columns  # as an ordinary column, so the feed marks no rows
    for step in feed if is_stored else feed._to_store():
        if step is None:
            continue
        table = from_columns(step) if isinstance(step, Mapping) else pa.table(step)
        for batch in table.to_batches():
            if VALID in batch.schema.names and not is_stored:
                batch = batch.filter(batch[VALID]).drop_columns(VALID)  # padding and stand-ins go
            yield batch


def with_one_schema(source: Input, stack: ExitStack) -> Input:
    """`source` as record batches of one schema, for Parquet. `stack` holds any temporary file."""
    source = _tabulated(source, stack)
    given = source.schema or pa.schema([])
    schema = pa.schema(map(gatherable, given), given.metadata)
    if schema == given:
        return source
    return Input(map(methodcaller("cast", schema), source.items), source.length, schema)


def _tabulated(source: Input, stack: ExitStack) -> Input:
    if source.schema is not None:
        return source
    head = list(islice(source.items, 1))
    items = chain(head, source.items)
    if head and isinstance(head[0], pa.RecordBatch):
        return Input(_matching(items, head[0].schema), source.length, head[0].schema)
    schema, length, batches = stack.enter_context(spooled(items))
    return Input(batches, length, schema)


def _matching(batches: Iterable[Item], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    def describe(schema: pa.Schema) -> str:
        return ", ".join(f"{field.name}: {field.type}" for field in schema)

    for batch in batches:
        if not isinstance(batch, pa.RecordBatch):
            raise TypeError("For Parquet, single rows cannot follow record batches.")
        if batch.schema != schema:
            raise SchemaError(
                f"A Parquet file has one schema, but a batch of ({describe(batch.schema)}) "
                f"follows one of ({describe(schema)}). Cast the batches to one schema."
            )
        yield batch
