"""`tf.compat.v1.TFRecordReader`, with no graph and no session."""

from __future__ import annotations

import os
import threading
from typing import Any, NamedTuple

from recordfeed.compat.tensorflow._iterator import OpenFile
from recordfeed.compat.tensorflow._options import Options, codec
from recordfeed.compat.tensorflow._queue import FilenameQueue
from recordfeed.compat.tensorflow._state import dump_state, load_state
from recordfeed.compat.tensorflow.errors import InvalidArgumentError, translated
from recordfeed.core.arrays import objects
from recordfeed.core.errors import Error
from recordfeed.core.options import check_count
from recordfeed.storage.stores import stat
from recordfeed.storage.urls import redact

_STATE = {"file": str | None, "size": int, "offset": int, "records": int, "files": int}


class ReaderRead(NamedTuple):
    key: bytes
    value: bytes


class ReaderReadUpTo(NamedTuple):
    keys: Any
    values: Any


class TFRecordReader:
    """Reads the files of a `FilenameQueue`, one after another. Threads may share a reader.

    >>> key, value = TFRecordReader().read(FilenameQueue(["train.tfrecord"]))

    The `name` arguments are taken and ignored, since there is no graph.
    """

    supports_serialize = True

    def __init__(self, name: str | None = None, options: Options = None) -> None:
        codec(options)
        self._options = options
        self._file: OpenFile | None = None
        self._next: bytes | None = None  # dequeued, but behind any file restored meanwhile
        self._records = 0
        self._files = 0
        # A reader holds `_turn` throughout, but never `_state` while it waits on the queue,
        # so that waiting does not block `reset` or `serialize_state`.
        self._turn = threading.Lock()
        self._state = threading.Lock()

    def read(self, queue: FilenameQueue, name: str | None = None) -> ReaderRead:
        """The next record, and its key `b"file:offset"`.

        Raises:
            OutOfRangeError: The queue is closed and all its files are read.
            NotFoundError: The next file is missing. The next call moves on.
            DataLossError: The next record is damaged. It is raised again until `reset`.
        """
        return self._read(queue, 1)[0]

    def read_up_to(
        self, queue: FilenameQueue, num_records: int, name: str | None = None
    ) -> ReaderReadUpTo:
        """Object arrays of up to `num_records` keys and values, all from one file."""
        check_count("num_records", num_records, 0)
        pairs = self._read(queue, num_records) if num_records else []
        return ReaderReadUpTo(objects([p.key for p in pairs]), objects([p.value for p in pairs]))

    def num_records_produced(self, name: str | None = None) -> int:
        return self._records

    def num_work_units_completed(self, name: str | None = None) -> int:
        """The number of files whose end a read has reached."""
        return self._files

    def reset(self, name: str | None = None) -> None:
        """Zero both counters and abandon the current file. The queue is left as it is."""
        self._become(None, 0, 0)

    def serialize_state(self, name: str | None = None) -> bytes:
        """The current file, the place in it and the counters. The queue has its own state."""
        with self._state:
            file = self._file
            return dump_state(
                "TFRecordReader",
                file=file.name if file else None,
                size=_size(file.name) if file else 0,
                offset=file.offset if file else 0,
                records=self._records,
                files=self._files,
            )

    def restore_state(self, state: bytes | str, name: str | None = None) -> None:
        """Go on from where `state` was taken. If that fails, the reader stays as it was."""
        saved = load_state("TFRecordReader", state, _STATE)
        file = None
        if saved["file"] is not None:
            if _size(saved["file"]) < saved["size"]:
                raise InvalidArgumentError(
                    f"{redact(saved['file'])} is shorter than when the state was saved, "
                    "so it is not the same file."
                )
            file = OpenFile(saved["file"], self._options)
            file.seek(saved["offset"])
        self._become(file, saved["records"], saved["files"])

    def _become(self, file: OpenFile | None, records: int, files: int) -> None:
        with self._state:
            if self._file:
                self._file.close()
            self._file, self._records, self._files = file, records, files

    def _read(self, queue: FilenameQueue, most: int) -> list[ReaderRead]:
        with self._turn:
            while True:
                with self._state:
                    if self._file and (pairs := self._read_from(self._file, most)):
                        return pairs
                    if self._next is not None:
                        name, self._next = self._next, None
                        self._file = OpenFile(name, self._options)
                        continue
                self._next = queue.dequeue()

    def _read_from(self, file: OpenFile, most: int) -> list[ReaderRead]:
        pairs: list[ReaderRead] = []
        name = os.fsencode(file.name)
        while len(pairs) < most:
            offset = file.offset
            try:
                value = file.read()
            except (Error, OSError):
                if not pairs:
                    raise
                break  # the good records go out first, and the next call meets the error again
            if value is None:
                file.close()
                self._file = None
                self._files += 1
                break
            pairs.append(ReaderRead(b"%b:%d" % (name, offset), value))
        self._records += len(pairs)
        return pairs


def _size(name: str) -> int:
    try:
        return stat(name).size
    except OSError as error:
        raise translated(error, redact(name)) from None
