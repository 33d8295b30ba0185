"""`tf_record_iterator` and `tf_record_random_reader`: one file, with TensorFlow's errors."""

from __future__ import annotations

import os
from typing import Self

from recordfeed.compat.tensorflow._options import Options, codec
from recordfeed.compat.tensorflow._queue import Name
from recordfeed.compat.tensorflow.errors import FailedPreconditionError, translated
from recordfeed.core.errors import Error
from recordfeed.formats.tfrecord.reader import RecordReader
from recordfeed.storage.urls import redact


class OpenFile:
    """A `RecordReader` that raises TensorFlow's errors."""

    def __init__(self, path: Name, options: Options) -> None:
        self.name = os.fsdecode(path)
        self.closed = False
        compression = codec(options)
        try:
            self._reader = RecordReader(self.name, compression=compression)
        except (Error, OSError) as error:
            raise translated(error, redact(self.name)) from None

    @property
    def offset(self) -> int:
        return self._reader.offset

    def read(self) -> bytes | None:
        reader = self._open()
        try:
            return reader.read()
        except (Error, OSError) as error:
            raise translated(error, redact(self.name)) from None

    def seek(self, offset: int) -> None:
        reader = self._open()
        try:
            reader.seek(offset)
        except (Error, OSError) as error:
            raise translated(error, redact(self.name)) from None

    def close(self) -> None:
        self.closed = True
        self._reader.close()

    def _open(self) -> RecordReader:
        if self.closed:
            raise FailedPreconditionError("Reader is closed.")
        return self._reader


class RecordIterator:
    """What `tf_record_iterator` gives."""

    def __init__(self, path: Name, options: Options) -> None:
        self._options = options
        self._file = OpenFile(path, options)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        record = None if self._file.closed else self._file.read()
        if record is None:
            raise StopIteration
        return record

    def close(self) -> None:
        self._file.close()

    def reopen(self) -> None:
        """Open the file again, usually after `close`, and go on from the same offset."""
        offset = self._file.offset
        file = OpenFile(self._file.name, self._options)
        file.seek(offset)
        self._file.close()
        self._file = file


class RandomRecordReader:
    """What `tf_record_random_reader` gives."""

    def __init__(self, path: Name) -> None:
        self._file = OpenFile(path, None)

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record that starts at `offset`, and the offset of the next."""
        self._file.seek(offset)
        record = self._file.read()
        if record is None:
            raise IndexError(f"Out of range at reading offset {offset}")
        return record, self._file.offset

    def close(self) -> None:
        self._file.close()


def tf_record_iterator(path: Name, options: Options = None) -> RecordIterator:
    """The records of one file, as bytes. After the end it goes on if the file has grown.

    >>> sum(1 for record in tf_record_iterator("train.tfrecord"))
    """
    return RecordIterator(path, options)


def tf_record_random_reader(path: Name) -> RandomRecordReader:
    """A reader of the records of one file by their offsets."""
    return RandomRecordReader(path)
