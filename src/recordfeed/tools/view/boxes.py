"""Bounding boxes, in the layouts of the Object Detection API and of TensorFlow Datasets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from recordfeed.decoders.image.header import Header
from recordfeed.tools.records import Label
from recordfeed.tools.text import printable, shortened
from recordfeed.tools.view.pictures import Box

_CORNERS = ("ymin", "xmin", "ymax", "xmax")
_MAX_BOXES = 200


def boxes_of(record: Mapping[str, Any], size: Header) -> list[Box]:
    """The boxes that `record` has for its picture, if any."""
    if all(f"image/object/bbox/{corner}" in record for corner in _CORNERS):
        sides = [_numbers(record[f"image/object/bbox/{corner}"]) for corner in _CORNERS]
        corners = np.stack([side[: min(map(len, sides))] for side in sides], axis=1)
        names = ["image/object/class/text", "image/object/class/label"]
    elif name := next((n for n in record if n.rpartition("/")[2] == "bbox"), None):
        flat = _numbers(record[name])
        corners = flat[: len(flat) // 4 * 4].reshape(-1, 4)
        if corners.max(initial=0) > 1.5:
            return []  # in pixels, so not TFDS's, and the order of the corners is unknown
        names = [name.removesuffix("bbox") + "label"]
    else:
        return []
    if corners.max(initial=0) > 2:  # some writers store pixels, though the layout says fractions
        corners = corners / [size.height, size.width, size.height, size.width]
    labels = next((ls for n in names if len(ls := _labels(record.get(n))) == len(corners)), [])
    return [
        _box(box, labels[at] if labels else "")
        for at, box in enumerate(corners[:_MAX_BOXES])
        if np.isfinite(box).all()
    ]


def _box(corners: npt.NDArray[np.float64], label: str) -> Box:
    top, left, bottom, right = (100 * corners.clip(0, 1)).round(2).tolist()
    return Box(min(left, right), min(top, bottom), abs(right - left), abs(bottom - top), label)


def _numbers(value: Any) -> npt.NDArray[np.float64]:
    try:
        return np.asarray([] if value is None else value, np.float64).ravel()
    except (TypeError, ValueError):
        return np.zeros(0)


def _labels(value: Any) -> list[str]:
    values = value if isinstance(value, list | np.ndarray) else [] if value is None else [value]
    return [printable(shortened(_name(each), 40)) for each in values]


def _name(label: Any) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return label.name if isinstance(label, Label) else str(label)
