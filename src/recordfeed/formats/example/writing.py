"""A stream of batches, dicts and payloads as framed Examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import pyarrow as pa

from recordfeed.core.arrow import is_binary
from recordfeed.core.errors import SchemaError
from recordfeed.core.pool import ordered_map
from recordfeed.formats.example.encode import encode_batch, frame_payloads
from recordfeed.formats.example.encode_rows import RowEncoder
from recordfeed.formats.example.rules import FeatureLog
from recordfeed.formats.format import Item
from recordfeed.formats.writer import slices

_SLICES_PER_THREAD = 8
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


class ExampleEncoding:
    """Encodes for one output. `raw` is as in `rf.write`."""

    def __init__(self, raw: bool | None, threads: int) -> None:
        self.log = FeatureLog()
        self.rows = RowEncoder(self.log)
        self._raw = raw
        self._threads = threads
        self._schema: pa.Schema | None = None

    def encode(self, items: Iterable[Item]) -> Iterator[pa.LargeBinaryArray]:
        for is_batch, run in groupby(items, key=lambda item: isinstance(item, pa.RecordBatch)):
            yield from (self.batches if is_batch else self._rows)(run)

    def batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.LargeBinaryArray]:
        # `batches` may be the caller's own code, tied to its thread as an sqlite3 cursor is,
        # so it is advanced here, between waves, and not by the pool.
        waiting = (rows for batch in batches for rows in slices(self._noted(batch)))
        while wave := list(islice(waiting, self._threads * _SLICES_PER_THREAD)):
            yield from ordered_map(self._batch, wave, self._threads if len(wave) > 1 else 0)

    def _noted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Check and log a new schema here, in order, so that the threads cannot race to."""
        if batch.schema != self._schema:
            self._batch(batch[:0])
            self._schema = batch.schema
        return batch

    def _rows(self, records: Iterable[Mapping[str, Any] | bytes]) -> Iterator[pa.LargeBinaryArray]:
        rows = self.rows
        for number, record in enumerate(records):
            try:
                rows.add(record)
            except SchemaError as error:
                raise SchemaError(f"Row {number}: {error}") from None
            if rows.full:
                yield rows.take()
        yield rows.take()

    def _batch(self, batch: pa.RecordBatch) -> pa.LargeBinaryArray:
        if self._raw is None and batch.schema.names == ["record"] and batch[0].type in _BINARY:
            return frame_payloads(batch.column(0))
        if not self._raw:
            return encode_batch(batch, self.log)
        if batch.num_columns != 1 or not is_binary(batch.schema.types[0]):
            found = ", ".join(f"{field.name}: {field.type}" for field in batch.schema)
            raise SchemaError(f"raw=True takes one binary column of payloads, not ({found}).")
        return frame_payloads(batch.column(0))
