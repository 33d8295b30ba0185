"""`rf.Image`: its options and their checks."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed.core.arrays import MAX_DECODED_BYTES, Array, as_bytes
from recordfeed.core.options import check_choice, check_count
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.image.boxes import CropBoxes
from recordfeed.decoders.image.crops import CenterCrop, RandomCrop, is_number
from recordfeed.decoders.image.recipe import Recipe
from recordfeed.decoders.keys import Keys, current_key

_DTYPES = (None, "uint8", "uint16", "float16", "float32", "float64")


class Image(Decoder):
    """PNG, JPEG, WebP, GIF, BMP, TIFF, AVIF, JPEG 2000 or PPM as pixels. Needs the `images` extra.

        train = rf.Image(size=(224, 224), channels=3, crop=rf.RandomCrop(), flip=0.5)
        rf.open(path, decode={"image": train})

    With no options an image comes as stored: (height, width) if grey, else (height, width,
    channels) in RGB order, with 16 bits kept. Its format is told from its content. EXIF
    orientation is not applied.

    Args:
        channels: Convert to grey (1), grey and alpha (2), RGB (3) or RGBA (4), on their own axis.
        size: Resize to (height, width).
        dtype: Rescale to "uint8" or "uint16", or for a float type to [0, 1]. With a `crop` and
            three channels the default is "uint8".
        shape: The shape that every result must have, with None for an axis that varies. Its
            channel axis is the default of `channels`.
        stack: False gives a batch as an object array, so that sizes may differ. It is the default
            if `shape` has an axis that varies.
        max_bytes: Refuse, from its header, an image that would take more memory than this.
        crop: The box to take before resizing: `rf.RandomCrop()` or `rf.CenterCrop(fraction)`.
        flip: The probability of swapping left and right.
        layout: "CHW" puts the channel axis first.
        mean: Subtracted from the pixels once a float `dtype` has brought them to [0, 1]. It is one
            number, or one for each channel.
        std: Divides them next.
        resample: "bilinear" is antialiased. "nearest" invents no values, and so suits labels.
        palette: "indices" gives a palette image's numbers in place of their colours.
        random_key: Columns with the same name here get the same crop and flip in each row.
        crop_column: Adds a column of this name with each box's x0, y0, x1 and y1, as fractions of
            the stored image. x0 > x1 if it was flipped.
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
        crop: RandomCrop | CenterCrop | None = None,
        flip: float = 0.0,
        layout: Literal["HWC", "CHW"] = "HWC",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        resample: Literal["bilinear", "nearest"] = "bilinear",
        palette: Literal["colors", "indices"] = "colors",
        random_key: str = "",
        crop_column: str | None = None,
    ) -> None:
        self._declare(dtype, shape, stack)
        check_choice("dtype", dtype and np.dtype(dtype).name, _DTYPES)
        check_choice("layout", layout, ("HWC", "CHW"))
        check_choice("resample", resample, ("bilinear", "nearest"))
        check_choice("palette", palette, ("colors", "indices"))
        _check_draws(crop, flip, size, random_key, crop_column)
        has_axis = len(self.shape or ()) == 3
        if channels is None and self.shape and has_axis:
            channels = self.shape[0 if layout == "CHW" else 2]
        channels, means, stds = _checked_statistics(channels, mean, std, self.dtype)
        check_choice("channels", channels, (None, 1, 2, 3, 4))
        size = None if size is None else _checked_size(size)
        if palette == "indices":
            _check_indices(channels, size and resample, self.dtype)
        if crop and channels == 3 and self.dtype is None:
            self.dtype = np.dtype(np.uint8)  # so that a stray file of 16 bits stacks with the rest
        made = None
        if channels is not None:
            sides = size or (None, None)
            made = (channels, *sides) if layout == "CHW" else (*sides, channels)
            self.shape = made if self.shape is None else self.shape
        self.channels = channels
        self.size = size
        if random_key:
            self.random_key = random_key
        self._draws = isinstance(crop, RandomCrop) or 0 < flip < 1
        if self._draws:
            self.deterministic = False
        self._crop_column = crop_column
        self._recipe = Recipe(
            channels=channels,
            has_axis=has_axis or channels is not None,
            size=size,
            dtype=self.dtype,
            max_bytes=max_bytes,
            crop=crop,
            flip=float(flip),
            layout=layout,
            mean=means,
            std=stds,
            resample=resample,
            palette=palette,
        )
        is_rgb = channels == 3 and self.dtype != np.uint16
        self._fills_batches = is_rgb and size is not None and self.shape == made

    def __call__(self, data: bytes, /) -> Array:
        key = current_key() if self._draws else 0
        return self._checked(self._recipe.decode(as_bytes(data), key))

    def decode_into(self, values: pa.Array, out: Array, keys: Keys) -> dict[int, Exception]:
        values = values.cast(pa.large_binary())
        if self._is_batched:
            return self._recipe.decode_rgb(values, out, keys)
        for row, (data, key) in enumerate(zip(values.to_pylist(), keys.tolist(), strict=True)):
            if data is not None:
                out[row] = self._checked(self._recipe.decode(data, key))
        return {}

    @property
    def _is_batched(self) -> bool:
        return self._fills_batches and super()._is_batched

    @property
    def _is_random(self) -> bool:
        return self._draws or super()._is_random

    def _added(self) -> Mapping[str, Decoder]:
        if self._crop_column is None:
            return {}
        return {self._crop_column: CropBoxes(self._recipe, self.random_key, not self._draws)}

    def __repr__(self) -> str:
        defaults = {n: p.default for n, p in inspect.signature(Image).parameters.items()}
        defaults |= {"mean": (0,), "std": (1,)}
        names = "crop", "flip", "layout", "mean", "std", "resample", "palette"
        settings = {name: getattr(self._recipe, name) for name in names}
        settings["crop_column"] = self._crop_column
        changed = (f", {n}={value!r}" for n, value in settings.items() if value != defaults[n])
        return f"{super().__repr__()[:-1]}{''.join(changed)})"


def _checked_size(size: Any) -> tuple[int, int]:
    if np.shape(size) != (2,):
        raise ValueError(f"size must be (height, width), not {size!r}.")
    for side in size:
        check_count("Each side of size", side)
    return int(size[0]), int(size[1])


def _check_draws(crop: Any, flip: Any, size: Any, random_key: Any, crop_column: Any) -> None:
    if not isinstance(crop, RandomCrop | CenterCrop | None):
        raise TypeError(f"crop must be rf.RandomCrop() or rf.CenterCrop(fraction), not {crop!r}.")
    if crop and size is None:
        raise ValueError("A crop is resized, so pass size=(height, width) with it.")
    if not (is_number(flip) and 0 <= flip <= 1):
        raise ValueError(f"flip must be a probability from 0 to 1, such as 0.5, not {flip!r}.")
    if not isinstance(random_key, str):
        raise TypeError(f"random_key must be a name, not {random_key!r}. Give the feed a seed=.")
    if not isinstance(crop_column, str | None):
        raise TypeError(f"crop_column must be the new column's name, not {crop_column!r}.")


def _checked_statistics(
    channels: int | None, mean: Any, std: Any, dtype: np.dtype[Any] | None
) -> tuple[int | None, tuple[float, ...], tuple[float, ...]]:
    """The channels, which a number for each implies, and then the mean and the deviation."""
    if (mean is not None or std is not None) and (dtype is None or dtype.kind != "f"):
        raise ValueError('mean and std apply to floats, so pass dtype="float32" with them.')
    found = []
    for name, given, default in (("mean", mean, 0), ("std", std, 1)):
        numbers = np.ravel(default if given is None else given).tolist()
        channels = len(numbers) if channels is None and len(numbers) > 1 else channels
        if len(numbers) not in (1, channels) or not all(map(is_number, numbers)):
            raise ValueError(f"{name} must be a number, or one for each channel, not {given!r}.")
        found.append(tuple(map(float, numbers)))
    if min(found[1]) <= 0:
        raise ValueError(f"std must be above 0, not {std!r}.")
    if min(found[0]) > 1:  # not an error, since an image of floats may hold any values
        warn(
            f"mean={mean!r} is above 1, but pixels of 8 or 16 bits are scaled to between 0 and 1 "
            "before it is subtracted. If mean and std are for 0 to 255, divide both by 255."
        )
    return channels, found[0], found[1]


def _check_indices(channels: int | None, resample: Any, dtype: np.dtype[Any] | None) -> None:
    if resample == "bilinear":
        raise ValueError('Resizing would blend the indices, so pass resample="nearest" with them.')
    if channels not in (None, 1) or not (dtype is None or dtype == np.uint8):
        raise ValueError("Indices are one channel of uint8, so leave out channels= and dtype=.")
