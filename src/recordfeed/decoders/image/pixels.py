"""Pixels from encoded images, with the size checked before any memory is taken.

PNG and JPEG go to imagecodecs, which was the fastest library on both, releases the GIL and keeps
16-bit colour. Pillow reads the rarer formats, and resizes what the native code does not.
"""

from __future__ import annotations

import functools
import importlib
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Array, check_size
from recordfeed.decoders.image.header import image_format, read_header, without_profile

# Named, because some of Pillow's other readers start programs on what the data holds.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
_DEEP_CODECS = {"TIFF": "tiff_decode", "JPEG2000": "jpeg2k_decode"}
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
ORIENTATION, _PLANAR = 274, 284  # tags of TIFF and EXIF
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def decode(data: bytes, limit: int, shrink: int = 1, as_indices: bool = False) -> Array:
    """(height, width) if grey, else (height, width, channels) in RGB order, at stored depth.

    A plain JPEG can be decoded at 1/`shrink` of its size, for 2, 4 or 8.
    """
    header, format = read_header(data), image_format(data)
    if format == "PNG" and not header:
        raise ValueError("it starts like a PNG image, but has no header")
    may_repeat = format == "JPEG" and not (header and header.has_one_scan)
    if may_repeat and data.count(b"\xff\xda") > _native.MAX_JPEG_SCANS:
        raise ValueError(f"it is a JPEG with more than {_native.MAX_JPEG_SCANS} scans")
    if not (header and header.pixel_bytes) or (as_indices and header.has_palette):
        # libjpeg fills what a cut file lacks with grey and reports nothing. Pillow tells.
        return _decode_other(data, limit, as_indices)
    _check(header.height, header.width, header.pixel_bytes, limit)
    if shrink > 1:
        image = opened(data)
        image.draft(None, (header.width // shrink, header.height // shrink))
        return np.asarray(image)
    codecs = library("imagecodecs")
    is_png = format == "PNG"
    pixels: Array = (
        codecs.png_decode(without_profile(data)) if is_png else codecs.jpeg8_decode(data)
    )
    return pixels


def sides(data: bytes) -> tuple[int, int]:
    """The height and the width, with no decoding."""
    image = read_header(data) if image_format(data) in ("JPEG", "PNG") else None
    known: Any = image or opened(data)
    return known.height, known.width


def with_channels(pixels: Array, channels: int) -> Array:
    """As grey, grey and alpha, RGB or RGBA, always with three axes. Alpha is dropped, not mixed."""
    pixels = np.atleast_3d(pixels)
    stored = pixels.shape[2]
    if stored == channels:
        return pixels
    colour = pixels[..., : 3 if stored >= 3 else 1]
    result = np.empty((*pixels.shape[:2], channels), pixels.dtype)
    if channels >= 3:
        result[..., :3] = colour
    else:
        result[..., 0] = _rounded(colour @ _LUMA, pixels) if stored >= 3 else colour[..., 0]
    if channels in (2, 4):
        opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
        result[..., -1] = pixels[..., -1] if stored in (2, 4) else opaque
    return result


def with_depth(pixels: Array, dtype: np.dtype[Any]) -> Array:
    """8 bits as 16 or 16 as 8, over the full range. Other depths are left as they are."""
    if pixels.dtype == np.uint16 and dtype == np.uint8:
        return (pixels >> 8).astype(np.uint8)
    if pixels.dtype == np.uint8 and dtype == np.uint16:
        return pixels.astype(np.uint16) * np.uint16(257)
    return pixels


def white(dtype: np.dtype[Any]) -> int:
    """The value that a float `dtype` brings to 1."""
    if dtype.kind == "i":
        raise ValueError(f"it holds {dtype}, which has no known range to scale. Leave out dtype=")
    return int(np.iinfo(dtype).max) if dtype.kind == "u" else 1


def resized(pixels: Array, box: Sequence[float], size: tuple[int, int], nearest: bool) -> Array:
    """The part x0, y0, x1, y1 of pixels with three axes, at any depth, cropped and then resized."""
    x, y = int(box[0]), int(box[1])
    pixels = pixels[y : math.ceil(box[3]), x : math.ceil(box[2])]
    if pixels.shape[:2] == size:
        return pixels
    if nearest:
        rows, columns = map(_native.nearest_inputs, pixels.shape, size)
        return pixels[rows][:, columns]
    pillow, inner = library("PIL.Image"), tuple(np.subtract(box, (x, y, x, y)))

    def scale(plane: Array) -> Any:
        return pillow.fromarray(plane).resize(size[::-1], pillow.Resampling.BILINEAR, inner)

    # Pillow has no deep colour, and would weigh colour by alpha.
    planes = np.moveaxis(pixels, 2, 0).astype(np.float32)
    return _rounded(np.stack([scale(plane) for plane in planes], axis=2), pixels)


def _rounded(values: Array, like: Array) -> Array:
    return (values if like.dtype.kind == "f" else np.rint(values)).astype(like.dtype)


def _check(height: int, width: int, pixel_bytes: int, limit: int) -> None:
    if height * width * pixel_bytes > limit:
        check_size(f"an image of {height} x {width}", height * width * pixel_bytes, limit)


def opened(data: bytes) -> Any:
    pillow = library("PIL.Image")
    pillow.init()
    try:
        return pillow.open(io.BytesIO(data), formats=[f for f in _PILLOW_FORMATS if f in pillow.ID])
    except pillow.UnidentifiedImageError:
        raise ValueError(
            f"it is not an image in a known format ({len(data)} bytes, starting {data[:8]!r}). "
            "For bare pixels use rf.RawArray"
        ) from None


def _decode_other(data: bytes, limit: int, as_indices: bool) -> Array:
    image = opened(data)
    _check(image.height, image.width, 8 if image.format in _DEEP_CODECS else 4, limit)
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise ValueError(f"it has {image.n_frames} frames. Decode it with a callable")
    if image.format in _DEEP_CODECS and image.mode in ("RGB", "RGBA"):
        # Pillow would cut 16-bit colour to 8 bits.
        deep: Array = getattr(library("imagecodecs"), _DEEP_CODECS[image.format])(data)
        return _as_pillow_lays_out(deep, image.tag_v2) if image.format == "TIFF" else deep
    if image.mode == "CMYK" and image.format in ("JPEG", "MPO") and "adobe" not in image.info:
        # Only Adobe's marker says that the inks are stored inverted, but Pillow always thinks so.
        image = library("PIL.ImageChops").invert(image)
    if image.mode not in _PLAIN_MODES and not (as_indices and image.mode == "P"):
        colour = "RGBA" if image.has_transparency_data else "RGB"
        image = image.convert("L" if image.mode == "1" else colour)
    pixels = np.asarray(image)
    return pixels.astype(pixels.dtype.newbyteorder("="))


def _as_pillow_lays_out(pixels: Array, tags: Mapping[int, Any]) -> Array:
    """A colour TIFF must lie as its grey or palette mask does, which Pillow turns upright."""
    if tags.get(_PLANAR) == 2:
        pixels = np.moveaxis(pixels, 0, 2)
    turn = tags.get(ORIENTATION)
    pixels = pixels.swapaxes(0, 1) if turn in (5, 6, 7, 8) else pixels
    down, across = (-1 if turn in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::down, ::across])


@functools.cache
def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError("Decoding images needs: pip install imagecodecs pillow") from error
