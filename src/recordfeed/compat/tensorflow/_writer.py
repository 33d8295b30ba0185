"""`tf.io.TFRecordWriter`."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, BinaryIO, Self

from recordfeed.compat.tensorflow._options import Options, codec, level
from recordfeed.compat.tensorflow._queue import Name
from recordfeed.compat.tensorflow.errors import FailedPreconditionError, NotFoundError, translated
from recordfeed.core.arrays import as_bytes
from recordfeed.formats.example.encode_rows import RowEncoder
from recordfeed.formats.example.rules import FeatureLog
from recordfeed.formats.writer import StreamWriter
from recordfeed.storage.output import Output
from recordfeed.storage.urls import is_url, locate, redact


class TFRecordWriter:
    """Writes payloads to one file, compressed as `options` say, whatever its name.

    >>> with TFRecordWriter("out.tfrecord", "GZIP") as writer:
    ...     writer.write(example.SerializeToString())

    The file appears at the first `flush` or at `close`. If the `with` block raises before
    either, none appears. A writer that is never closed closes when it is dropped or Python ends.
    """

    def __init__(self, path: Name, options: Options = None) -> None:
        self._lock = threading.Lock()
        self._file = _File(os.fsdecode(path), options)
        self._close = weakref.finalize(self, self._file.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        with self._lock:
            if kind is not None and not self._file.is_visible and self._close.detach():
                self._file.abort()
        self.close()

    def write(self, record: bytes | bytearray | memoryview | str) -> None:
        """Add one record. A string is stored as UTF-8, and a string tensor as its value."""
        if type(record) is not bytes:
            record = record.encode() if isinstance(record, str) else as_bytes(record)
        with self._lock:
            self._open().add(record)

    def flush(self) -> None:
        """Let readers of a local file see all records so far. A URL appears only at `close`."""
        with self._lock:
            self._open().flush()

    def close(self) -> None:
        """Finish the file. Closing again does nothing."""
        with self._lock:
            self._close()

    def _open(self) -> _File:
        if not self._close.alive:
            raise FailedPreconditionError("Writer is closed.")
        return self._file


class _File:
    """An atomic output which, once flushed, is published and then grows in place."""

    def __init__(self, path: str, options: Options) -> None:
        compression, location = codec(options) or "none", locate(path)
        self._local = None if is_url(location) else os.path.abspath(location)
        if self._local and not os.path.isdir(os.path.dirname(self._local)):
            raise NotFoundError(f"{path}; No such file or directory")
        self._rows = RowEncoder(FeatureLog())
        self._records = StreamWriter(self, compression, level(options))
        self._visible: BinaryIO | None = None
        self._pid = os.getpid()
        try:
            self._output = Output(path)
        except OSError as error:
            raise translated(error, redact(path)) from None

    @property
    def is_visible(self) -> bool:
        return self._visible is not None

    def add(self, payload: bytes) -> None:
        self._rows.add(payload)
        if self._rows.full:
            self._records.write_batch(self._rows.take())

    def write(self, data: Any) -> None:
        if self._visible is None:
            self._output.write(data)
        else:
            self._visible.write(data)
            self._visible.flush()

    def flush(self) -> None:
        self._records.write_batch(self._rows.take())
        self._records.flush()
        if self._local and self._visible is None:
            self._output.commit()
            self._visible = open(self._local, "ab")  # noqa: SIM115

    def close(self) -> None:
        if self._pid != os.getpid():
            return  # a forked child must not write the parent's records a second time
        try:
            self._records.write_batch(self._rows.take())
            self._records.close()
            self._output.commit()
        finally:
            self.abort()

    def abort(self) -> None:
        self._output.abort()
        if self._visible is not None:
            self._visible.close()
