"""The column that `rf.Image(crop_column=)` adds: where each image was cut from."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Array
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.image import pixels as images
from recordfeed.decoders.image.recipe import Recipe, buffers_of
from recordfeed.decoders.keys import Keys, current_key


class CropBoxes(Decoder):
    """Draws the image's box again, from its header and the same key."""

    dtype = np.dtype(np.float32)
    shape = (4,)

    def __init__(self, recipe: Recipe, random_key: str, deterministic: bool) -> None:
        self._recipe = recipe
        self.random_key = random_key
        self.deterministic = deterministic

    def __call__(self, data: bytes, /) -> Array:
        out = np.empty((1, 4), np.float32)
        keys = np.array([current_key()], np.uint64)
        for error in self.decode_into(pa.array([data], pa.large_binary()), out, keys).values():
            raise error
        return out.reshape(4)

    def decode_into(self, values: pa.Array, out: Array, keys: Keys) -> dict[int, Exception]:
        plan, failures = self._recipe.plan(self._recipe.size or (1, 1)), {}
        known = _native.jpeg_sizes(*buffers_of(values))
        for row, (sides, key) in enumerate(zip(known, keys.tolist(), strict=True)):
            if sides is None and not values[row].is_valid:
                continue
            try:
                height, width = sides or images.sides(values[row].as_py())
                x, y, across, down, is_flipped, _ = plan.draw((height, width), key)
            except ImportError:
                raise
            except Exception as error:
                failures[row] = error
                continue
            left, right = (x + across, x) if is_flipped else (x, x + across)
            out[row] = left / width, y / height, right / width, (y + down) / height
        return failures
