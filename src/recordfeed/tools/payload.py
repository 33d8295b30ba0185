"""An outline of a payload whose type is unknown: text, protobuf fields by number, or hex."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import islice

from recordfeed.core.progress import size_text
from recordfeed.core.varint import read_varint
from recordfeed.tools import sniff
from recordfeed.tools.preview import preview

_MAX_DEPTH = 12
# A message with this many well-formed fields is taken for one, unread to its end.
_MAX_FIELDS = 10_000
_REPEATS_SHOWN = 3
_FIXED = {1: struct.Struct("<d"), 5: struct.Struct("<f")}

_Field = tuple[int, "int | float | memoryview"]


def outline(payload: bytes, width: int = 100, lines: int | None = None) -> list[str]:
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
    fields: list[_Field] = []
    position = 0
    try:
        while position < len(data) and len(fields) < _MAX_FIELDS:
            tag, position = read_varint(data, position)
            value, position = _value(data, position, tag & 7)
            if not 0 < tag >> 3 < 1 << 29:
                return None
            fields.append((tag >> 3, value))
    except (ValueError, struct.error):
        return None
    return fields


def _value(data: memoryview, position: int, wire_type: int) -> tuple[int | float | memoryview, int]:
    if wire_type in _FIXED:
        layout = _FIXED[wire_type]
        (real,) = layout.unpack_from(data, position)
        return real if wire_type == 1 else float(f"{real:.7g}"), position + layout.size
    value, position = read_varint(data, position)
    if wire_type == 0:
        return value - (value >> 63 << 64), position
    if wire_type != 2 or value > len(data) - position:
        raise ValueError
    return data[position : position + value], position + value
