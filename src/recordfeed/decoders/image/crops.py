"""The crops that `rf.Image` takes. Their boxes are drawn in native/image/crop.cc."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

_SIZE = "Give the size in pixels to rf.Image(size=)."


@dataclass(frozen=True, kw_only=True)
class RandomCrop:
    """A random box, drawn as torchvision's RandomResizedCrop draws it.

        rf.Image(size=(224, 224), crop=rf.RandomCrop(scale=(0.5, 1)))

    It takes no size in pixels: the box is resized to the `size` of its `rf.Image`. If ten tries do
    not fit the image, it is the largest centred box whose ratio is in range.

    Attributes:
        scale: The least and the most of the image's area that the box takes.
        ratio: The least and the most of the box's width over its height.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        scale, ratio = _checked_range("scale", self.scale), _checked_range("ratio", self.ratio)
        if scale[0] > 1:
            raise ValueError(f"scale is a share of the area, from 0 to 1, not {scale}. {_SIZE}")
        if ratio[0] == 0:
            raise ValueError(f"ratio must be two positive numbers, not {ratio}.")
        object.__setattr__(self, "scale", scale)
        object.__setattr__(self, "ratio", ratio)


@dataclass(frozen=True)
class CenterCrop:
    """The largest centred box that has the shape of `size`, with its sides scaled by `fraction`.

    `CenterCrop(224 / 256)` is the usual "resize to 256, then take the central 224".

    Attributes:
        fraction: Above 0 and at most 1.
    """

    fraction: float = 1.0

    def __post_init__(self) -> None:
        if not (is_number(self.fraction) and 0 < self.fraction <= 1):
            raise ValueError(
                f"CenterCrop takes a fraction above 0 and at most 1, not {self.fraction!r}. {_SIZE}"
            )


def _checked_range(name: str, ends: Any) -> tuple[float, float]:
    is_pair = np.shape(ends) == (2,) and all(map(is_number, ends))
    if not (is_pair and 0 <= ends[0] <= ends[1] and ends[1] > 0):
        raise ValueError(f"{name} must be two positive numbers in order, not {ends!r}.")
    return float(ends[0]), float(ends[1])


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
