"""What the footers of a set of files say, read when first needed and kept only in summary."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.errors import CorruptRecordError, FormatError, StateError
from recordfeed.core.lru import LRU
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.format import Inventory
from recordfeed.formats.parquet.columns import Columns
from recordfeed.formats.parquet.footer import TAIL_BYTES, Footer
from recordfeed.formats.parquet.hive import Values
from recordfeed.formats.parquet.summaries import PartSummary, Stamp, decode, encode
from recordfeed.source.scans.saved import FOOTERS, Saved
from recordfeed.source.scans.scan import Scan, Team
from recordfeed.storage.files import File, costs_of

T = TypeVar("T")

_KEPT_FOOTER_BYTES = 8 << 20  # as stored; parsed, they take about ten times that
_MAX_THREADS = 16  # each holds a row group, and memory should not grow with the machine
# A saved index is compared with this many footers at once, and with each other as that is read.
_MOST_COMPARED = 64


class ParquetPart(NamedTuple):
    """A file, its partition values, and which of its row groups count."""

    file: File
    values: Values
    groups: slice = slice(0, None)


class Catalog(Scan):
    """The summaries come from `index=`, or from a scan that ranks share out by files."""

    title, reads_records = "Reading footers", False

    def __init__(self, parts: Sequence[ParquetPart], options: ReadOptions) -> None:
        self.parts = parts
        self.options = options
        self.costs = costs_of(part.file for part in parts[:1])
        self.threads = min(self.costs.threads(options), _MAX_THREADS)
        self._footers: LRU[Footer] = LRU(_KEPT_FOOTER_BYTES)
        self._columns: Columns | None = None  # of the last footer
        self._summaries: list[PartSummary] | None = None
        self._saved: Saved | None = None
        self._digests: dict[str, str] = {}  # by key, of footers that were read elsewhere

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.parts, self.options)

    def footer(self, file: File) -> Footer:
        footer = self._footers.get(file.key, partial(self._read, file))
        if footer.digest != self._digests.get(file.key, footer.digest):
            if self._saved:
                raise self._saved.stale(f"{file.path} has changed")
            raise StateError(
                f"{file.path} is not the file that prepare() read under that name, here or on "
                "another rank. Give every host the same files."
            )
        return footer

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
        if not self.is_known():
            self.run(Team())
        assert self._summaries is not None
        return self._summaries

    def name(self) -> str:
        return FOOTERS

    def is_known(self) -> bool:
        if self._summaries is None and (saved := Saved.given(self.options)):
            self._take(self._compared(saved))
            self._saved = saved
        return self._summaries is not None

    def run(self, team: Team) -> None:
        def work(advance: Callable[[int], None]) -> list[PartSummary]:
            def one(part: ParquetPart) -> PartSummary:
                summary = self._summary(schemas, part)
                advance(TAIL_BYTES)
                return summary

            schemas: dict[bytes, pa.Schema] = {}
            return self.each(one, self.parts[team.files(1 for _ in self.parts)])

        shares = team.run(work, self.title, TAIL_BYTES * len(self.parts))
        self._summaries = [summary for share in shares for summary in share]
        if team.size > 1:
            self._take(self._summaries)

    def dump(self) -> list[bytes]:
        return [encode((part.file for part in self.parts), self.summaries())]

    def adopt(self, data: bytes) -> None:
        self._take(decode(data, [part.file for part in self.parts])[1])

    def _take(self, summaries: list[PartSummary]) -> None:
        """Those that this process may not have read itself."""
        pairs = zip(self.parts, summaries, strict=True)
        self._digests = {part.file.key: summary.digest for part, summary in pairs}
        self._summaries = summaries

    def _compared(self, saved: Saved) -> list[PartSummary]:
        files = [part.file for part in self.parts]
        stamps, summaries = _decoded(saved, files)
        if len(stamps) != len(files):
            raise saved.stale(f"it is for {len(stamps)} files, and there are {len(files)}")
        for file, (name, size, _) in zip(files, stamps, strict=True):
            if file.size != size:
                raise saved.stale(f"{file.path} has {file.size} bytes, {name} had {size}")

        def confirm(number: int) -> None:
            if self._summary({}, self.parts[number]).digest != summaries[number].digest:
                raise saved.stale(f"{files[number].path} has changed")

        moved = [n for n, file in enumerate(files) if Stamp.of(file).version != stamps[n].version]
        self.each(confirm, moved[:: len(moved) // _MOST_COMPARED + 1])
        return summaries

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


def saved_footers(options: ReadOptions) -> Saved:
    """What `index=` names."""
    if saved := Saved.given(options):
        return saved
    raise FormatError(
        "Parquet has no index, as its footers stand in. Leave index= out, or name a file "
        "that prepare(save=...) has written."
    )


def compare_with_saved(found: Inventory, options: ReadOptions) -> None:
    """Note each file that differs from the saved footers."""
    saved = saved_footers(options)
    stamps, summaries = _decoded(saved, cycle(found.files))
    pairs = found.match([stamp.name for stamp in stamps])
    now = Catalog([ParquetPart(file, {}) for file, _ in pairs], replace(options, index=None))
    for (file, number), summary in zip(pairs, now.summaries(), strict=True):
        if (file.size, summary.digest) != (stamps[number].size, summaries[number].digest):
            found.note_change(file)
    for path in {file.path for file in found.files if not file.size} - {f.path for f, _ in pairs}:
        del found.changed[path]  # an empty file gives no rows, and was never listed


def _decoded(saved: Saved, files: Iterable[File]) -> tuple[list[Stamp], list[PartSummary]]:
    try:
        return decode(saved.read(FOOTERS), files)
    except ValueError:
        raise saved.damaged() from None
