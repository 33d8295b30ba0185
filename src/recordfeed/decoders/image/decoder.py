"""`rf.Image`: its options, and the order in which they apply."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from recordfeed.core.arrays import MAX_DECODED_BYTES, Array, as_bytes
from recordfeed.core.options import check_choice, check_count
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.image import pixels as images


class Image(Decoder):
    """PNG, JPEG, WebP, GIF, BMP, TIFF, AVIF or JPEG 2000, as RGB pixels. Needs the `images` extra.

        rf.open(path, decode={"image": rf.Image(channels=3, size=(224, 224))})

    With no options an image comes as stored: (height, width) if grey, else (height, width,
    channels), with 16 bits kept. EXIF orientation is not applied.

    Args:
        channels: Convert to grey (1), grey and alpha (2), RGB (3) or RGBA (4), on a third axis.
        size: Resize to (height, width), bilinear with antialiasing.
        dtype: Rescale to "uint8" or "uint16".
        shape: The shape that every result must have, with None for an axis that varies. Its
            third axis is the default of `channels`.
        stack: False gives a batch as an object array, so that sizes may differ. It is the default
            if `shape` has an axis that varies.
        max_bytes: Refuse, from its header, an image that would take more memory than this.
    """

    deterministic = True
    _usual_dtype = np.uint8

    def __init__(
        self,
        *,
        channels: int | None = None,
        size: tuple[int, int] | None = None,
        dtype: npt.DTypeLike | None = None,
        shape: Sequence[int | None] | None = None,
        stack: bool | None = None,
        max_bytes: int = MAX_DECODED_BYTES,
    ) -> None:
        self._declare(dtype, shape, stack)
        if channels is None and self.shape is not None and len(self.shape) == 3:
            channels = self.shape[2]
        check_choice("channels", channels, (None, 1, 2, 3, 4))
        check_choice("dtype", dtype and np.dtype(dtype).name, (None, "uint8", "uint16"))
        if size is not None:
            if np.shape(size) != (2,):
                raise ValueError(f"size must be (height, width), not {size!r}.")
            for side in size:
                check_count("Each side of size", side)
            size = (int(size[0]), int(size[1]))
        if self.shape is None and channels is not None:
            self.shape = (*(size or (None, None)), channels)
        self.channels = channels
        self.size = size
        self._max_bytes = max_bytes

    def __call__(self, data: bytes, /) -> Array:
        pixels = images.decode(as_bytes(data), self._max_bytes)
        if self.channels is not None:
            pixels = images.with_channels(pixels, self.channels)
        elif pixels.ndim == 2 and len(self.shape or ()) == 3:  # any number of channels, even one
            pixels = pixels[..., None]
        if self.dtype is not None:
            pixels = images.with_depth(pixels, self.dtype)
        if self.size is not None:
            pixels = images.resized(pixels, self.size)
        return self._checked(pixels)
