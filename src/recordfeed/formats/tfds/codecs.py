"""Decoders for the encodings that only TFDS uses."""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import MAX_DECODED_BYTES, Array
from recordfeed.decoders.base import Decoder, Shape
from recordfeed.decoders.image import pixels as images
from recordfeed.decoders.raw import from_bytes
from recordfeed.decoders.tensor import widen_bfloat16


class FloatImage(Decoder):
    """A one-channel float32 image, stored as the RGBA PNG of its bytes."""

    def __init__(self, shape: Shape) -> None:
        self._declare(np.float32, shape, None)

    def __call__(self, data: bytes, /) -> Array:
        pixels = images.with_channels(images.decode(data, MAX_DECODED_BYTES), 4)
        return self._checked(pixels.view("<f4"))


class EncodedTensor(Decoder):
    """A tensor's bytes, perhaps deflated. With several unknown axes, a struct with its shape."""

    def __init__(self, dtype: str, shape: Shape, deflated: bool) -> None:
        self._is_bfloat16 = dtype == "bfloat16"
        self._stored = np.dtype("u2" if self._is_bfloat16 else dtype).newbyteorder("<")
        self._declare(np.float32 if self._is_bfloat16 else dtype, shape, None)
        self.deflated = deflated

    def accepts(self, stored: pa.DataType) -> bool:
        return super().accepts(stored) or pa.types.is_struct(stored)

    def __call__(self, data: Any, /) -> Array:
        shape = self.shape or ()
        if isinstance(data, dict):
            data, shape = data["value"], data["shape"]
        if self.deflated:
            known = None if None in shape else math.prod(axis or 0 for axis in shape)
            data = _inflate(data, None if known is None else known * self._stored.itemsize)
        tensor = from_bytes(data, self._stored, shape)
        return self._checked(widen_bfloat16(tensor) if self._is_bfloat16 else tensor)


def _inflate(data: bytes, size: int | None) -> bytes:
    """The stream's content, taking no more memory than the tensor's shape or the limit allows."""
    if size is not None and not 0 <= size <= MAX_DECODED_BYTES:
        raise ValueError(f"its shape takes {size:,} bytes, and the limit is {MAX_DECODED_BYTES:,}")
    limit = MAX_DECODED_BYTES if size is None else size
    stream = zlib.decompressobj()
    content = stream.decompress(data, limit + 1)
    if len(content) > limit:
        raise ValueError(f"it inflates to more than the {limit:,} bytes that it may take")
    if not stream.eof:
        raise ValueError("its zlib stream is cut short")
    return content
