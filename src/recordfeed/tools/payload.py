"""An outline of a payload whose type is unknown: text, protobuf fields by number, or hex."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import islice

from recordfeed.core.progress import size_text
from recordfeed.core.varint import read_varint
from recordfeed.tools import sniff
from recordfeed.tools.preview import preview
from recordfeed.tools.wire import FIXED32, FIXED64, VARINT, wire_fields

_MAX_DEPTH = 12
# A message with this many well-formed fields is taken for one, unread to its end.
_MAX_FIELDS = 10_000
_REPEATS_SHOWN = 3

_Field = tuple[int, "int | float | memoryview"]


def outline(payload: bytes, width: int, lines: int | None) -> list[str]:
    """Lines that show `payload`. With `lines`, at most so many, and repeated fields are cut.

    Nothing on the wire says whether bytes are a string or a message, so that much is a guess.
    """
    fields = _fields(memoryview(payload))
    if not fields:
        return [preview(payload, width)]
    every = _lines(fields, width, depth=0, brief=lines is not None)
    shown = [f"<protobuf, {size_text(len(payload))}>", *islice(every, lines)]
    return shown if next(every, None) is None else [*shown, "…"]


def _lines(fields: list[_Field], width: int, depth: int, brief: bool) -> Iterator[str]:
    indent = "  " * depth
    repeats = 0
    for at, (number, value) in enumerate(fields):
        repeats = repeats + 1 if at and fields[at - 1][0] == number else 1
        if brief and repeats > _REPEATS_SHOWN:
            if at + 1 == len(fields) or fields[at + 1][0] != number:
                yield f"{indent}{number}: … {repeats - _REPEATS_SHOWN:,} more"
        elif not isinstance(value, memoryview):
            yield f"{indent}{number}: {value}"
        elif depth < _MAX_DEPTH and (inner := _fields(value)):
            yield from _message(number, inner, width, depth, brief)
        else:
            yield f"{indent}{number}: {preview(bytes(value), width)}"
    if len(fields) == _MAX_FIELDS:
        yield f"{indent}…"


def _message(
    number: int, fields: list[_Field], width: int, depth: int, brief: bool
) -> Iterator[str]:
    """A nested message: on one line if that fits, as it does for most."""
    indent = "  " * depth
    lines = _lines(fields, width, depth + 1, brief)
    first = list(islice(lines, width // 4))
    joined = f"{indent}{number} {{ {'  '.join(line.strip() for line in first)} }}"
    if len(joined) <= width:
        yield joined
        return
    yield f"{indent}{number} {{"
    yield from first
    yield from lines
    yield f"{indent}}}"


def _fields(data: memoryview) -> list[_Field] | None:
    """The fields of `data`, or None if it is more likely something else than a message."""
    start = bytes(data[:256])
    kind = sniff.kind_of(start)
    if kind not in ("text", "binary") or (kind == "text" and start.decode().isprintable()):
        return None
    try:
        found = islice(wire_fields(data), _MAX_FIELDS)
        fields = [(number, _value(wire_type, value)) for number, wire_type, value, _ in found]
    except ValueError:
        return None
    return fields if all(0 < number < 1 << 29 for number, _ in fields) else None


def _value(wire_type: int, stored: memoryview) -> int | float | memoryview:
    if wire_type == VARINT:
        value, _ = read_varint(stored)
        return value - (value >> 63 << 64)
    if wire_type == FIXED64:
        return float(*struct.unpack("<d", stored))
    if wire_type == FIXED32:
        return float(f"{struct.unpack('<f', stored)[0]:.7g}")
    return stored
