"""One record, sorted into what can be drawn and what is listed."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from recordfeed.core.damage import Place
from recordfeed.core.progress import counted
from recordfeed.core.types import as_text
from recordfeed.tools import sniff
from recordfeed.tools.payload import outline
from recordfeed.tools.pretty import conversation
from recordfeed.tools.preview import is_repeated, preview
from recordfeed.tools.records import Label, Record
from recordfeed.tools.text import printable, shortened
from recordfeed.tools.view import charts, pictures
from recordfeed.tools.view.boxes import boxes_of
from recordfeed.tools.view.pictures import Picture

_PICTURE_SIDE, _FRAME_SIDE = 640, 224
_FRAMES = 10
_MAX_LINES = 12
_MAX_TEXT = 1200
_MAX_DRAWN = 24
_MAX_FIELDS = 200


@dataclass(frozen=True)
class Drawing:
    """A feature shown as a picture, a strip of frames, lines over time, or a heat map."""

    name: str
    caption: str
    picture: Picture | None = None
    frames: list[tuple[int, Picture]] = field(default_factory=list)
    lines: charts.Lines | None = None
    heat: Picture | None = None


@dataclass(frozen=True)
class Field:
    name: str
    text: str
    style: str  # "text" for prose, "label" for a class name, "code" for the rest


@dataclass
class Card:
    number: int
    file: str
    place: str
    turns: list[tuple[str, str]] = field(default_factory=list)
    drawings: list[Drawing] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    outline: str = ""


def card_of(record: Record, number: int, place: Place) -> Card:
    card = Card(number, printable(os.path.basename(place.path)), printable(str(place)))
    if isinstance(record, bytes):
        if picture := pictures.encoded(record, _PICTURE_SIDE):
            card.drawings.append(Drawing("record", picture.caption, picture))
        else:
            card.outline = "\n".join(outline(record, 64, lines=60))
        return card
    turns = conversation(record)
    card.turns = [(name, _prose(text)) for name, text in list(turns.items())[-_MAX_DRAWN:]]
    for name, value in _opened(record):
        if name in turns:
            continue
        if len(card.drawings) < _MAX_DRAWN and (drawing := _drawing(name, value, record)):
            card.drawings.append(drawing)
        elif len(card.fields) < _MAX_FIELDS:
            card.fields.append(_field(printable(name), value))
    _add_boxes(card.drawings, record)
    return card


def _opened(record: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """The features, with `{bytes, path}` as its bytes, and a struct that holds a picture apart."""
    for name, stored in record.items():
        value = _content(stored)
        if isinstance(value, dict) and any(_drawing("", _content(v), {}) for v in value.values()):
            yield from _opened(value, f"{above}{name}/")
        else:
            yield f"{above}{name}", value


def _content(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(_content, value))
    is_file = isinstance(value, dict) and {*value, "path"} == {"bytes", "path"}
    return value["bytes"] if is_file and value["bytes"] is not None else value


def _add_boxes(drawings: list[Drawing], record: Mapping[str, Any]) -> None:
    """Boxes belong to the main image, not to a mask or a depth map beside it."""
    stills = [(at, drawing.picture) for at, drawing in enumerate(drawings) if drawing.picture]
    main = [still for still in stills if drawings[still[0]].name in ("image", "image/encoded")]
    for at, picture in (main or stills)[:1]:
        boxed = replace(picture, boxes=boxes_of(record, picture.size))
        drawings[at] = replace(drawings[at], picture=boxed)


def _drawing(name: str, value: Any, record: Mapping[str, Any]) -> Drawing | None:
    shown = printable(name)
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, bytes):
        picture = pictures.encoded(value, _PICTURE_SIDE) or _raw_picture(name, value, record)
        return Drawing(shown, picture.caption, picture) if picture else None
    if not isinstance(value, list | np.ndarray) or len(value) < 2:
        return None
    if isinstance(value, list):
        value = [step[0] if _is_single(step) else step for step in value]
        if frames := _frames(value):
            return Drawing(
                shown, f"{counted(len(value), 'frame')}, {frames[0][1].caption}", None, frames
            )
    matrix = _matrix(value)
    return None if matrix is None or name.endswith("bbox") else _plot(shown, matrix)


def _is_single(step: Any) -> bool:
    return isinstance(step, list | np.ndarray) and len(step) == 1


def _frames(steps: list[Any]) -> list[tuple[int, Picture]]:
    chosen = np.unique(np.linspace(0, len(steps) - 1, _FRAMES).round().astype(int)).tolist()
    found = (
        (at, pictures.encoded(steps[at], _FRAME_SIDE))
        for at in chosen
        if isinstance(steps[at], bytes)
    )
    return [(at, picture) for at, picture in found if picture]


def _raw_picture(name: str, data: bytes, record: Mapping[str, Any]) -> Picture | None:
    """Unencoded pixels, if features beside them give a shape that fits exactly."""
    folder = name[: name.rfind("/") + 1]
    sides = record.get(f"{folder}shape")
    if not isinstance(sides, np.ndarray):
        sides = [record.get(f"{folder}{side}") for side in ("height", "width")]
    if len(sides) < 2 or not all(
        isinstance(side, int | np.integer) and side > 7 for side in sides[:2]
    ):
        return None
    height, width = int(sides[0]), int(sides[1])
    channels, rest = divmod(len(data), height * width)
    declared = sides[2] if len(sides) == 3 else record.get(f"{folder}depth", channels)
    if rest or not 1 <= channels <= 16 or not np.array_equal(channels, declared):
        return None
    pixels = np.frombuffer(data, np.uint8).reshape(height, width, channels)
    return pictures.from_pixels(pixels, _PICTURE_SIDE, f"raw uint8 {pixels.shape}")


def _matrix(value: Any) -> npt.NDArray[Any] | None:
    """Numbers of one shape at each step. Bytes of one length count: they are quantised ones."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "fiu" else None
    first = value[0]
    if isinstance(first, bytes) and len(first) >= 16 and sniff.kind_of(first) == "binary":
        if all(isinstance(step, bytes) and len(step) == len(first) for step in value):
            return np.frombuffer(b"".join(value), np.uint8).reshape(len(value), -1)
    elif isinstance(first, np.ndarray | np.number) and all(
        isinstance(step, type(first)) and step.shape == first.shape for step in value
    ):
        return _matrix(np.stack(value))
    return None


def _plot(name: str, array: npt.NDArray[Any]) -> Drawing | None:
    caption = f"{array.dtype} {array.shape}"
    if not array.size or "/bbox/" in name:
        return None
    is_picture = array.ndim == 3 and min(array.shape[:2]) > 7 and array.shape[2] <= 4
    if is_picture and array.dtype == np.uint8:
        return Drawing(name, caption, pictures.from_pixels(array, _PICTURE_SIDE, caption))
    matrix = array.reshape(len(array), math.prod(array.shape[1:]))
    if matrix.shape[1] > _MAX_LINES:
        return Drawing(name, caption, heat=pictures.heat_map(matrix))
    # Whole numbers in a list are mostly ids, and a line through ids means nothing.
    is_signal = array.dtype.kind == "f" or (len(array) > 4000 and array.min() < 0)
    if is_signal and array.size >= 8 and array.min() != array.max():
        lines = charts.lines(matrix)
        return Drawing(name, caption, lines=lines) if lines else None
    return None


def _field(name: str, value: Any) -> Field:
    if isinstance(value, Label):
        return Field(name, printable(value.name), "label")
    if _is_constant(value):
        first = _field(name, value[0])
        return replace(first, text=f"{first.text}  ({len(value):,} times)")
    text = as_text(value) if isinstance(value, bytes) else value
    if isinstance(text, str) and text:
        return Field(name, _prose(text), "text")
    return Field(name, "" if value is None else preview(value, 160), "code")


def _is_constant(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and len(value) > 3 and bool((value == value[0]).all())
    return is_repeated(value)


def _prose(text: str) -> str:
    return printable(shortened(text, _MAX_TEXT), keep="\n\t")
