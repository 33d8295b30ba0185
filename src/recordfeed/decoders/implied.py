"""The decoders that `decode="auto"` may choose. The list is frozen, and has no pickle."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Array
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.npy import NpyArray


class ClassNumber(Decoder):
    """An integer in decimal digits."""

    dtype, shape, deterministic = np.dtype(np.int64), (), True

    def __call__(self, data: bytes, /) -> np.int64:
        return np.int64(int(data))

    def view(self, values: pa.Array) -> Array | None:
        try:
            return np.array(values.cast(pa.int64()).fill_null(0))
        except pa.ArrowInvalid:  # a line's end, or no number: going one by one tells which
            return None


class Text(Decoder):
    """UTF-8, without the mark that some editors put first."""

    stack, deterministic = False, True

    def __call__(self, data: bytes, /) -> str:
        return data.decode().removeprefix("\ufeff")


class Json(Decoder):
    stack, deterministic = False, True

    def __call__(self, data: bytes, /) -> Any:
        return json.loads(data)


def image(shape: Sequence[int | None] | None = None) -> Decoder:
    """Images as stored, which are stacked only if the data declares their whole shape."""
    return Image(stack=False) if shape is None else Image(shape=shape)


_IMAGES = "jpg jpeg png webp gif bmp tif tiff avif jp2 ppm pgm pbm".split()  # noqa: SIM905
_BY_SUFFIX: dict[str, Callable[[], Decoder]] = {
    **dict.fromkeys(_IMAGES, image),
    "cls": ClassNumber,
    "txt": Text,
    "json": Json,
    "npy": NpyArray,
}


def by_suffix(name: str) -> Decoder | None:
    """The decoder for a field such as "jpg" or "seg.png", if there is one."""
    make = _BY_SUFFIX.get(name.rpartition(".")[2])
    return make() if make else None
