"""`rf.Writer` and `rf.write`."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from recordfeed.core.options import with_retry_seconds
from recordfeed.core.warn import warn
from recordfeed.dataset.inputs import Input, as_input, items_of, with_one_schema
from recordfeed.dataset.shard_writer import ShardWriter
from recordfeed.dataset.target import Target
from recordfeed.formats.example.writing import ExampleEncoding
from recordfeed.formats.format import Item
from recordfeed.storage.overwrite import refuse_to_replace
from recordfeed.storage.urls import redact


@dataclass(frozen=True)
class Written:
    """What `rf.write` wrote.

    Attributes:
        paths: The files, in order.
        count: The number of records in all of them.
    """

    __module__ = "recordfeed"

    paths: list[str]
    count: int


def write(
    data: Any,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    compression: str | None = None,
    compression_level: int | None = None,
    raw: bool | None = None,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    retry_seconds: float | None = None,
) -> Written:
    """Write `data` in one of several formats. No file appears unless all are whole.

        rf.write({"label": [0, 1], "text": ["no", "yes"]}, "train@2.tfrecord.gz")

    Args:
        data: An Arrow table, batch or stream (a pandas, Polars or DuckDB table is one), a Dataset,
            a Feed, a dict of columns, or an iterable of dicts, payloads or Arrow batches.
        path: A path or URL. `name@8.ext` makes eight files of even size. They keep the records'
            order if the length is known beforehand; otherwise record i goes to file i mod 8.
        format: "tfrecord", "array_record", "bagz", "parquet" or "jsonl". By default the name says,
            or else it is TFRecord.
        compression: "none", "gzip", "zlib", "zstd", "bzip2", "xz", TensorFlow's "snappy",
            "hadoop-snappy" or "hadoop-lz4", by default from the name; for Parquet, its codec.
        compression_level: 0 to 9. The default favours speed. Snappy and LZ4 have no levels.
        raw: For a format of records, whether batches hold ready payloads in their only column, and
            not features. By default they do if that column is binary and named `record`.
        threads: How many threads encode and compress. The default is one for each usable core.
        storage_options: Passed to fsspec for a URL.
        retry_seconds: How long to keep trying while a store is down. The default is 120.

    Raises:
        SchemaError: The format cannot hold some value.
        ValueError: `path` is one of the files that `data` reads.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        found = type(path).__name__
        raise TypeError(f"rf.write takes the data first, then the path, not a {found}.")
    name = os.fsdecode(path)
    storage = with_retry_seconds(storage_options, retry_seconds)
    target = Target(name, format, compression, compression_level, raw, threads, storage)
    return write_to(target, as_input(data, target, counted=len(target.names) > 1))


def write_to(target: Target, source: Input) -> Written:
    """`write`, once its arguments are settled."""
    refuse_to_replace(source.files, target.names)
    with ExitStack() as stack:
        stack.callback(getattr(source.items, "close", lambda: None))
        if target.file_format.needs_schema:
            source = with_one_schema(source, stack)
        pieces = target.file_format.encode(source.items, target)
        stack.callback(getattr(pieces, "close", lambda: None))
        shards = ShardWriter(target, source.length, source.schema)
        stack.callback(shards.abort)  # which does nothing after a commit
        for piece in pieces:
            shards.write(piece)
        return Written(shards.commit(), shards.count)


class Writer:
    """Writes TFRecord, ArrayRecord or Bagz, record by record. The file gets its name on closing.

        with rf.Writer("out.tfrecord.gz") as writer:
            writer.write({"label": 1, "ids": np.arange(3), "text": "hi"})

    If the `with` block raises, no file appears, and an older one stays as it was. Threads may
    share a writer. The options are those of `rf.write`; `name@N.ext` deals records in turn.
    """

    __module__ = "recordfeed"

    _state = "aborted"  # until the constructor is through

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        compression: str | None = None,
        compression_level: int | None = None,
        raw: bool | None = None,
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        retry_seconds: float | None = None,
    ) -> None:
        name = os.fsdecode(path)
        storage = with_retry_seconds(storage_options, retry_seconds)
        target = Target(name, None, compression, compression_level, raw, threads, storage)
        self._path = redact(name)
        if not (format := target.file_format).holds_records:
            raise ValueError(f"{self._path}: rf.Writer cannot write {format.title}. Use rf.write.")
        self._encoding = ExampleEncoding(raw, target.workers)
        self._rows = self._encoding.rows
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._paths = [redact(name) for name in target.names]
        self._shards = ShardWriter(target)
        self._state = "open"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is not None:
            self.abort()
        elif self._state != "aborted":
            self.close()

    def __del__(self) -> None:
        if self._state == "open" and self._pid == os.getpid():
            self._shards.abort()
            warn(f"{self._path} was not written, because its rf.Writer was never closed.")

    @property
    def count(self) -> int:
        """The number of records taken so far."""
        return self._shards.count + len(self._rows)

    @property
    def paths(self) -> list[str]:
        """The files that `close` publishes."""
        return list(self._paths)

    def write(self, record: Any) -> None:
        """Add a bytes-like payload, a dict of features, or the rows of an Arrow batch or table.

        The values are copied, so arrays may be reused. If any cannot be stored this raises
        `SchemaError`, adds nothing, and leaves the writer usable.
        """
        with self._lock:
            self._check_open()
            items = [record] if type(record) in (dict, bytes) else list(items_of(record))
            if items and not isinstance(items[0], pa.RecordBatch):
                self._rows.add(items[0])
                if self._rows.full:
                    self._pass_on([])
            else:
                self._pass_on(self._encoded(items))

    def close(self) -> None:
        """Finish the file and give it its name. Closing again does nothing."""
        with self._lock:
            if self._state == "closed":
                return
            self._check_open()
            self._pass_on([])
            try:
                self._shards.commit()
            except BaseException:
                self._end("failed")
                raise
            self._state = "closed"

    def abort(self) -> None:
        """Drop all that was written. After `close` it does nothing."""
        with self._lock:
            if self._state == "open":
                self._end("aborted")

    def _encoded(self, batches: list[Item]) -> list[pa.LargeBinaryArray]:
        log = self._encoding.log
        before = dict(log.forms)
        try:
            return list(self._encoding.batches(batches))
        except BaseException:
            log.forms = before
            raise

    def _pass_on(self, frames: list[pa.LargeBinaryArray]) -> None:
        """Write the pending rows, and then `frames`."""
        try:
            for piece in [self._rows.take(), *frames] if self._rows else frames:
                self._shards.write(piece)
        except BaseException:
            self._end("failed")
            raise

    def _end(self, state: str) -> None:
        self._state = state
        self._shards.abort()

    def _check_open(self) -> None:
        if self._state == "failed":
            raise OSError(f"{self._path} was not written, because an earlier write to it failed.")
        if self._state != "open":
            raise ValueError(f"The writer of {self._path} is {self._state}.")
        if self._pid != os.getpid():
            raise RuntimeError("This writer was opened before a fork. Give each process its own.")
