"""The data source that Spark is given, and its writer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql.datasource import DataSource, DataSourceArrowWriter, WriterCommitMessage
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from recordfeed.core.arrow import is_list
from recordfeed.core.errors import SchemaError
from recordfeed.dataset.target import Target
from recordfeed.formats.example.writing import ExampleEncoding
from recordfeed.formats.registry import DEFAULT
from recordfeed.integrations.spark import _reading
from recordfeed.integrations.spark._options import BYTE_ARRAY, SparkOptions
from recordfeed.integrations.staging import FolderJob, Staged


class TFRecordDataSource(DataSource):  # type: ignore[misc]
    """The `tfrecord` format. `register` adds it to a session."""

    _cores = 1
    # `reader` is handed a schema either way, and only a given one may leave features out.
    _inferred: _reading.Columns | None = None

    @classmethod
    def name(cls) -> str:
        """The name to give to `format(...)`."""
        return "tfrecord"

    def schema(self) -> Any:
        """Spark calls this to infer the columns, if the query gives none."""
        self._inferred, schema = _reading.infer(SparkOptions.of(self.options))
        return from_arrow_schema(schema)

    def reader(self, schema: Any) -> Any:
        """Spark calls this to plan a read."""
        options, wanted = SparkOptions.of(self.options), _arrow_schema(schema)
        if (columns := self._inferred) is None:
            columns = _reading.given(options, wanted)
            options = replace(
                options, reading=replace(options.reading, schema=columns.stored.schema)
            )
        return _reading.Reader(options, columns, wanted, self._cores)

    def writer(self, schema: Any, overwrite: bool) -> Any:
        """Spark calls this to plan a write."""
        options = SparkOptions.of(self.options)
        raw = options.record_type == BYTE_ARRAY if options.record_type else None
        _check_columns(_arrow_schema(schema), options.record_type, raw)
        storage = options.reading.storage_options
        container = options.reading.format or DEFAULT.name
        target = Target(options.paths[0], container, options.codec, None, raw, None, storage)
        return _Writer(FolderJob(target, overwrite))


def _arrow_schema(schema: Any) -> pa.Schema:
    # Spark 4.1 takes no zone, and gives UTC. Later ones need one for a timestamp.
    zone = {} if pyspark.__version__.startswith("4.1.") else {"timezone": "UTC"}
    return to_arrow_schema(schema, **zone)


def _check_columns(schema: pa.Schema, record_type: str | None, raw: bool | None) -> None:
    """Refuse what cannot be written before any task runs."""
    list(ExampleEncoding(raw, 1).batches([pa.RecordBatch.from_pylist([], schema)]))
    for field in schema if record_type == "Example" else ():
        if is_list(field.type) and is_list(field.type.value_type):
            raise SchemaError(
                f"Column {field.name!r} holds arrays of arrays, which an Example cannot. "
                "Set recordType to SequenceExample."
            )


@dataclass
class _Message(WriterCommitMessage):  # type: ignore[misc]
    staged: Staged


class _Writer(DataSourceArrowWriter):  # type: ignore[misc]
    def __init__(self, job: FolderJob) -> None:
        self._job = job

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Message:
        return _Message(self._job.write(pyspark.TaskContext.get().partitionId(), iterator))

    def commit(self, messages: list[_Message]) -> None:
        self._job.commit(message.staged for message in messages)

    def abort(self, messages: list[_Message | None]) -> None:
        self._job.abort()  # the messages leave out some tasks that did write
