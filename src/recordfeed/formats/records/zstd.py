"""A Zstandard frame for each record, made in one call that does not hold the GIL."""

from __future__ import annotations

from typing import Any

import numpy as np
import zstandard

from recordfeed.core.arrays import Ints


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
