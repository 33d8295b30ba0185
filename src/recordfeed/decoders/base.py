"""Decoders: they turn a stored bytes value into an array, wherever rows or tensors come out."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed.core.arrays import MAX_DECODED_BYTES, Array
from recordfeed.core.arrow import is_binary, packed_values
from recordfeed.core.options import check_choice, check_count
from recordfeed.decoders import tensors
from recordfeed.decoders.image import pixels as images

__all__ = ["Apply", "Decoder", "Image", "RawArray", "SerializedTensor"]

Shape: TypeAlias = tuple[int | None, ...]


class Decoder(ABC):
    """The base of all decoders. A subclass defines `__call__`, and should pickle.

    It is called on the worker threads, once for each value that is not null; in a list column,
    that is each element. Whatever it raises is reported as a `DecodeError` that names the file,
    the record and the feature.

    Attributes:
        needs: Other columns to read. Their values in the same record follow `data` in the call.
        stack: Whether a batch's results are stacked into one array, which takes one shape and
            dtype. If false, or if the results are not arrays or numbers, it is an object array.
        dtype: The results' dtype, if it is known before decoding.
        shape: Their shape, if the rank is known before decoding; None for an axis that varies.
    """

    needs: tuple[str, ...] = ()
    stack: bool = True
    dtype: np.dtype[Any] | None = None
    shape: Shape | None = None

    @abstractmethod
    def __call__(self, data: bytes, /) -> Any:
        """Decode one value. An array should be writable and share its memory with no other."""

    def accepts(self, stored: pa.DataType) -> bool:
        """Whether values of this type can be decoded. Text arrives as its UTF-8 bytes."""
        return is_binary(stored)

    def view(self, values: pa.Array) -> Array | None:
        """Optional fast path: all of `values` stacked at once, or None to go one by one."""
        return None

    def __repr__(self) -> str:
        settings = (
            f"{name}={value.name if isinstance(value, np.dtype) else value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and value is not None
        )
        return f"{type(self).__name__}({', '.join(settings)})"

    def _declare(
        self, dtype: npt.DTypeLike | None, shape: Sequence[int | None] | None, stack: bool | None
    ) -> None:
        self.dtype = None if dtype is None else np.dtype(dtype)
        self.shape = None if shape is None else tuple(map(_axis, shape))
        self.stack = None not in (self.shape or ()) if stack is None else stack

    def _checked(self, value: Array) -> Array:
        if self.dtype is not None and value.dtype != self.dtype:
            raise ValueError(f"it holds {value.dtype}, not the declared {self.dtype}")
        if self.shape is not None and value.shape != self.shape:
            axes = zip(self.shape, value.shape, strict=False)
            if value.ndim != len(self.shape) or any(a not in (None, b) for a, b in axes):
                raise ValueError(f"its shape is {value.shape}, not the declared {self.shape}")
        return value


class Apply(Decoder):
    """A function of bytes, with options. A bare callable in `decode=` means `Apply(callable)`.

        rf.open(path, decode={"wave": rf.Apply(read_wave, stack=False)})

    `needs`, `stack`, `dtype` and `shape` are as in `Decoder`. Declared ones are checked.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        needs: Sequence[str] = (),
        stack: bool | None = None,
        dtype: npt.DTypeLike | None = None,
        shape: Sequence[int | None] | None = None,
    ) -> None:
        self.function = function
        self.needs = (needs,) if isinstance(needs, str) else tuple(needs)
        self._declare(dtype, shape, stack)

    def __call__(self, data: bytes, /, *needed: Any) -> Any:
        value = self.function(data, *needed)
        if self.dtype is not None or self.shape is not None:
            value = self._checked(np.asarray(value))
        # np.frombuffer, the commonest decoder of all, gives a read-only array.
        return (
            value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value
        )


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
        pixels = images.decode(data, self._max_bytes)
        if self.channels is not None:
            pixels = images.with_channels(pixels, self.channels)
        elif pixels.ndim == 2 and len(self.shape or ()) == 3:  # any number of channels, even one
            pixels = pixels[..., None]
        if self.dtype is not None:
            pixels = images.with_depth(pixels, self.dtype)
        if self.size is not None:
            pixels = images.resized(pixels, self.size)
        return self._checked(pixels)


class RawArray(Decoder):
    """The bytes of a row-major array, as `ndarray.tobytes` gives them. Little-endian by default.

        rf.RawArray("float32", shape=(28, 28))
        rf.RawArray("uint8", shape=("height", "width", 3), stack=False)

    Args:
        dtype: The stored type. The result has the machine's byte order.
        shape: Each axis is a number, the name of a feature that holds it, or -1 (once) for
            whatever is left. A single name is a feature that holds the whole shape. The default
            is one axis.
        stack: False gives a batch as an object array, so that shapes may differ.
    """

    def __init__(
        self,
        dtype: npt.DTypeLike,
        shape: Sequence[int | str | None] | int | str = (-1,),
        *,
        stack: bool = True,
    ) -> None:
        stored = np.dtype(dtype)
        if stored.hasobject or not stored.itemsize:
            raise ValueError(f"RawArray needs a dtype of fixed size, not {stored}.")
        self._stored = stored.newbyteorder("<") if stored.byteorder == "=" else stored
        self._axes: list[int | str | None] | None = None
        known = None
        if isinstance(shape, str):
            self.needs = (shape,)
        else:
            axes = shape if isinstance(shape, Sequence | np.ndarray) else (shape,)
            self._axes = [axis if isinstance(axis, str) else _axis(axis) for axis in axes]
            if self._axes.count(None) > 1:
                raise ValueError(f"Only one axis of shape can be unknown, not as in {shape}.")
            self.needs = tuple(axis for axis in self._axes if isinstance(axis, str))
            known = [None if isinstance(axis, str) else axis for axis in self._axes]
        self._declare(stored.newbyteorder("="), known, stack)

    def __call__(self, data: bytes, /, *needed: Any) -> Array:
        return tensors.from_bytes(data, self._stored, self._resolve(needed))

    def view(self, values: pa.Array) -> Array | None:
        known = [axis for axis in self.shape or () if axis is not None]
        if len(known) != len(self.shape or ()) or self.needs or self._stored != self.dtype:
            return None
        data = packed_values(values, math.prod(known) * self._stored.itemsize)
        if data is None or self._stored.kind == "b":  # a stored bool may be any byte
            return None
        return np.require(data.view(self._stored).reshape(len(values), *known), requirements="A")

    def _resolve(self, needed: Sequence[Any]) -> list[int | None]:
        try:
            if self._axes is None:
                return [_axis(axis) for axis in np.atleast_1d(needed[0]).tolist()]
            sizes = iter(needed)
            return [operator.index(next(sizes)) if isinstance(a, str) else a for a in self._axes]
        except TypeError:
            found = dict(zip(self.needs, needed, strict=True))
            raise ValueError(f"its shape must be whole numbers, but comes from {found}") from None


class SerializedTensor(Decoder):
    """A TensorProto, as `tf.io.serialize_tensor` writes it.

    Strings come as an object array of bytes, and bfloat16 as float32, which holds it exactly.
    `stack`, `dtype` and `shape` are as in `Decoder`; declared ones are checked. A tensor that
    would take more than `max_bytes` is refused before memory is taken.
    """

    def __init__(
        self,
        *,
        dtype: npt.DTypeLike | None = None,
        shape: Sequence[int | None] | None = None,
        stack: bool | None = None,
        max_bytes: int = MAX_DECODED_BYTES,
    ) -> None:
        self._declare(dtype, shape, stack)
        self._max_bytes = max_bytes

    def __call__(self, data: bytes, /) -> Array:
        return self._checked(tensors.from_proto(data, self._max_bytes))


def as_decoder(decoder: Decoder | Callable[[bytes], Any]) -> Decoder:
    """What a value of `decode=` stands for."""
    if isinstance(decoder, Decoder):
        return decoder
    if isinstance(decoder, type) and issubclass(decoder, Decoder):
        raise TypeError(f"Pass an instance in decode=, as in {decoder.__name__}(), not the class.")
    if not callable(decoder):
        raise TypeError(f"A decoder is a callable of bytes, such as rf.Image(), not {decoder!r}.")
    return Apply(decoder)


def _axis(size: Any) -> int | None:
    if size is None or size == -1:
        return None
    check_count("An axis of shape", size, 0)
    return int(size)
