"""Reads every row group in order, decoding them on threads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from operator import call
from typing import NamedTuple

import pyarrow as pa

from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.pool import ordered_map
from recordfeed.formats.parquet.catalog import Catalog, ParquetPart
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.groups import BUFFER_BYTES, RowGroups
from recordfeed.source.arrow_block import ArrowPiece, Origin

# A longer row group is read a piece at a time, with its columns shared out among threads instead.
_WHOLE_BYTES = 64 << 20
# The threads wait for each other after each such piece, so it is long.
_LONG_PIECE_BYTES = _WHOLE_BYTES // 2

Task = Callable[[], Iterable[ArrowPiece]]


class ReadPlan(NamedTuple):
    """The columns to read, and what gives a file's row groups under them."""

    schema: pa.Schema
    open: Callable[[ParquetPart, Footer], RowGroups]


def scan(catalog: Catalog, columns: ReadPlan) -> Generator[ArrowPiece, None, None]:
    """A file with no sound footer comes as one lost row."""
    tasks, threads = _tasks(catalog, columns), catalog.threads
    with closing(ordered_map(call, tasks, threads, threads + 2)) as results:
        for pieces in results:
            yield from pieces


def _tasks(catalog: Catalog, columns: ReadPlan) -> Iterator[Task]:
    streams = catalog.costs.streams
    footers = ordered_map(catalog.try_footer, catalog.parts, streams if streams > 1 else 0)
    with closing(footers):
        for part, footer in zip(catalog.parts, footers, strict=True):
            if isinstance(footer, CorruptRecordError):
                yield partial(list, [ArrowPiece.of(footer, Origin(part.file.path, range(1)))])
                continue
            groups = columns.open(part, footer)
            for run in groups.runs(range(len(footer.counts))[part.groups]):
                if groups.sizes[run[0]] <= _WHOLE_BYTES:
                    yield partial(groups.read, run)
                else:
                    threads = catalog.options.workers > 1
                    # Each read takes the GIL, and only this row group is open, so reads are long.
                    for piece in groups.forward(
                        run[0], _LONG_PIECE_BYTES, 2 * BUFFER_BYTES, threads
                    ):
                        yield partial(list, [piece])
