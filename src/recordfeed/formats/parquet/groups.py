"""Decodes the row groups of one file: short ones several at a time, long ones going forward."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.errors import FormatError
from recordfeed.core.lazy import lazy
from recordfeed.core.pool import checkpoint
from recordfeed.formats.parquet.dictionaries import expanded, risky_leaves, with_long_values
from recordfeed.formats.parquet.footer import PARSE_ERRORS, Footer, first_line
from recordfeed.formats.parquet.hive import Values
from recordfeed.formats.parquet.ranges import FileBytes
from recordfeed.formats.parquet.unify import conform
from recordfeed.source.arrow_block import ArrowPiece, Origin
from recordfeed.source.partitions import pack

PIECE_BYTES = 8 << 20
BUFFER_BYTES = 8 << 20  # for all the columns of a row group that is read going forward
_LEAST_BUFFER = 16 << 10
_LOST_ROWS = 1 << 16
_READS_NULL_FIXED_LISTS = int(pa.__version__.partition(".")[0]) >= 26


class _Damaged(Exception):
    pass


class _Stored(NamedTuple):
    """Rows as pyarrow gives them, from number `first` on. Some columns may be left as codes."""

    first: int
    batch: pa.RecordBatch
    is_coded: bool


class RowGroups:
    """One file's row groups under one schema. `sizes` is what each takes once decoded."""

    def __init__(self, footer: Footer, schema: pa.Schema, values: Values, check_crc: bool) -> None:
        self.footer = footer
        self.schema = schema
        self._values = values
        self._check_crc = check_crc
        self._pool: pa.MemoryPool | None = None
        self._leaves, added = footer.columns.select(schema)
        per_row = 1 + sum(8 + len(values.get(name) or "") for name in added)
        self.sizes = footer.chunks.decoded[:, self._leaves].sum(axis=1) + per_row * footer.counts

    def for_keeping(self) -> RowGroups:
        """The same, for row groups that are kept whole, many at once.

        Arrow's allocator takes huge pages, in which their buffers fill half as much memory again.
        """
        twin = copy(self)
        twin._pool = pa.system_memory_pool()
        return twin

    def runs(self, groups: Iterable[int]) -> Iterator[list[int]]:
        """The groups in runs to read at once. A long group is a run of its own."""
        return pack(((group, int(self.sizes[group]) or 1) for group in groups), PIECE_BYTES)

    @lazy
    def page_bytes(self) -> Ints:
        return self.footer.page_bytes(self._leaves)

    def read(self, groups: Sequence[int], threads: bool = False) -> Iterator[ArrowPiece]:
        """Ascending row groups whole, fetched at once. Damage costs only the group that has it.

        They are decoded now, but for what lies far beyond the size that the footer implies.
        """
        pieces = (p for group in groups for p in self.forward(group, PIECE_BYTES, None, threads))
        if len(groups) > 1:
            with suppress(_Damaged):
                stored = list(self._stored(groups, PIECE_BYTES, None, threads))
                pieces = (p for each in stored for p in self._pieces(each, PIECE_BYTES))
        ready, room = deque[ArrowPiece](), 2 * sum(map(self.sizes.item, groups)) + PIECE_BYTES
        while room > 0 and (piece := next(pieces, None)):
            ready.append(piece)
            room -= piece.nbytes
        return chain((ready.popleft() for _ in range(len(ready))), pieces)

    def forward(
        self, group: int, piece_bytes: int, buffer_bytes: int | None, threads: bool = False
    ) -> Iterator[ArrowPiece]:
        """One row group in pieces, in bounded memory. Rows from any damage on come as lost.

        With no `buffer_bytes`, all its stored bytes are fetched at once.
        """
        file, first = self.footer.file, int(self.footer.firsts[group])
        done = first
        for _ in file.tries():
            try:
                for stored in self._stored([group], piece_bytes, buffer_bytes, threads):
                    if (stop := stored.first + stored.batch.num_rows) > done:
                        done = stop
                        yield from self._pieces(stored, piece_bytes)
                return
            except _Damaged as damage:
                cause = str(damage)
        error = self.footer.lost(group, done - first, cause)
        numbers = range(done, first + int(self.footer.counts[group]))
        for at in range(0, len(numbers), _LOST_ROWS):
            yield ArrowPiece.of(error, Origin(file.path, numbers[at : at + _LOST_ROWS]))

    def _pieces(self, stored: _Stored, piece_bytes: int) -> Iterator[ArrowPiece]:
        path, (at, whole, is_coded) = self.footer.file.path, stored
        for batch in expanded(whole, self.footer.schema, piece_bytes) if is_coded else [whole]:
            origin = Origin(path, range(at, at := at + batch.num_rows))
            yield ArrowPiece.of(conform(batch, self.schema, self._values, path), origin)

    def _stored(
        self, groups: Sequence[int], piece_bytes: int, buffer_bytes: int | None, threads: bool
    ) -> Iterator[_Stored]:
        footer, chosen = self.footer, (np.array(groups)[:, None], np.array(self._leaves, np.int64))
        starts, stops = footer.chunks.starts[chosen].ravel(), footer.chunks.stops[chosen].ravel()
        if buffer_bytes is None or (stops - starts).sum() <= buffer_bytes:
            source, buffer_size = FileBytes.fetched(footer.file, starts, stops), 0
        else:
            source = FileBytes(footer.file)
            buffer_size = max(buffer_bytes // len(starts), _LEAST_BUFFER)
        coded = self._coded(source, groups)
        # pyarrow cannot carry a nested column's dictionary from one row group into the next.
        for run in [[group] for group in groups] if coded else _consecutive(groups):
            within = slice(run[0], run[-1] + 1)
            at, count = int(footer.firsts[run[0]]), sum(footer.counts[within].tolist())
            rows = _piece_rows(count, sum(self.sizes[within].tolist()), piece_bytes)
            stop = at + count
            options = {"buffer_size": buffer_size, "read_dictionary": coded}
            for batch in self._batches(source, run, self._leaves, rows, threads, **options):
                if at + batch.num_rows > stop:
                    raise _Damaged("it holds more rows than the footer says")
                yield _Stored(at, batch, bool(coded))
                at += batch.num_rows
                checkpoint()
            if at < stop:
                raise _Damaged("it holds fewer rows than the footer says")

    def _coded(self, source: FileBytes, groups: Sequence[int]) -> list[int]:
        """The leaves to read as codes. One row brings the dictionaries, which may clear them."""
        risky = risky_leaves(self.footer, source, groups, self._leaves)
        if not risky or len(groups) > 1:
            return list(risky)
        leaves = list(risky)
        options = {"buffer_size": _LEAST_BUFFER, "read_dictionary": leaves}
        with suppress(_Damaged):
            for row in self._batches(source, groups, leaves, 1, False, **options):
                return with_long_values(risky, row)
        return leaves

    def _batches(
        self,
        source: FileBytes,
        groups: Sequence[int],
        leaves: list[int],
        rows: int,
        threads: bool,
        **options: Any,
    ) -> Iterator[pa.RecordBatch]:
        if not rows:
            return
        try:
            reader = self.footer.open(
                source.stream(), self._pool, page_checksum_verification=self._check_crc, **options
            )
            for batch in reader.iter_batches(rows, groups, leaves, threads):
                if batch.num_rows:
                    yield batch
        except MemoryError:
            raise
        except PARSE_ERRORS as error:
            if source.failure:
                raise source.failure from None
            if isinstance(error, pa.ArrowNotImplementedError):
                message = f"{self.footer.file.path}: pyarrow cannot read it ({first_line(error)})."
                raise FormatError(
                    f"{message} Leave out the column at fault with select()."
                ) from None
            if not _READS_NULL_FIXED_LISTS and first_line(error).endswith("had size=0"):
                raise FormatError(
                    f"{self.footer.file.path} has a null in a column of fixed-size lists, which "
                    f"pyarrow {pa.__version__} cannot read. Upgrade to pyarrow 26 or later."
                ) from None
            raise _Damaged(first_line(error)) from None


def _consecutive(groups: Sequence[int]) -> list[list[int]]:
    runs = groupby(enumerate(groups), lambda pair: pair[1] - pair[0])
    return [[group for _, group in run] for _, run in runs]


def _piece_rows(count: int, nbytes: int, piece_bytes: int) -> int:
    """All rows, or a power of two, as batch sizes are: a batch across two pieces is a copy."""
    if nbytes <= 2 * piece_bytes:
        return count
    return 1 << (3 * count * piece_bytes // (4 * nbytes)).bit_length()
