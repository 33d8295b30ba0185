"""Writes Arrow batches as one Parquet file, with page checksums."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.parquet as pq

from recordfeed.core.errors import SchemaError
from recordfeed.formats.parquet.huggingface import for_writing
from recordfeed.storage.output import Output

# Large enough to compress well, and small enough that a shuffle can mix many row groups.
ROW_GROUP_BYTES = 16 << 20
_ROW_GROUP_ROWS = 1 << 20


class ParquetWriter:
    """Cuts row groups of about 16 MiB in memory, whatever the size of the batches.

    `close` writes the footer, and leaves committing or aborting `output` to the caller.
    """

    def __init__(self, output: Output, schema: pa.Schema, compression: str = "snappy") -> None:
        self._schema = schema = for_writing(schema)
        self._pending: list[pa.RecordBatch] = []
        self._bytes = self._rows = 0
        try:
            self._writer = pq.ParquetWriter(
                _Sink(output), schema, compression=compression, write_page_checksum=True
            )
        except pa.ArrowNotImplementedError as error:
            raise SchemaError(f"Parquet cannot hold a column: {error}. Cast it first.") from None

    def write_batch(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows and not batch.num_columns:
            raise SchemaError("Parquet cannot hold rows that have no columns.")
        row_bytes = batch.nbytes / max(batch.num_rows, 1)
        while batch.num_rows:
            room = int((ROW_GROUP_BYTES - self._bytes) / max(row_bytes, 1)) + 1
            rows = min(room, _ROW_GROUP_ROWS - self._rows, batch.num_rows)
            self._pending.append(batch.slice(0, rows))
            self._bytes += int(rows * row_bytes)
            self._rows += rows
            batch = batch.slice(rows)
            if self._bytes >= ROW_GROUP_BYTES or self._rows == _ROW_GROUP_ROWS:
                self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        self._bytes = self._rows = 0
        try:
            if pending:
                table = pa.Table.from_batches(pending, self._schema)
                self._writer.write_table(table, row_group_size=table.num_rows)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise SchemaError(f"Parquet cannot hold these rows: {error}.") from None

    def __del__(self) -> None:
        # pyarrow finishes an abandoned file when it is collected; by then the output is gone.
        if writer := getattr(self, "_writer", None):
            writer.where.output = None


class _Sink:
    """What pyarrow needs of a file, without letting it close or publish the output."""

    closed = False

    def __init__(self, output: Output) -> None:
        self.output: Output | None = output

    def write(self, data: bytes) -> None:
        if self.output is not None:
            self.output.write(data)

    def close(self) -> None:
        pass
