"""A Parquet file's footer: its schema, and where its row groups lie and how large they are."""

from __future__ import annotations

from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import CorruptRecordError, FormatError
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.core.types import dense_leaves
from recordfeed.formats.parquet.columns import Columns
from recordfeed.formats.parquet.huggingface import with_features
from recordfeed.formats.parquet.ranges import FileBytes
from recordfeed.formats.parquet.sizes import byte_sizes, fixed_sizes, page_sizes, statistics_of
from recordfeed.storage.files import File

MAGIC = b"PAR1"
MAX_FOOTER_BYTES = 1 << 30
TAIL_BYTES = 64 << 10  # as much as pyarrow asks for at first
# What pyarrow raises for bytes that make no sense. It reports many of them as an OSError.
PARSE_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)


class ColumnChunks(NamedTuple):
    """For each row group and leaf column: its bytes in the file, size once decoded, and values."""

    starts: Ints
    stops: Ints
    decoded: Ints
    values: Ints


class Footer:
    """Raises `CorruptRecordError`, for the whole file, if it has no sound footer.

    `known` is another file's columns, which this one shares if it has the same.
    """

    def __init__(self, file: File, known: Columns | None = None) -> None:
        self.file = file
        tail, self.nbytes = _read_tail(file)
        self.digest = digest(tail[-self.nbytes :])
        source = FileBytes(file, [file.size - len(tail)], [pa.py_buffer(tail)])
        try:
            self._parse(source, known)
        except PARSE_ERRORS as error:
            if source.failure:
                raise source.failure from None
            raise _unreadable(file, f"has a damaged footer ({first_line(error)})") from None

    def _parse(self, source: FileBytes, known: Columns | None) -> None:
        with pa.PythonFile(source, "r") as stream:
            reader = pq.ParquetReader()
            reader.open(stream, arrow_extensions_enabled=True, pre_buffer=True)
            self.metadata = reader.metadata
            self.keys: dict[bytes, bytes] = self.metadata.metadata or {}
            # Spark's INT96 times are microseconds, and wrap round outside 1677-2262 as nanoseconds.
            by_spark = any(key.startswith(b"org.apache.spark.") for key in self.keys)
            self._int96_unit = "us" if by_spark else None
            if by_spark:
                reader = self.open(stream, pre_buffer=True)
        schema = with_features(reader.schema_arrow.remove_metadata(), self.keys)
        self.columns = (
            known if known and known.describes(schema, reader) else Columns(schema, reader)
        )
        self.schema: pa.Schema = self.columns.schema
        self.leaves = self.columns.by_name
        self._groups = [self.metadata.row_group(i) for i in range(self.metadata.num_row_groups)]
        self.counts = np.array([group.num_rows for group in self._groups], np.int64)
        self.firsts = self.counts.cumsum() - self.counts
        self._validate(reader)

    def _validate(self, reader: Any) -> None:
        """pyarrow aborts the process if Python asks about a column chunk that is inconsistent.

        Planning a read makes the same checks and raises an OSError instead. If they pass, it
        finds the file closed, which is an ArrowInvalid.
        """
        if any(group.num_columns != self.metadata.num_columns for group in self._groups):
            raise pa.ArrowInvalid("a row group lacks columns")
        with suppress(pa.ArrowInvalid):
            next(reader.iter_batches(1, range(len(self._groups)), use_threads=False), None)
        for group in self._groups:
            most = group.column(0).num_values if group.num_columns else group.num_rows
            if not 0 <= group.num_rows <= most:
                raise pa.ArrowInvalid("a row group has more rows than values")

    def open(self, source: Any, pool: Any = None, pre_buffer: bool = False, **options: Any) -> Any:
        """pyarrow's reader over `source`, which holds this file's bytes."""
        reader = pq.ParquetReader(pool)
        unit = self._int96_unit
        reader.open(
            source,
            metadata=self.metadata,
            coerce_int96_timestamp_unit=unit,
            arrow_extensions_enabled=True,
            pre_buffer=pre_buffer,
            **options,
        )
        return reader

    @lazy
    def chunks(self) -> ColumnChunks:
        shape = len(self._groups), len(self.columns.leaves)
        every = (group.column(leaf) for group in self._groups for leaf in range(shape[1]))
        found = np.fromiter(map(_numbers, every), (np.int64, 3), shape[0] * shape[1])
        starts, sizes, values = found.T.reshape(3, *shape)
        decoded = fixed_sizes(self.columns.widths, values)
        for leaf in self.columns.is_bytes.nonzero()[0].tolist():
            decoded[:, leaf] = byte_sizes(self.file, [group.column(leaf) for group in self._groups])
        starts = np.minimum(np.maximum(starts, 0), self.file.size)
        stops = starts + np.minimum(np.maximum(sizes, 0), self.file.size - starts)
        return ColumnChunks(starts, stops, decoded, values.copy())

    def page_bytes(self, leaves: list[int]) -> Ints:
        """For each row group, what reading these leaf columns forward holds between pieces."""
        decoded, writer = self.chunks.decoded[:, leaves], self.metadata.created_by
        return page_sizes(decoded, self.counts, self.columns.is_bytes[leaves], writer)

    def chunk(self, group: int, leaf: int) -> Any:
        return self._groups[group].column(leaf)

    def statistics(self, group: int, leaf: int) -> Any:
        """pyarrow's statistics of a leaf column, or None."""
        return statistics_of(self.chunk(group, leaf), self.columns.leaves[leaf].physical_type)

    def nulls(self) -> dict[str, Bools]:
        """For the columns whose statistics show a null, the row groups that have one."""
        found = {}
        for field in self.schema:
            leaves = self.leaves[field.name]
            if getattr(field.type, "storage_type", field.type).num_fields:
                # A leaf counts an empty list as null, and null bytes inside a value are just None.
                leaves = list(compress(leaves, dense_leaves(field.type)))
            groups = self.counts * pa.types.is_null(field.type) > 0
            for leaf in leaves:
                if self.columns.leaves[leaf].max_definition_level:
                    every = (self.statistics(group, leaf) for group in range(len(self.counts)))
                    groups |= np.array([bool(s and s.null_count) for s in every], bool)
            if groups.any():
                found[field.name] = groups
        return found

    def lost(self, group: int, start: int, cause: str) -> CorruptRecordError:
        """The error for a row group that cannot be read from its row `start` on."""
        chunks = self.chunks
        place = Place(
            self.file.path, int(chunks.starts[group].min()), int(self.firsts[group]) + start
        )
        reason = (
            f"lies in row group {group}, which is damaged ({cause}); "
            f"{self.counts[group] - start} records are lost"
        )
        return corrupt(place, int(chunks.stops[group].max()), reason)


def first_line(error: BaseException) -> str:
    """pyarrow's message, which may quote the damaged bytes, made safe to print."""
    line = str(error).strip().partition("\n")[0][:200]
    return "".join(c if c.isprintable() else "?" for c in line).rstrip(". ")


def _numbers(chunk: Any) -> tuple[int, int, int]:
    """Its first byte, its stored size and its count of values."""
    data, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset
    start = dictionary if dictionary and 0 < dictionary < data else data
    return start, chunk.total_compressed_size, chunk.num_values


def _read_tail(file: File) -> tuple[bytes, int]:
    """The file's last bytes, and how many are the footer with the length and magic after it."""
    tail = file.read(max(0, file.size - TAIL_BYTES), file.size)
    if tail.endswith(b"PARE"):
        raise FormatError(f"{file.path} is encrypted Parquet. Decrypt it with pyarrow first.")
    if not tail.endswith(MAGIC) or file.size < 12:
        raise _unreadable(file, _what_instead(file.read(0, min(file.size, 64))))
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if length > min(file.size - len(MAGIC), MAX_FOOTER_BYTES):
        raise _unreadable(file, f"claims a footer of {length} bytes")
    if length > len(tail):
        tail = file.read(file.size - length, file.size - len(tail)) + tail
    return tail, length


def _what_instead(head: bytes) -> str:
    if MAGIC.startswith(head[:4]):
        return "has no Parquet footer: it was cut short, or is still being written"
    if head.startswith(b"version https://git-lfs"):
        return 'is a Git LFS pointer, not Parquet; "git lfs pull" fetches the data'
    return "is not Parquet, unlike the others; if it is not data, leave it out with a glob"


def _unreadable(file: File, what: str) -> CorruptRecordError:
    return corrupt(Place(file.path, 0, 0), file.size, f"cannot be read: the file {what}")
