"""Decodes the row groups of one file: short ones several at a time, long ones going forward."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from recordfeed.core.errors import FormatError
from recordfeed.core.pool import checkpoint
from recordfeed.formats.parquet.footer import PARSE_ERRORS, Footer, first_line
from recordfeed.formats.parquet.hive import Values
from recordfeed.formats.parquet.ranges import FileBytes
from recordfeed.formats.parquet.unify import conform
from recordfeed.source.arrow_block import ArrowPiece, Origin
from recordfeed.source.partitions import pack

PIECE_BYTES = 8 << 20
_BUFFER_BYTES = 8 << 20  # for all the columns of a row group that is read going forward
_LEAST_BUFFER = 64 << 10
_PAGES_BYTES = 2 << 20  # a page and a dictionary, as writers make them by default
_LOST_ROWS = 1 << 16


class _Damaged(Exception):
    pass


class RowGroups:
    """One file's row groups under one schema. `sizes` is what each takes once decoded."""

    def __init__(self, footer: Footer, schema: pa.Schema, values: Values, check_crc: bool) -> None:
        self.footer = footer
        self.schema = schema
        self._values = values
        self._check_crc = check_crc
        self._leaves = sorted(leaf for name in schema.names for leaf in footer.leaves.get(name, ()))
        added = [name for name in schema.names if name not in footer.leaves]
        per_row = 1 + sum(8 + len(values.get(name) or "") for name in added)
        self.sizes = footer.chunks.decoded[:, self._leaves].sum(axis=1) + per_row * footer.counts

    def runs(self, groups: Iterable[int]) -> Iterator[list[int]]:
        """The groups in runs to read at once. A long group is a run of its own."""
        return pack(((group, int(self.sizes[group]) or 1) for group in groups), PIECE_BYTES)

    def read(self, groups: Sequence[int], threads: bool = False) -> list[ArrowPiece]:
        """Ascending row groups whole, fetched at once. Damage costs only the group that has it."""
        if len(groups) > 1:
            with suppress(_Damaged):
                return list(self._pieces(groups, PIECE_BYTES, threads, whole=True))
        return [
            p for group in groups for p in self.forward(group, PIECE_BYTES, threads, whole=True)
        ]

    def forward(
        self, group: int, piece_bytes: int, threads: bool, whole: bool = False
    ) -> Iterator[ArrowPiece]:
        """One row group in pieces, in bounded memory. Rows from any damage on come as lost."""
        file, first = self.footer.file, int(self.footer.firsts[group])
        done = first
        for _ in file.tries():
            try:
                for piece in self._pieces([group], piece_bytes, threads, whole):
                    if piece.stop > done:
                        done = piece.stop
                        yield piece
                return
            except _Damaged as damage:
                cause = str(damage)
        error = self.footer.lost(group, done - first, cause)
        numbers = range(done, first + int(self.footer.counts[group]))
        for at in range(0, len(numbers), _LOST_ROWS):
            yield ArrowPiece.of(error, Origin(file.path, numbers[at : at + _LOST_ROWS]))

    def footprint(self, group: int) -> int:
        """About how much memory `forward` holds between pieces."""
        chunks = self.footer.chunks
        stored = (chunks.stops[group] - chunks.starts[group])[self._leaves].sum()
        pages = np.minimum(chunks.decoded[group, self._leaves], _PAGES_BYTES).sum()
        return int(min(stored, _BUFFER_BYTES) + pages)

    def _pieces(
        self, groups: Sequence[int], piece_bytes: int, threads: bool, whole: bool
    ) -> Iterator[ArrowPiece]:
        footer, path = self.footer, self.footer.file.path
        chosen = np.ix_(groups, self._leaves)
        starts, stops = footer.chunks.starts[chosen].ravel(), footer.chunks.stops[chosen].ravel()
        whole = whole or (stops - starts).sum() <= _BUFFER_BYTES
        source = FileBytes(footer.file, starts, stops) if whole else FileBytes(footer.file)
        buffer_size = 0 if whole else max(_BUFFER_BYTES // len(starts), _LEAST_BUFFER)
        for run in np.split(groups, np.flatnonzero(np.diff(groups) != 1) + 1):
            at, count = int(footer.firsts[run[0]]), int(footer.counts[run].sum())
            rows, stop = _piece_rows(count, int(self.sizes[run].sum()), piece_bytes), at + count
            for batch in self._batches(source, run.tolist(), rows, buffer_size, threads):
                if at + batch.num_rows > stop:
                    raise _Damaged("it holds more rows than the footer says")
                origin = Origin(path, range(at, at + batch.num_rows))
                at += batch.num_rows
                yield ArrowPiece.of(conform(batch, self.schema, self._values, path), origin)
                checkpoint()
            if at < stop:
                raise _Damaged("it holds fewer rows than the footer says")

    def _batches(
        self, source: FileBytes, groups: list[int], rows: int, buffer_size: int, threads: bool
    ) -> Iterator[pa.RecordBatch]:
        if not rows:
            return
        try:
            reader = self.footer.open(
                pa.PythonFile(source, "r"),
                buffer_size=buffer_size,
                page_checksum_verification=self._check_crc,
            )
            for batch in reader.iter_batches(rows, groups, self._leaves, threads):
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
            raise _Damaged(first_line(error)) from None


def _piece_rows(count: int, nbytes: int, piece_bytes: int) -> int:
    """All rows, or a power of two, as batch sizes are: a batch across two pieces is a copy."""
    if nbytes <= 2 * piece_bytes:
        return count
    return 1 << (3 * count * piece_bytes // (4 * nbytes)).bit_length()
