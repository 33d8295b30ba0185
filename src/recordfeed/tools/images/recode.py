"""One encoded image, made smaller and encoded again in its own format."""

from __future__ import annotations

import io
import struct
from typing import Any

import numpy as np

from recordfeed.core.arrays import Array
from recordfeed.decoders.image import pixels as images
from recordfeed.decoders.image.decoder import Image

_FEW_COLOURS = 32
_FLAT_SHARE = 0.9


def shrunk(data: bytes, side: int, quality: int, is_labels: bool) -> bytes:
    """The image with a shorter side of at most `side`. Raises if it does not decode.

    `is_labels` says that its values must not be blended, even if its pixels do not show that.
    """
    image = images.opened(data)
    shorter = min(image.size)
    if shorter <= side:
        Image()(data)
        return data
    width, height = ((length * side + shorter // 2) // shorter for length in image.size)
    if image.format in ("JPEG", "MPO"):
        return _jpeg(Image(size=(height, width))(data), quality, image)
    pixels = Image()(data)
    if getattr(image, "is_animated", False):  # a PNG, of which that was the first frame
        raise ValueError(f"it has {image.n_frames} frames, and shrinking would keep only one")
    if image.mode in ("P", "1"):
        return _saved(image.resize((width, height), 0), image.format, {"optimize": False})
    is_lossy = image.format == "AVIF" or (image.format == "WEBP" and not _is_lossless_webp(data))
    if not is_lossy and (is_labels or _looks_like_labels(pixels)):
        pixels = pixels[_centres(len(pixels), height)][:, _centres(pixels.shape[1], width)]
    else:
        pixels = Image(size=(height, width))(data)
    return _encoded(np.ascontiguousarray(pixels), image.format, quality if is_lossy else None)


def _centres(stored: int, wanted: int) -> Array:
    return (2 * np.arange(wanted) + 1) * stored // (2 * wanted)


def _looks_like_labels(pixels: Array) -> bool:
    """Whether it has few colours, or one channel in flat regions."""
    if pixels.ndim == 2 and (pixels[:, 1:] == pixels[:, :-1]).mean() >= _FLAT_SHARE:
        return True
    some = np.atleast_3d(pixels[:: len(pixels) // 64 + 1, :: pixels.shape[1] // 64 + 1])
    return len(np.unique(some @ 65536.0 ** np.arange(some.shape[2])[::-1])) <= _FEW_COLOURS


def _is_lossless_webp(data: bytes) -> bool:
    at = 12
    while data[at : at + 4] not in (b"VP8L", b"VP8 ", b""):
        at += 8 + (int.from_bytes(data[at + 4 : at + 8], "little") + 1 & ~1)
    return data[at : at + 4] == b"VP8L"


def _jpeg(pixels: Array, quality: int, stored: Any) -> bytes:
    """Through imagecodecs, which releases the GIL. Of the metadata it keeps which way is up."""
    data = bytes(images.library("imagecodecs").jpeg8_encode(pixels, level=quality))
    if (orientation := stored.getexif().get(images.ORIENTATION)) not in range(2, 9):
        return data
    exif = images.library("PIL.Image").Exif()
    exif[images.ORIENTATION] = orientation
    segment: bytes = exif.tobytes()
    return data[:2] + struct.pack(">HH", 0xFFE1, len(segment) + 2) + segment + data[2:]


def _encoded(pixels: Array, format: str, quality: int | None) -> bytes:
    """With no `quality`, it is lossless."""
    codecs = images.library("imagecodecs")
    if format == "PNG":
        return bytes(codecs.png_encode(pixels))
    if pixels.ndim == 3 and pixels.dtype != np.uint8:  # Pillow has no deep colour
        if format == "TIFF":
            return bytes(codecs.tiff_encode(pixels, photometric="rgb", compression="lzw"))
        return bytes(codecs.jpeg2k_encode(pixels, reversible=True))
    lossless = {"WEBP": {"lossless": True, "exact": True}, "TIFF": {"compression": "tiff_lzw"}}
    options = lossless.get(format, {"optimize": False}) if quality is None else {"quality": quality}
    return _saved(images.library("PIL.Image").fromarray(pixels), format, options)


def _saved(image: Any, format: str, options: Any) -> bytes:
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()
