"""Parquet files as a Source. Each row group is a forward-only span."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.damage import DamageLog
from recordfeed.core.keys import digest
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.formats.parquet import hive, huggingface
from recordfeed.formats.parquet.catalog import Catalog, ParquetPart, saved_footers
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.groups import RowGroups
from recordfeed.formats.parquet.reader import ForwardReader, RandomReader
from recordfeed.formats.parquet.scan import ReadPlan, scan
from recordfeed.formats.parquet.schema import full_schema, given_schema, is_small, stored_schema
from recordfeed.formats.parquet.summaries import PartSummary
from recordfeed.formats.parquet.unify import check_covers, partition_value
from recordfeed.formats.petastorm.store import Store, find_store
from recordfeed.formats.petastorm.unischema import StoreSchema
from recordfeed.source.arrow_block import ArrowBlock
from recordfeed.source.block import Reader
from recordfeed.source.budget import ALONE, Budget
from recordfeed.source.partitions import pack
from recordfeed.source.protocol import NO_HINTS, Hints, Layout, Projection, Source
from recordfeed.source.scans.scan import Scan
from recordfeed.storage.files import File

if TYPE_CHECKING:
    import pyarrow.compute as pc

_SAMPLED_GROUPS = 16  # frozen, as `sizes.py` is


class RowGroup(NamedTuple):
    """A span: its file, its number there, and its partition values in their columns' types."""

    file: File
    index: int  # type: ignore[assignment]
    partition: dict[str, Any]


def open_parquet(
    files: Sequence[File],
    options: ReadOptions,
    damage: DamageLog,
    declared: StoreSchema | None = None,
) -> ParquetSource:
    """Reads only a store's description. `declared` stands in for the one that it pickles."""
    if options.index:
        saved_footers(options)
    if empty := [file.path for file in files if not file.size]:
        others = f" So are {len(empty) - 1} more files." if len(empty) > 1 else ""
        message = f"{empty[0]} is empty, without even a Parquet footer, and gives no rows.{others}"
        warn(message)
    data = [file for file in files if file.size]
    store = find_store(data, options, declared)
    roots = {file.root for file in data}
    root = roots.pop() if len(roots) == 1 else None
    if store and root:
        data.sort(key=lambda file: file.path)  # as Petastorm numbers its row groups
        # The schema has the partition columns even if only one partition's folder was named.
        root = min(root, hive.base_folder(data[0]), key=len)
    parts = list(map(ParquetPart, data, hive.partition_values(data, root)))
    source = ParquetSource(Catalog(parts, options), damage, store, declared)
    source.files = files
    return source


class ParquetSource(Source):
    """For a store opened by its folder, a span's number is Petastorm's row-group number.

    Attributes:
        store: The Petastorm store that the files belong to, if any.
        declared: Its schema, or the one that was given instead.
        implied: The decoders that a folder's metadata implies, beyond those of the footers.
    """

    format = stored_as = "parquet"
    columnar = typed = True

    def __init__(
        self,
        catalog: Catalog,
        damage: DamageLog,
        store: Store | None = None,
        declared: StoreSchema | None = None,
    ) -> None:
        self.files = [part.file for part in catalog.parts]
        self.options = catalog.options
        self.damage = damage
        self.store = store
        self.declared = store.schema if store else declared
        self.implied: Mapping[str, Decoder] = {}
        self._catalog = catalog
        self._exact: pa.Schema | None = None
        self._sampled: tuple[pa.Schema, pa.Schema] | None = None  # as stored, and as handed out
        self._layout: Layout | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_layout": None}

    @property
    def partition_columns(self) -> tuple[str, ...]:
        return tuple({key: None for part in self._catalog.parts for key in part.values})

    def row_groups(self) -> list[RowGroup]:
        """One for each span of the layout."""
        self.layout()
        keys, schema = self.partition_columns, self.schema(exact=True)
        fields, parts = [field for field in schema if field.name in keys], self._catalog.parts
        values = [
            {field.name: partition_value(p.values, field, p.file.path).as_py() for field in fields}
            for p in parts
        ]
        spans = zip(*(numbers.tolist() for numbers in self._catalog.spans()), strict=True)
        return [RowGroup(parts[part].file, group, values[part]) for part, group in spans]

    def schema(self, exact: bool = False) -> pa.Schema:
        catalog, asked = self._catalog, self.options.schema
        if self._exact is not None:
            return self._exact
        if isinstance(asked, pa.Schema):
            self._exact = given_schema(catalog, asked)
        elif exact or asked == "exact" or is_small(catalog):
            self._exact = full_schema(catalog, stored_schema(catalog, sample=False), self.declared)
        else:
            if self._sampled is None:
                stored = stored_schema(catalog, sample=True)
                self._sampled = stored, full_schema(catalog, stored, self.declared)
            return self._sampled[1]
        return self._exact

    def layout(self) -> Layout:
        if self._layout is None:
            summaries = self._catalog.summaries()
            for summary in summaries:
                if summary.error:
                    self.damage.report(summary.error)
            counts = _chained([summary.counts for summary in summaries])
            nbytes = _chained([summary.nbytes for summary in summaries])
            self._layout = Layout(counts, nbytes, np.zeros(len(counts), bool))
        return self._layout

    def prepare(self, run: Map | None = None) -> None:
        self._catalog.summaries()  # footers are too little work to hand to `run`

    def scans(self) -> list[Scan]:
        return [self._catalog]

    def with_options(self, **changes: Any) -> ParquetSource:
        options, damage = self._changed(changes)
        catalog = Catalog(self._catalog.parts, options)
        twin = ParquetSource(catalog, damage, self.store, self.declared)
        twin.files, twin._exact, twin._sampled = self.files, self._exact, self._sampled
        return twin

    @property
    def hints(self) -> Hints:
        return replace(
            NO_HINTS,
            length=lambda: self.layout().total,
            nulls=self._nulls,
            candidates=self._candidates,
            decoders=self._decoders,
        )

    def stream(self, projection: Projection) -> Iterator[ArrowBlock]:
        with closing(scan(self._catalog, self._columns(projection))) as pieces:
            for piece in pieces:
                yield ArrowBlock(projection.schema, [piece])

    def reader(
        self, projection: Projection, random: bool = False, budget: Budget = ALONE
    ) -> Reader:
        kind = RandomReader if random else ForwardReader
        return kind(self._catalog, self.layout(), self._columns(projection), budget)

    def reads_fields(self, name: str) -> bool:
        return True

    def cursor_bytes(self, schema: pa.Schema | None) -> int:
        """The mean of the row groups that lie at even steps through the data's bytes."""
        ends = np.cumsum(self.layout().nbytes)
        if not ends.any():
            return 0
        steps = (2 * np.arange(_SAMPLED_GROUPS) + 1) * (ends[-1] // (2 * _SAMPLED_GROUPS))
        spans = np.searchsorted(ends, steps, "right")
        parts, groups = (numbers[spans] for numbers in self._catalog.spans())

        def total(part: int) -> int:
            footer = self._catalog.footer(self._catalog.parts[part].file)
            leaves = footer.columns.select(footer.schema if schema is None else schema).leaves
            least = np.minimum(footer.page_bytes(leaves), footer.chunks.decoded[:, leaves].sum(1))
            return int(least[groups[parts == part]].sum())

        return sum(self._catalog.each(total, sorted(set(parts.tolist())))) // _SAMPLED_GROUPS

    def _columns(self, projection: Projection) -> ReadPlan:
        schema, check_crc = projection.schema, self.options.check_crc
        sampled = self._sampled[0] if self._sampled and self._exact is None else None

        def open_groups(part: ParquetPart, footer: Footer) -> RowGroups:
            if sampled is not None and not footer.schema.equals(sampled):
                read = [f for f in footer.schema if projection.whole or f.name in schema.names]
                check_covers(sampled, read, part.file.path)
            return RowGroups(footer, schema, part.values, check_crc)

        return ReadPlan(schema, open_groups)

    def fingerprint(self) -> str:
        described = (
            (summary.digest, part.groups.start, len(summary.counts), sorted(part.values.items()))
            for part, summary in self._described()
        )
        return digest(self.format, *described)

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        """Cut between row groups, by their size in the file. It is always exact."""
        self.layout()
        found: list[Source] = []
        for parts in _packed(self._described(), partition_bytes):
            catalog = Catalog(parts, replace(self.options, index=None))
            source = ParquetSource(catalog, self.damage, self.store, self.declared)
            source._exact = self.schema(exact=True)
            found.append(source)
        return found

    def implied_decoders(self) -> Mapping[str, Decoder]:
        schema = self.schema()
        own = {name: decoder for name, decoder in self.implied.items() if name in schema.names}
        return huggingface.implied_decoders(schema) | own

    def _decoders(self) -> Mapping[str, Decoder]:
        fields = self.declared.fields if self.declared else ()
        found = {field.name: decoder for field in fields if (decoder := field.decoder())}
        names = set(self.schema().names) if found else ()
        return {name: decoder for name, decoder in found.items() if name in names}

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        names, found = set(schema.names), set()
        for part, summary in self._described():
            if summary.schema is not None and summary.counts.any():
                given = (key for key, value in part.values.items() if value is not None)
                found |= names.difference(summary.schema.names, given)
                found |= {name for name, groups in summary.nulls.items() if groups.any()}
        return dict.fromkeys(found & names, True)

    def _candidates(
        self,
        predicate: pc.Expression,
        names: Mapping[str, str] | None = None,
        spans: range | None = None,
    ) -> Bools | None:
        from recordfeed.formats.parquet.pruning import candidates

        self.layout()
        return candidates(self._catalog, self.schema(exact=True), predicate, names, spans)

    def _described(self) -> Iterator[tuple[ParquetPart, PartSummary]]:
        return zip(self._catalog.parts, self._catalog.summaries(), strict=True)


def _chained(arrays: list[Ints]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def _packed(
    described: Iterator[tuple[ParquetPart, PartSummary]], limit: int
) -> Iterator[list[ParquetPart]]:
    """Runs of row groups of at most `limit` stored bytes, or of one row group that has more."""
    sized: list[tuple[tuple[int, int, int], int]] = []  # (part, first group, stop), and the size
    parts = []
    for number, (part, summary) in enumerate(described):
        parts.append(part)
        first, sizes = part.groups.start, summary.stored.tolist()
        sized += [((number, group, group + 1), size) for group, size in enumerate(sizes, first)]
        if summary.error:  # it has no row groups, but whoever reads the partition is told
            sized.append(((number, first, first), 0))
    for packed in pack(sized, limit):
        runs = (list(run) for _, run in groupby(packed, lambda group: group[0]))
        yield [parts[run[0][0]]._replace(groups=slice(run[0][1], run[-1][2])) for run in runs]
