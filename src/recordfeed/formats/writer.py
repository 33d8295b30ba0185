"""Encoded records to one file: plain, members that end on records, or one zlib stream."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator
from contextlib import closing
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from recordfeed.core.arrow import bytes_and_offsets
from recordfeed.core.pool import ordered_map
from recordfeed.formats.format import WriteFormat, WriteOptions
from recordfeed.storage.codecs import CODECS, check_compression, codec_for_name, suffixes_of
from recordfeed.storage.output import Output
from recordfeed.storage.urls import redact

_BYTES_PER_THREAD = 4 << 20
SLICE_BYTES = 1 << 20
_SLICE_ROWS = 1 << 15


def slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Slices that stay in a core's cache while they are encoded."""
    size = sum(getattr(column, "indices", column).nbytes for column in batch.columns)
    rows = max(1, min(_SLICE_ROWS, len(batch) * SLICE_BYTES // max(size, 1)))
    for start in range(0, len(batch), rows):
        yield batch.slice(start, rows)


class StreamFormat(WriteFormat, ABC):
    """A format whose file is its encoded records end to end, under any codec."""

    def codec(self, options: WriteOptions) -> str:
        check_compression(options.compression)
        _, suffix = suffixes_of(options.path)
        if options.compression is None and suffix and codec_for_name(options.path) == "none":
            known = ", ".join(codec.suffix for codec in CODECS.values() if codec.suffix)
            raise ValueError(
                f"{redact(options.path)}: .{suffix} is not a compression that recordfeed writes. "
                f"End the name in one of {known}, or pass compression=."
            )
        return options.compression or codec_for_name(options.path)

    def suffix(self, codec: str) -> str:
        return super().suffix(codec) + (CODECS[codec].suffix if codec in CODECS else "")

    def writer(
        self, output: Output, schema: pa.Schema | None, options: WriteOptions, threads: int
    ) -> StreamWriter:
        return StreamWriter(output, self.codec(options), options.compression_level, threads)


class Sink(Protocol):
    def write(self, data: Any, /) -> object: ...


class StreamWriter:
    """Writes the values of binary arrays end to end: TFRecord frames, or lines of JSON.

    Members are compressed on `threads` threads, or at once in the caller's if that is 0.
    """

    def __init__(self, sink: Sink, codec: str, level: int | None = None, threads: int = 0) -> None:
        self._sink = sink
        found = CODECS.get(codec)
        self._compress = found.compress if found and not found.stream else None
        self._member_bytes = found.member_bytes if found else 0
        self._level = level
        self._threads = threads
        self._stream = found.stream(level) if found and found.stream else None
        self._open_member = bytearray()
        self._members: list[bytearray | memoryview] = []
        self._has_member = False

    def write_batch(self, records: pa.LargeBinaryArray) -> None:
        data, offsets = bytes_and_offsets(records)
        if self._compress:
            self._members.extend(self._cut(data.data, offsets))
            if sum(map(len, self._members)) >= self._threads * _BYTES_PER_THREAD:
                self._pack()
        elif len(records):
            view = data.data[offsets[0] : offsets[-1]]
            self._sink.write(self._stream.compress(view) if self._stream else view)

    def flush(self) -> None:
        """Pass on all that was written, in a form that a reader can inflate."""
        if self._stream:
            self._sink.write(self._stream.flush(2))  # Z_SYNC_FLUSH
        if self._open_member:
            self._members.append(self._open_member)
            self._open_member = bytearray()
        self._pack()

    def close(self) -> None:
        """End the compressed stream. The sink stays open."""
        if self._stream:
            self._sink.write(self._stream.flush())
            return
        self.flush()
        # TensorFlow stops at an empty member, so there is one only if there is nothing else.
        if self._compress and not self._has_member:
            self._sink.write(self._compress(b"", self._level))

    def _cut(self, data: memoryview, offsets: Any) -> Iterator[bytearray | memoryview]:
        """The members that these records complete. The rest start the next one."""
        start = offsets[0]
        while (wanted := start + self._member_bytes - len(self._open_member)) <= offsets[-1]:
            stop = offsets[np.searchsorted(offsets, wanted)]
            yield self._open_member + data[start:stop] if self._open_member else data[start:stop]
            self._open_member = bytearray()
            start = stop
        self._open_member += data[start : offsets[-1]]

    def _pack(self) -> None:
        if not (compress := self._compress):
            return
        members, self._members = self._members, []
        threads = self._threads if len(members) > 1 else 0
        results = ordered_map(lambda data: compress(data, self._level), members, threads)
        with closing(results):
            for packed in results:
                self._sink.write(packed)
                self._has_member = True
