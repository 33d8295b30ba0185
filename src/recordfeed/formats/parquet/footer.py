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
from recordfeed.formats.parquet.ranges import FileBytes
from recordfeed.formats.parquet.sizes import decoded_sizes, page_sizes, statistics_of
from recordfeed.storage.files import File

MAGIC = b"PAR1"
MAX_FOOTER_BYTES = 1 << 30
_TAIL_BYTES = 64 << 10
# What pyarrow raises for bytes that make no sense. It reports many of them as an OSError.
PARSE_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)


class ColumnChunks(NamedTuple):
    """For each row group and leaf column: its bytes in the file, and its size once decoded."""

    starts: Ints
    stops: Ints
    decoded: Ints


class Footer:
    """Raises `CorruptRecordError`, for the whole file, if it has no sound footer."""

    def __init__(self, file: File) -> None:
        self.file = file
        encoded = _read_encoded(file)
        self.nbytes = len(encoded)
        self.digest = digest(encoded)
        try:
            self._parse(encoded)
        except PARSE_ERRORS as error:
            raise _unreadable(file, f"has a damaged footer ({first_line(error)})") from None

    def _parse(self, encoded: bytes) -> None:
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(MAGIC + encoded))
        self.metadata = reader.metadata
        self.keys: dict[bytes, bytes] = self.metadata.metadata or {}
        # Spark's INT96 times are microseconds, and wrap round outside 1677-2262 as nanoseconds.
        by_spark = any(key.startswith(b"org.apache.spark.") for key in self.keys)
        self._int96_unit = "us" if by_spark else None
        with pa.PythonFile(FileBytes(self.file), "r") as source:
            reader = self.open(source, pre_buffer=True)
        self.schema: pa.Schema = reader.schema_arrow.remove_metadata()
        self.leaves: dict[str, list[int]] = {name: [] for name in self.schema.names}
        for leaf, path in enumerate(reader.column_paths):
            self.leaves.setdefault(path[0], []).append(leaf)
        self._columns = list(map(self.metadata.schema.column, range(self.metadata.num_columns)))
        self._groups = [self.metadata.row_group(i) for i in range(self.metadata.num_row_groups)]
        self.counts = np.array([group.num_rows for group in self._groups], np.int64)
        self.firsts = np.cumsum(self.counts) - self.counts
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

    def open(self, source: Any, pre_buffer: bool = False, **options: Any) -> Any:
        """pyarrow's reader over `source`, which holds this file's bytes."""
        reader = pq.ParquetReader()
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
        found: list[int] = []
        for leaf, column in enumerate(self._columns):
            chunks = [group.column(leaf) for group in self._groups]
            found += map(_start, chunks)
            found += [chunk.total_compressed_size for chunk in chunks]
            found += decoded_sizes(self.file, column, chunks)
        shape = (len(self._columns), 3, len(self._groups))
        starts, sizes, decoded = np.array(found, np.int64).reshape(shape).transpose(1, 2, 0)
        starts = starts.clip(0, self.file.size)
        return ColumnChunks(starts, starts + sizes.clip(0, self.file.size - starts), decoded)

    def leaves_of(self, schema: pa.Schema) -> list[int]:
        return sorted(leaf for name in schema.names for leaf in self.leaves.get(name, ()))

    def page_bytes(self, leaves: list[int]) -> Ints:
        """For each row group, what reading these leaf columns forward holds between pieces."""
        decoded, writer = self.chunks.decoded[:, leaves], self.metadata.created_by
        return page_sizes(decoded, self.counts, self.is_bytes[leaves], writer)

    @lazy
    def is_bytes(self) -> Bools:
        return np.array([column.physical_type == "BYTE_ARRAY" for column in self._columns], bool)

    def chunk(self, group: int, leaf: int) -> Any:
        return self._groups[group].column(leaf)

    def statistics(self, group: int, leaf: int) -> Any:
        """pyarrow's statistics of a leaf column, or None."""
        return statistics_of(self.chunk(group, leaf), self._columns[leaf].physical_type)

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
                if self._columns[leaf].max_definition_level:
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


def _start(chunk: Any) -> int:
    data, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset
    return int(dictionary if dictionary and 0 < dictionary < data else data)


def _read_encoded(file: File) -> bytes:
    """The footer, with the length and magic that follow it."""
    tail = file.read(max(0, file.size - _TAIL_BYTES), file.size)
    if tail.endswith(b"PARE"):
        raise FormatError(f"{file.path} is encrypted Parquet. Decrypt it with pyarrow first.")
    if not tail.endswith(MAGIC) or file.size < 12:
        raise _unreadable(file, _what_instead(file.read(0, min(file.size, 64))))
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if length > min(file.size - len(MAGIC), MAX_FOOTER_BYTES):
        raise _unreadable(file, f"claims a footer of {length} bytes")
    if length > len(tail):
        tail = file.read(file.size - length, file.size - len(tail)) + tail
    return tail[-length:]


def _what_instead(head: bytes) -> str:
    if MAGIC.startswith(head[:4]):
        return "has no Parquet footer: it was cut short, or is still being written"
    if head.startswith(b"version https://git-lfs"):
        return 'is a Git LFS pointer, not Parquet; "git lfs pull" fetches the data'
    return "is not Parquet, unlike the others; if it is not data, leave it out with a glob"


def _unreadable(file: File, what: str) -> CorruptRecordError:
    return corrupt(Place(file.path, 0, 0), file.size, f"cannot be read: the file {what}")
