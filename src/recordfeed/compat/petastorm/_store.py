"""A store or plain Parquet as Petastorm sees it: a Unischema and numbered row groups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.fs import LocalFileSystem

from recordfeed.compat.petastorm._description import describe, unischema_of
from recordfeed.compat.petastorm.errors import ArgumentTypeError
from recordfeed.compat.petastorm.etl import RowGroupIndexerBase
from recordfeed.compat.petastorm.etl.rowgroup_indexers import (
    FieldNotNullIndexer,
    SingleFieldIndexer,
)
from recordfeed.compat.petastorm.local_disk_cache import LocalDiskCache
from recordfeed.compat.petastorm.unischema import Unischema
from recordfeed.core.arrays import Ints
from recordfeed.core.damage import DamageLog, Place
from recordfeed.core.errors import FormatError, SchemaError
from recordfeed.core.options import ReadOptions
from recordfeed.dataset.dataset import Dataset
from recordfeed.formats.finding.rule import find_files
from recordfeed.formats.parquet.source import open_parquet
from recordfeed.formats.petastorm.store import DescriptionError
from recordfeed.source.protocol import Projection


class Rows(NamedTuple):
    """Stored cells, with the file that they come from and their row numbers in it."""

    batch: pa.RecordBatch
    path: str
    numbers: Ints

    def locate(self, row: int) -> Place:
        return Place(self.path, None, int(self.numbers[row]))

    def slice(self, start: int, stop: int) -> Rows:
        return Rows(self.batch[start:stop], self.path, self.numbers[start:stop])


def storage_options_for(filesystem: Any, given: Mapping[str, Any] | None) -> Any:
    """The settings that make our own connection like `filesystem`."""
    if filesystem is None or type(filesystem).__name__ == "LocalFileSystem":
        return given
    filesystem = getattr(getattr(filesystem, "handler", None), "fs", filesystem)
    if not hasattr(filesystem, "storage_options"):
        raise TypeError(
            f"filesystem must be an fsspec file system, not a {type(filesystem).__name__}. "
            "Or pass the URL alone, with its settings in storage_options."
        )
    return {**filesystem.storage_options, **(given or {})}


class OpenStore:
    """Thread-safe, and pickles for Spark's executors."""

    def __init__(
        self,
        urls: Any,
        storage_options: Mapping[str, Any] | None = None,
        unischema: Unischema | None = None,
        cache: LocalDiskCache | None = None,
    ) -> None:
        self._cache = cache
        # Each row group is read by one thread: the readers run several row groups at once.
        options = ReadOptions(format="parquet", threads=1, storage_options=storage_options)
        try:
            _, found = find_files(urls, replace(options, split="all"))  # Petastorm knows no splits
        except TypeError as error:
            raise ArgumentTypeError(str(error)) from None
        files = sorted(found.files, key=lambda file: file.path)
        declared = None if unischema is None else describe(unischema)
        try:
            self.source = open_parquet(files, options, DamageLog(), declared)
        except DescriptionError as error:
            raise FormatError(f"{error} Here, pass unischema=your_schema.") from None
        self.groups = self.source.row_groups()
        self.counts = self.source.layout().counts
        self.partition_columns = self.source.partition_columns
        self.arrow_schema = self.source.schema()
        self.schema = unischema or self._own_schema()

    @classmethod
    def of(cls, dataset: Any) -> OpenStore:
        """The store behind a reader's `dataset`, or behind a local pyarrow `ParquetDataset`."""
        if isinstance(dataset, Dataset):
            return cls(list(dataset._source.files), dataset._source.options.storage_options)
        if not isinstance(getattr(dataset, "filesystem", None), LocalFileSystem):
            raise TypeError(
                "Expected a reader's dataset or a local ParquetDataset. For a URL, pass "
                "make_batch_reader(url).dataset."
            )
        return cls(dataset.files)

    def _own_schema(self) -> Unischema:
        if self.source.declared:
            return unischema_of(self.source.declared)
        first = self.partition_columns
        fields = sorted(self.arrow_schema, key=lambda field: field.name not in first)
        return Unischema.from_arrow_schema(pa.schema(fields))

    def projection(self, names: Iterable[str]) -> Projection:
        names, stored = list(names), set(self.arrow_schema.names)
        if absent := [name for name in names if name not in stored]:
            raise SchemaError(
                f"{self.source.files[0].path} has no column for the fields {absent}. "
                "Leave them out with schema_fields."
            )
        return Projection(pa.schema([self.arrow_schema.field(name) for name in names]))

    def read(self, group: int, projection: Projection, rows: Ints | None = None) -> Rows:
        """All of a row group that is not empty, or some of its rows in any order."""
        bounds, place = self.source.layout().bounds, self.groups[group]
        everything = np.arange(self.counts[group])
        rows = everything if rows is None else rows
        if (cache := self._cache) is None:
            batch = self._fetch(projection, rows + bounds[group])
        else:
            key = f"{place.file.key} {place.index} {projection.schema.serialize().hex()}"
            batch = cache._get(key, lambda: self._fetch(projection, everything + bounds[group]))
            batch = batch.take(rows)
        return Rows(batch, place.file.path, rows + (bounds[group] - bounds[group - place.index]))

    def _fetch(self, projection: Projection, records: Ints) -> pa.RecordBatch:
        reader = self.source.reader(projection)
        ascending = (records[1:] > records[:-1]).all()
        batch, faults = (reader.load(records) if ascending else reader.fetch(records)).decode()
        for fault in faults:
            self.source.damage.report(fault.error)
        return batch

    def partition_values(self) -> Rows:
        """One row for each row group, with the values that its folders give."""
        schema = self.projection(self.partition_columns).schema
        batch = pa.RecordBatch.from_pylist([dict(g.partition) for g in self.groups], schema)
        return Rows(batch, self.source.files[0].path, np.arange(len(self.groups)))

    def indexes(self) -> dict[str, RowGroupIndexerBase]:
        kinds = {"single_field": SingleFieldIndexer, "not_null": FieldNotNullIndexer}
        stored = self.source.store.indexes() if self.source.store else {}
        return {n: kinds[i.kind](n, i.column)._absorb(i.groups) for n, i in stored.items()}
