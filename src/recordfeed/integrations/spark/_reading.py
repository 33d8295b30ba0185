"""Reading into a DataFrame: the columns, the tasks, and a task's batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import SchemaError
from recordfeed.core.remedies import restating
from recordfeed.formats.finding.rule import find_files
from recordfeed.formats.parquet import hive
from recordfeed.formats.records.source import RecordSource
from recordfeed.formats.registry import DEFAULT
from recordfeed.integrations import planning
from recordfeed.integrations.spark._options import BYTE_ARRAY, SparkOptions
from recordfeed.source.partitions import is_cheap
from recordfeed.source.protocol import Projection
from recordfeed.source.stream import unknown_column
from recordfeed.storage.files import File

_BYTE_ARRAY_SCHEMA = pa.schema([("byteArray", pa.binary())])
_REMEDIES = {
    "select()": "A DataFrame's select() does not reach the reader. Name the other columns with "
    '.option("columns", "a,b"), or in the schema.'
}
_PLAIN = {pa.large_binary(): pa.binary(), pa.large_string(): pa.string()}


@dataclass(frozen=True)
class Columns:
    """Those named in `folders` come from paths, and the others from `stored`."""

    stored: Projection
    folders: frozenset[str]
    raw: bool


@restating(_REMEDIES)
def infer(options: SparkOptions) -> tuple[Columns, pa.Schema]:
    """The columns that the data has. If they are from a sample, a task raises on any other."""
    source = _open(options)
    folders = hive.partition_schema([_values(file) for file in source.files])
    stored, raw = _BYTE_ARRAY_SCHEMA, True
    if options.record_type != BYTE_ARRAY:
        found = source.schema(exact=is_cheap(source))
        if not {*found.names, *folders.names}.issuperset(options.columns or ()):
            found = source.schema(exact=True)  # the sample may have missed one
        stored = pa.schema(field.with_type(_plain(field.type)) for field in found)
        raw = source.gives_payloads(found)
    fields = {field.name: field for field in (*stored, *folders)}
    if not fields:
        raise SchemaError(f"{source.describe()} has no features to infer from. Give a schema.")
    for name in options.columns or ():
        if name not in fields:
            raise unknown_column(name, list(fields))
    names = options.columns or tuple(fields)
    kept = set(names)
    projection = Projection(pa.schema(f for f in stored if f.name in kept), not options.columns)
    columns = Columns(projection, frozenset(folders.names), raw)
    return columns, pa.schema(fields[name] for name in names)


def given(options: SparkOptions, schema: pa.Schema) -> Columns:
    """The columns for a schema that the user gave, which is also the projection."""
    if options.columns:
        raise ValueError("A schema already says which columns to read. Leave columns out.")
    source = _open(options)
    folders = frozenset(name for file in source.files for name in _values(file))
    stored = pa.schema(field for field in schema if field.name not in folders)
    raw = options.record_type == BYTE_ARRAY
    if raw and stored.types not in ([], [pa.binary()]):
        raise SchemaError("With recordType ByteArray, the schema has one binary column.")
    raw = raw or (len(stored) > 0 and source.gives_payloads(stored))
    return Columns(Projection(stored), folders, raw)


class Reader(DataSourceReader):  # type: ignore[misc]
    """Every task gets a copy of this, so it holds no list of files."""

    def __init__(
        self, options: SparkOptions, columns: Columns, schema: pa.Schema, cores: int
    ) -> None:
        self._options = options
        self._columns = columns
        self._schema = schema
        self._cores = cores

    def partitions(self) -> Sequence[Any]:
        source = _open(self._options)
        limit = self._options.partition_bytes or planning.task_bytes(source, self._cores)
        return [
            InputPartition((source.container, p)) for p in source.cut(limit, self._options.exact)
        ]

    def read(self, partition: Any) -> Iterator[pa.RecordBatch]:
        options, stored = self._options.reading, self._columns.stored
        options = replace(options, index=None)
        damage = DamageLog(options.skip)
        container, parts = partition.value
        for values, run in groupby(parts, lambda part: _values(part.file)):
            source = RecordSource(
                container, list(run), options, damage, self._columns.raw, stored.schema
            )
            with restating(_REMEDIES):
                for batch in planning.read_task(source, stored):
                    arrays = [self._column(field, batch, values) for field in self._schema]
                    yield pa.RecordBatch.from_arrays(arrays, schema=self._schema)

    def _column(self, field: pa.Field, batch: pa.RecordBatch, values: hive.Values) -> pa.Array:
        if field.name not in self._columns.folders:
            return batch.column(field.name)
        value = pa.array([values.get(field.name)], pa.string()).cast(field.type)[0]
        return pa.repeat(value, len(batch))


def _open(options: SparkOptions) -> RecordSource:
    told, found = find_files(list(options.paths), options.reading)
    format = told if told.holds_records else DEFAULT  # whose reader says what they are instead
    source = format.open(found.files, options.reading, DamageLog(options.reading.skip))
    assert isinstance(source, RecordSource)
    return source


def _values(file: File) -> hive.Values:
    return hive.partition_values([file], file.root)[0]


def _plain(type_: pa.DataType) -> pa.DataType:
    """Spark takes only Arrow's plainest types."""
    if isinstance(type_, pa.ListType | pa.FixedSizeListType):
        return pa.list_(pa.field("element", _plain(type_.value_type)))
    return _PLAIN.get(type_, type_)
