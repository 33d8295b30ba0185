"""Zstandard frames: as the members of a file, and one for each record.

A long or damaged member is decompressed a block at a time. That bounds each step's output by
128 KiB, and a bad block takes no earlier one with it. The frames of records are small, so many are
done in one call, which does not hold the GIL.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import zstandard

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints, bounds_of
from recordfeed.storage.packed import MOST_WINDOW, BadTrailer, Packed, Stepwise, Whole, nearly

_MAGIC_BYTES = b"\x28\xb5\x2f\xfd"
MAGIC = re.compile(re.escape(_MAGIC_BYTES))
_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_HEADER = 18  # at most
_BLOCK = 128 << 10
_CHECKSUM = 4
# A longer frame is not worth holding whole.
_MOST_WHOLE = 4 << 20
# No codec does better than Zstandard, with 128 KiB from a block of four bytes.
MOST_RATIO = 1 << 15


def sniff(head: bytes) -> bool:
    return nearly(head, _MAGIC_BYTES) or bool(_SKIPPABLE.match(head))


def peek(head: bytes, limit: int) -> bytes | None:
    return b"" if _parameters(head) or _SKIPPABLE.match(head) else None


def compress(data: Any, level: int | None = None) -> bytes:
    return zstandard.ZstdCompressor(level or 3, write_checksum=True).compress(data)


def _parameters(head: Any) -> zstandard.FrameParameters | None:
    with suppress(zstandard.ZstdError):
        return zstandard.get_frame_parameters(head) if MAGIC.match(head) else None
    return None


def _block(header: Any) -> tuple[int, bool]:
    """A block's length with its header, and whether it is the frame's last."""
    word = int.from_bytes(header, "little")
    is_run = word >> 1 & 3 == 1
    return 3 + (1 if is_run else word >> 3), bool(word & 1)


def whole(source: Packed) -> Whole | None:
    frame = _parameters(head := source.peek(_HEADER))
    if not (frame and 0 < frame.content_size <= _MOST_WHOLE):
        return None
    end, is_last = zstandard.frame_header_size(head), False
    while not is_last:
        header = source.peek(end + 3)[end:]
        size, is_last = _block(header)
        # Zeros are empty blocks. Any frame that was written so is left to `Frame`.
        if len(header) < 3 or (size == 3 and not is_last) or end > 2 * _MOST_WHOLE:
            return None
        end += size
    return Whole(end + _CHECKSUM * frame.has_checksum, frame.content_size, _unpack)


def _unpack(data: Any, out: memoryview) -> bool:
    """Given one whole frame and room for it, the library unpacks and checks it in place."""
    try:
        return zstandard.ZstdDecompressor().stream_reader(data).readinto(out) == len(out)
    except zstandard.ZstdError:
        return False


class Frame(Stepwise):
    def __init__(self, codec: str, source: Packed, size_hint: int) -> None:
        super().__init__(codec, source)
        head = bytes(source.peek(_HEADER))
        self._is_last = self._is_checked = False
        if _SKIPPABLE.match(head):
            end = source.position + 8 + int.from_bytes(head[4:8], "little")
            if end > source.stop:
                raise self._cut()
            source.seek(end)
            self._is_last = True
            return
        if self._unpack_at_once():
            return
        if not (frame := _parameters(head)):
            is_cut = len(head) < _HEADER and _MAGIC_BYTES.startswith(head[:4])
            raise self._cut() if is_cut else self._junk()
        if frame.dict_id:
            raise self._broken("needs a dictionary, which recordfeed does not take")
        self.window = min(frame.window_size, frame.content_size)
        if self.window > MOST_WINDOW:
            raise self._too_wide()
        self.window += 5 * _BLOCK  # the library's own tables and buffers
        self._is_checked = frame.has_checksum
        self._engine = zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj(_BLOCK)
        self._feed(zstandard.frame_header_size(head))

    def _unpack_at_once(self) -> bool:
        """The content of a short frame takes less memory to hold than an engine does."""
        source = self._input
        if not (frame := whole(source)):
            return False
        content = _native.allocate(frame.unpacked).data
        if not frame.unpack(source.peek(frame.packed), content):
            return False
        source.advance(frame.packed)
        self._output, self.window, self._is_last = content, len(content), True
        return True

    def _step(self) -> bytes | None:
        if not self._is_last:
            size, self._is_last = _block(header := self._input.peek(3))
            if len(header) == 3 and size > 3 + _BLOCK:
                raise self._broken("is corrupt")
            return self._feed(size)
        if self._is_checked:
            self._feed(_CHECKSUM)
        return None

    def _feed(self, count: int) -> bytes:
        source = self._input
        if len(data := source.peek(count)) < count:
            raise self._cut()
        try:
            return self._engine.decompress(data)
        except zstandard.ZstdError as error:
            if "checksum" in str(error):
                reason = f"the {self._codec} data fails its checksum"
                raise BadTrailer(reason, source.position) from None
            raise self._broken("is corrupt") from None
        finally:
            source.advance(count)


def compress_each(records: list[bytes], level: int | None) -> tuple[bytes, Ints]:
    """The frames joined, and the size of each. With no level, the records as they are.

    An empty record gives no bytes, not a frame.
    """
    sizes = np.fromiter(map(len, records), np.int64, len(records))
    if level is None or not sizes.any():
        return b"".join(records), sizes
    compressor = zstandard.ZstdCompressor(level)
    made: Any = compressor.multi_compress_to_buffer(list(filter(None, records)))
    frames = list(made)
    sizes[sizes > 0] = list(map(len, frames))
    return b"".join(frames), sizes


def stated_sizes(data: Bytes, bounds: Ints) -> Ints:
    """What each frame's header says that it holds; -1 where it says nothing credible."""
    padded, starts, stored = np.pad(data, (0, 24)), bounds[:-1], np.diff(bounds)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    flags = padded[starts + 4].astype(np.int64)
    has_window = 1 - (flags >> 5 & 1)
    width = np.where(flags >> 6, 1 << (flags >> 6), 1 - has_window)
    field = words[starts + 5 + has_window + (1 << (flags & 3) >> 1)]
    mask = np.array([0, 0xFF, 0xFFFF, 0, 2**32 - 1, 0, 0, 0, 2**62 - 1], np.uint64)[width]
    sizes = (field & mask).astype(np.int64) + 256 * (width == 2)
    is_stated = (words[starts] & np.uint64(2**32 - 1) == 0xFD2FB528) & (width > 0)
    is_stated &= sizes <= np.minimum(stored * MOST_RATIO, _native.MAX_RECORD_BYTES)
    return np.where(stored == 0, 0, np.where(is_stated, sizes, -1))


def decompress_each(data: Bytes, sizes: Ints) -> tuple[memoryview, Ints]:
    """The frames' contents and their bounds. One of no stated size must come alone."""
    if sizes.min() >= 0:
        return memoryview(pa.decompress(data, int(sizes.sum()), "zstd")), bounds_of(sizes)
    if len(sizes) > 1:
        raise ValueError("a frame states no size")
    content, stream = bytearray(), pa.input_stream(pa.py_buffer(data), "zstd")
    while len(content) <= _native.MAX_RECORD_BYTES and (more := stream.read(1 << 16)):
        content += more
    return memoryview(content), bounds_of([len(content)])
