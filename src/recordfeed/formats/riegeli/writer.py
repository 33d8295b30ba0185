"""Writing ArrayRecord as Grain wants it, with a chunk for each record."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import bounds_of
from recordfeed.core.arrow import bytes_and_offsets
from recordfeed.core.varint import varint
from recordfeed.formats.frames import FRAMING
from recordfeed.formats.riegeli.chunks import BLOCK_BYTES, signature
from recordfeed.formats.riegeli.footer import MAGIC
from recordfeed.storage.output import Output
from recordfeed.storage.zstd import compress_each

_HEADER_BYTES, _BLOCK_HEADER_BYTES = 40, 24


class ArrayRecordWriter:
    """`level` is Zstandard's, or None for no compression."""

    def __init__(self, output: Output, level: int | None) -> None:
        self._output, self._level = output, level
        self._entries, self._entry_sizes = bytearray(), bytearray()
        output.write(signature())

    def write_batch(self, frames: pa.LargeBinaryArray) -> None:
        data, offsets = bytes_and_offsets(frames)
        records = list(_native.iter_payloads([data], offsets[:-1]))
        stored, lengths = compress_each(records, self._level)
        chunks, entries, sizes = _native.encode_records(
            self._output.tell(),
            stored,
            bounds_of(lengths),
            np.diff(offsets) - FRAMING,
            self._level is not None,
        )
        self._output.write(chunks)
        self._entries += entries
        self._entry_sizes += sizes

    def close(self) -> None:
        start, count = varint(self._output.tell()), varint(len(self._entry_sizes))
        codec = "uncompressed" if self._level is None else f"zstd:{self._level}"
        options = (
            f"group_size:1,transpose:false,pad_to_block_boundary:false,{codec},max_parallelism:1"
        )
        about = b"\x08\x01\x10" + count + b"\x18" + count + b"\x22" + _sized(options.encode())
        about = b"\x0a" + _sized(about)
        sizes = varint(len(about)) + self._entry_sizes
        self._end_block(len(self._entry_sizes) + 1, sizes, about + self._entries, self._level)
        postscript = b"\x08" + start + MAGIC
        self._end_block(3, varint(len(postscript)) * 3, postscript * 3, None)

    def _end_block(self, count: int, sizes: bytes, values: bytes, level: int | None) -> None:
        """Write a simple chunk, and padding up to the next block."""

        def packed(piece: bytes) -> bytes:
            return piece if level is None else varint(len(piece)) + compress_each([piece], level)[0]

        data = (b"\0" if level is None else b"z") + _sized(packed(sizes)) + packed(values)
        self._output.write(_native.encode_chunk(self._output.tell(), "r", count, len(values), data))
        if room := -self._output.tell() % BLOCK_BYTES:
            room += (BLOCK_BYTES - _BLOCK_HEADER_BYTES) * (room < _HEADER_BYTES)
            zeros = bytes(room - _HEADER_BYTES)
            self._output.write(_native.encode_chunk(self._output.tell(), "p", 0, 0, zeros))


def _sized(value: bytes) -> bytes:
    return varint(len(value)) + value
