"""What `rf.Image` does to each image: decode, convert, crop, resize, flip, normalise, lay out.

The native code does all of it for a plain JPEG. Anything else is decoded whole by `pixels`, and
gets the same native resize if it has 8 bits and no alpha.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Array, Ints
from recordfeed.core.pool import checkpoint
from recordfeed.decoders.image import pixels as images
from recordfeed.decoders.image.crops import CenterCrop, RandomCrop
from recordfeed.decoders.image.header import read_header
from recordfeed.decoders.keys import Keys


class Box(NamedTuple):
    """A part of the stored image, to be taken from pixels decoded at 1/`shrink` of its size."""

    x: int
    y: int
    width: int
    height: int
    is_flipped: bool
    shrink: int


@dataclass(frozen=True)
class Recipe:
    """The checked options of `rf.Image`. With `has_axis`, grey comes with a channel axis."""

    channels: int | None
    has_axis: bool
    size: tuple[int, int] | None
    dtype: np.dtype[Any] | None
    max_bytes: int
    crop: RandomCrop | CenterCrop | None
    flip: float
    layout: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: str
    palette: str

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.kind == "f"

    def decode(self, data: bytes, key: int) -> Array:
        if self.size and (header := read_header(data)) and header.is_plain_jpeg:
            channels = self.channels or header.pixel_bytes or 0
            if self.dtype != np.uint16 and self._is_native(channels, np.uint8):
                out = self._empty(self.size, channels)
                offsets, keys = np.array([0, len(data)]), np.array([key], np.uint64)
                if not self.plan(self.size, channels).decode(data, offsets, keys, out, checkpoint):
                    return self._typed(out)
        return next(self.decode_whole(data, [key]))

    def decode_rgb(self, values: pa.Array, out: Array, keys: Keys) -> dict[int, Exception]:
        """As `Decoder.decode_into`, if there are three channels of bytes or floats, and a size."""
        assert self.size
        is_direct = out.dtype in (np.uint8, np.float32)
        to = out if is_direct else np.zeros(out.shape, np.float32)
        plan, keys = self.plan(self.size, 3), np.ascontiguousarray(keys)
        failures: dict[int, Exception] = {}
        for equal in plan.decode(*buffers_of(values), keys, to, checkpoint):
            rows = [row for row in equal if values[row].is_valid]
            if not rows:
                continue
            checkpoint()
            try:
                decoded = self.decode_whole(values[rows[0]].as_py(), keys[rows].tolist())
                for row, image in zip(rows, decoded, strict=True):
                    if image.dtype != out.dtype:
                        raise ValueError(f"it holds {image.dtype}, not the declared {out.dtype}")
                    to[row] = image
            except ImportError:
                raise
            except Exception as error:
                failures |= dict.fromkeys(rows, error)
        if not is_direct:
            out[...] = to
        return failures

    def decode_whole(self, data: bytes, keys: Iterable[int]) -> Iterator[Array]:
        """The image for each key, with no cropped decode."""
        if not (self.size or self.flip or self.is_float or self.layout == "CHW"):
            yield self._pixels(data, 1)
            return
        header = read_header(data)
        decoded: dict[int, Array] = {}
        for key in keys:
            if header and header.is_plain_jpeg:
                box = self.draw((header.height, header.width), key)
                if box.shrink not in decoded:
                    decoded[box.shrink] = self._pixels(data, box.shrink)
            else:
                decoded = decoded or {1: self._pixels(data, 1)}
                box = self.draw(decoded[1].shape[:2], key)._replace(shrink=1)
            yield self._finished(decoded[box.shrink], box)

    def draw(self, sides: tuple[int, int], key: int) -> Box:
        return Box(*self.plan(self.size or sides).draw(sides, key))

    def plan(self, size: tuple[int, int], channels: int = 0) -> _native.ImagePlan:
        """With no channels, it is only for drawing."""
        crop: float | tuple[float, ...] | None = None
        if isinstance(self.crop, RandomCrop):
            crop = (*self.crop.scale, *self.crop.ratio)
        elif self.crop:
            crop = float(self.crop.fraction)
        scale, bias = self._normaliser(channels, 255) if self.is_float else ([], [])
        is_nearest, is_planar = self.resample == "nearest", self.layout == "CHW"
        limit = int(max(0, min(self.max_bytes, 1 << 62)))
        return _native.ImagePlan(
            size, channels or 1, crop, self.flip, is_nearest, is_planar, scale, bias, limit
        )

    def _pixels(self, data: bytes, shrink: int) -> Array:
        pixels = images.decode(data, self.max_bytes, shrink, self.palette == "indices")
        is_scaled = self.dtype is not None and self.dtype != np.uint16
        if is_scaled and pixels.dtype == np.uint16 and (header := read_header(data)):
            pixels <<= header.spare_bits
        if self.channels is not None:
            pixels = images.with_channels(pixels, self.channels)
        elif pixels.ndim == 2 and self.has_axis:
            pixels = pixels[..., None]
        return pixels if self.dtype is None else images.with_depth(pixels, self.dtype)

    def _is_native(self, channels: int, dtype: Any) -> bool:
        # The first release resized one channel on its own axis in floating point, which rounds
        # otherwise, and those pixels must stay.
        is_as_released = self.has_axis and not self.crop and self.resample == "bilinear"
        return bool(dtype == np.uint8) and (channels == 3 or (channels == 1 and not is_as_released))

    def _finished(self, pixels: Array, box: Box) -> Array:
        size, planes = self.size or pixels.shape[:2], np.atleast_3d(pixels)
        channels = planes.shape[2]
        if self._is_native(channels, pixels.dtype):
            out = self._empty(size, channels)
            self.plan(size, channels).resize(np.ascontiguousarray(planes), box, out)
            return self._typed(out)
        edges = box.x, box.y, box.x + box.width, box.y + box.height
        shrunk = [edge / box.shrink for edge in edges]
        planes = images.resized(planes, shrunk, size, self.resample == "nearest")
        planes = planes[:, ::-1] if box.is_flipped else planes
        if self.is_float:
            white = images.white(planes.dtype)
            scale, bias = np.array(self._normaliser(channels, white), np.float32)
            planes = (planes * scale + bias).astype(self.dtype)
        planes = np.moveaxis(planes, 2, 0) if self.layout == "CHW" else planes
        return planes.reshape(self._shape(size, channels)).copy()

    def _normaliser(self, channels: int, white: int) -> tuple[list[float], list[float]]:
        """The scale and the bias that normalise each channel."""
        mean, std = (each * channels if len(each) == 1 else each for each in (self.mean, self.std))
        count = range(channels)
        return [1 / (white * std[n]) for n in count], [-mean[n] / std[n] for n in count]

    def _shape(self, size: tuple[int, int], channels: int) -> tuple[int, ...]:
        if self.layout == "CHW":
            return (channels, *size)
        return (*size, channels) if channels > 1 or self.has_axis else size

    def _empty(self, size: tuple[int, int], channels: int) -> Array:
        return np.empty(self._shape(size, channels), np.float32 if self.is_float else np.uint8)

    def _typed(self, image: Array) -> Array:
        return image.astype(self.dtype, copy=False) if self.is_float else image


def buffers_of(values: pa.Array) -> tuple[Any, Ints]:
    """The bytes of a `large_binary` array, and each value's offset in them."""
    _, offsets, data = values.buffers()
    return data or b"", np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
