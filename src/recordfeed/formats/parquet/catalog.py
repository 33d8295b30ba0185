"""What the footers of a set of files say, read when first needed and kept only in summary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.lru import LRU
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.parquet.columns import Columns
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.hive import Values
from recordfeed.storage.files import File, costs_of

T = TypeVar("T")

_KEPT_FOOTER_BYTES = 8 << 20  # as stored; parsed, they take about ten times that
_MAX_THREADS = 16  # each holds a row group, and memory should not grow with the machine
_NONE: Ints = np.zeros(0, np.int64)


class ParquetPart(NamedTuple):
    """A file, its partition values, and which of its row groups count."""

    file: File
    values: Values
    groups: slice = slice(0, None)


@dataclass(frozen=True, eq=False)
class PartSummary:
    """A part's row groups: their rows, decoded size and stored size. If `error`, there are none."""

    schema: pa.Schema | None = None
    counts: Ints = field(default_factory=_NONE.copy)
    nbytes: Ints = field(default_factory=_NONE.copy)
    stored: Ints = field(default_factory=_NONE.copy)
    nulls: dict[str, Bools] = field(default_factory=dict)
    digest: str = ""
    error: CorruptRecordError | None = None


class Catalog:
    def __init__(self, parts: Sequence[ParquetPart], options: ReadOptions) -> None:
        self.parts = parts
        self.options = options
        self.costs = costs_of(part.file for part in parts[:1])
        self.threads = min(self.costs.threads(options), _MAX_THREADS)
        self._footers: LRU[Footer] = LRU(_KEPT_FOOTER_BYTES)
        self._columns: Columns | None = None  # of the last footer
        self._summaries: list[PartSummary] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.parts, self.options)

    def footer(self, file: File) -> Footer:
        return self._footers.get(file.key, partial(self._read, file))

    def _read(self, file: File) -> tuple[Footer, int]:
        for is_last in file.tries():
            try:
                footer = Footer(file, self._columns)
                break
            except CorruptRecordError:
                if is_last:
                    raise
        self._columns = footer.columns
        return footer, footer.nbytes

    def try_footer(self, part: ParquetPart) -> Footer | CorruptRecordError:
        try:
            return self.footer(part.file)
        except CorruptRecordError as error:
            return error.with_traceback(None)

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Map over footers, which when remote are all waiting and no work."""
        return map_all(function, items, max(self.threads, self.costs.requests))

    def summaries(self) -> list[PartSummary]:
        if self._summaries is None:
            self._summaries = self.each(partial(self._summary, {}), self.parts)
        return self._summaries

    def _summary(self, schemas: dict[bytes, pa.Schema], part: ParquetPart) -> PartSummary:
        footer = self.try_footer(part)
        if isinstance(footer, CorruptRecordError):
            return PartSummary(error=footer)
        chunks, groups = footer.chunks, part.groups
        return PartSummary(
            schemas.setdefault(footer.schema.serialize().to_pybytes(), footer.schema),
            footer.counts[groups],
            chunks.decoded[groups].sum(axis=1),
            (chunks.stops - chunks.starts)[groups].sum(axis=1),
            {name: found[groups] for name, found in footer.nulls().items()},
            footer.digest,
        )

    def spans(self) -> tuple[Ints, Ints]:
        """For each span, its part and its row group's number in that file."""
        sizes = np.array([len(summary.counts) for summary in self.summaries()], np.int64)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        shifts = np.array([p.groups.start for p in self.parts], np.int64) - (sizes.cumsum() - sizes)
        return owners, np.arange(len(owners)) + shifts[owners]
