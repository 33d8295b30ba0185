"""Images for the page, as data URIs of bounded size."""

from __future__ import annotations

import base64
import io
import struct
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from recordfeed.decoders.image.header import FORMATS, Header, read_header
from recordfeed.tools import sniff

# A browser would unpack anything, and a few kilobytes of PNG can claim gigabytes.
_MAX_PIXELS = 64 << 20
_SMALL_BYTES = 48 << 10
_MAX_BYTES = 1 << 20
_HEAT_SIDE = 256
_HEAT_COLOURS = np.array([(22, 28, 72), (52, 96, 190), (70, 190, 190), (250, 240, 160)])


@dataclass(frozen=True)
class Box:
    """A rectangle in percent of its picture."""

    left: float
    top: float
    width: float
    height: float
    label: str


@dataclass(frozen=True)
class Picture:
    uri: str
    size: Header
    caption: str = ""
    boxes: list[Box] = field(default_factory=list)


def encoded(data: bytes, side: int) -> Picture | None:
    """An image file as it is or, if large and the `images` extra is there, scaled to `side`."""
    size = read_header(data)
    if size is None or not 0 < size.width * size.height <= _MAX_PIXELS:
        return None
    shown = data if len(data) <= _SMALL_BYTES else _thumbnail(data, side)
    return Picture(_uri(shown), size, sniff.summary(data)) if len(shown) <= _MAX_BYTES else None


def from_pixels(pixels: npt.NDArray[np.uint8], side: int, caption: str) -> Picture:
    """Pixels of shape (height, width, channels): the first three channels, or else the first."""
    height, width, channels = pixels.shape
    step = -(-max(height, width) // side)
    colours = pixels[::step, ::step, [0, 1, 2] if channels >= 3 else [0, 0, 0]]
    return Picture(_uri(_png(colours)), Header(width, height), caption)


def heat_map(matrix: npt.NDArray[Any]) -> Picture:
    """A matrix with its first axis, time, running left to right."""
    steps = [-(-side // _HEAT_SIDE) for side in matrix.shape]
    values = np.nan_to_num(matrix[:: steps[0], :: steps[1]].T.astype(np.float64)) / 2
    shares = (values - values.min()) / (float(values.max() - values.min()) or 1.0)
    stops = np.linspace(0, 1, len(_HEAT_COLOURS))
    colours = np.stack([np.interp(shares, stops, channel) for channel in _HEAT_COLOURS.T], axis=2)
    return from_pixels(colours.astype(np.uint8), _HEAT_SIDE, "")


def _uri(data: bytes) -> str:
    kind = sniff.kind_of(data[:32]).lower()
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _thumbnail(data: bytes, side: int) -> bytes:
    try:
        from PIL import Image
    except ImportError:
        return data
    smaller = io.BytesIO()
    try:
        with Image.open(io.BytesIO(data), formats=[k.upper() for k in FORMATS]) as image:
            image.draft(None, (side, side))
            if image.mode.startswith("I"):  # a depth map, which would be clipped to white
                depths = np.asarray(image, np.float32)
                image = Image.fromarray(depths * (255 / max(float(depths.max()), 1)))
            shown = image.convert("RGB")
            shown.thumbnail((side, side))
            shown.save(smaller, "JPEG", quality=82)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return data  # a browser shows what it can of a broken image
    return min(data, smaller.getvalue(), key=len)


def _png(colours: npt.NDArray[np.uint8]) -> bytes:
    height, width, _ = colours.shape
    unfiltered = np.pad(colours.reshape(height, -1), ((0, 0), (1, 0))).tobytes()
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT" + zlib.compress(unfiltered), b"IEND")
    )
