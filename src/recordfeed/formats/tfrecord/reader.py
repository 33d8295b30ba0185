"""One file, a record at a time; and one payload, with no schema."""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping
from typing import Any, Self

from recordfeed import _native
from recordfeed.core.arrays import as_bytes
from recordfeed.core.damage import Damage, DamageLog
from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions, check_count, with_retry_seconds
from recordfeed.formats.frames import FRAMING, Piece
from recordfeed.formats.records.container import Part
from recordfeed.formats.tfrecord.scan import scan
from recordfeed.storage.codecs import check_compression
from recordfeed.storage.stores import stat


class RecordReader:
    """Reads one TFRecord file, record by record.

    A read that fails does not advance. At the end of the file, a later read sees what has been
    appended since. The options are those of `rf.open`.

        with rf.RecordReader("train.tfrecord") as reader:
            while (payload := reader.read()) is not None:
                print(reader.offset, len(payload))
    """

    __module__ = "recordfeed"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        compression: str | None = None,
        on_damage: str = "raise",
        max_damage: int | None = None,
        check_crc: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        retry_seconds: float | None = None,
    ) -> None:
        self._options = ReadOptions(
            compression=compression,
            on_damage=on_damage,
            max_damage=max_damage,
            check_crc=check_crc,
            storage_options=with_retry_seconds(storage_options, retry_seconds),
        )
        check_compression(self._options.compression)
        self._damage = DamageLog(self._options.skip, max_damage)
        self._file = stat(path, self._options)
        self._closed = False
        self._runs: Generator[list[bytes], None, None] | None = None
        self._waiting: list[bytes] = []  # the next record is last
        self._offset = 0
        self._resume: tuple[int, int | None] = (0, 0)  # the offset and number after `_waiting`
        self._ended_at_size: int | None = None

    @property
    def offset(self) -> int:
        """Where the next record starts, in uncompressed bytes."""
        return self._offset

    @property
    def damage(self) -> list[Damage]:
        """What has been skipped, with `on_damage="skip"`."""
        return self._damage.notes

    def read(self) -> bytes | None:
        """The next record's payload, or None at the end of the file."""
        if not self._waiting and not self._refill():
            return None
        payload = self._waiting.pop()
        self._offset += len(payload) + FRAMING
        return payload

    def seek(self, offset: int) -> None:
        """Go to a place that `offset` has given. In a compressed file this inflates up to it."""
        check_count("offset", offset, least=0)
        while self._waiting and self._offset < offset:
            self.read()
        if self._offset != offset:
            self._stop()
            self._waiting, self._ended_at_size = [], None
            self._offset, self._resume = int(offset), (int(offset), None if offset else 0)

    def close(self) -> None:
        """Let go of the file. A later read raises `ValueError`."""
        self._stop()
        self._waiting, self._closed = [], True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        payload = self.read()
        if payload is None:
            raise StopIteration
        return payload

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<recordfeed.RecordReader {self._file.path!r} at byte {self._offset}>"

    def _refill(self) -> bool:
        if self._closed:
            raise ValueError(f"The reader of {self._file.path} is closed.")
        if self._runs is None:
            self._file = self._file.refreshed()
            if self._file.size == self._ended_at_size:
                return False
            self._runs = self._read_runs()
        try:
            self._waiting = next(self._runs, [])
        except BaseException as error:
            self._stop()
            if isinstance(error, OSError) and self._file.refreshed().size > self._file.size:
                return self._refill()  # it was appended to while it was being read
            raise
        if not self._waiting:
            self._stop()
            self._ended_at_size = self._file.size
        return bool(self._waiting)

    def _stop(self) -> None:
        if self._runs is not None:
            self._runs.close()
            self._runs = None

    def _read_runs(self) -> Generator[list[bytes], None, None]:
        """Runs of good records that follow each other, each reversed for `pop`."""
        offset, number = self._resume
        for piece in scan(Part(self._file, offset, first=number), self._options):
            start = 0
            for stop in [*piece.bad_rows(self._options.check_crc), len(piece.starts)]:
                if start < stop:
                    yield self._run(piece, start, stop)
                if stop < len(piece.starts):
                    self._damage.report(piece.damage(stop))
                start = stop + 1

    def _run(self, piece: Piece, start: int, stop: int) -> list[bytes]:
        payloads = _native.payloads(piece.data, piece.starts[start:stop])
        payloads.reverse()
        self._offset = int(piece.offsets[start])
        number = None if piece.numbers is None else int(piece.numbers[stop - 1]) + 1
        self._resume = piece.end(stop - 1), number
        return payloads


def parse_example(payload: bytes | bytearray | memoryview) -> dict[str, Any]:
    """The features of one Example or SequenceExample, with no schema.

    Each is an int64 array, a float32 array or a list of bytes, and None if it holds none of the
    three. A feature list is a list of those, one a step. If a feature and a feature list are both
    called `x`, the feature list comes as `x[]`.

        rf.parse_example(payload)  # {"label": array([1]), "text": [b"hi"]}
    """
    if type(payload) is not bytes:
        payload = as_bytes(payload)
    try:
        features, lists = _native.parse_example(payload, True)
    except ValueError:
        raise FormatError(f"These {len(payload):,} bytes are not a valid Example.") from None
    result: dict[str, Any] = features
    for name, steps in lists.items():
        result[f"{name}[]" if name in result else name] = steps
    return result
