"""Many small Zstandard frames, decompressed in one call that does not hold the GIL."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints, bounds_of
from recordfeed.formats.records.index import MOST_RATIO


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


def decompress(data: Bytes, sizes: Ints) -> tuple[memoryview, Ints]:
    """The frames' contents and their bounds. One of no stated size must come alone."""
    if sizes.min() >= 0:
        return memoryview(pa.decompress(data, int(sizes.sum()), "zstd")), bounds_of(sizes)
    if len(sizes) > 1:
        raise ValueError("a frame states no size")
    content, stream = bytearray(), pa.input_stream(pa.py_buffer(data), "zstd")
    while len(content) <= _native.MAX_RECORD_BYTES and (more := stream.read(1 << 16)):
        content += more
    return memoryview(content), bounds_of([len(content)])
