"""The fields of a protobuf message whose type need not be known."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from recordfeed.core.varint import read_varint

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {FIXED64: 8, FIXED32: 4}

Data = TypeVar("Data", bytes, memoryview)


def wire_fields(message: Data) -> Iterator[tuple[int, int, Data, Data]]:
    """Each field's number, wire type, value and whole bytes. Raises ValueError at a bad one."""
    end = 0
    while (start := end) < len(message):
        tag, at = read_varint(message, start)
        if (wire_type := tag & 7) == VARINT:
            _, end = read_varint(message, at)
        elif wire_type == DELIMITED:
            size, at = read_varint(message, at)
            end = at + size
        elif wire_type in _FIXED_BYTES:
            end = at + _FIXED_BYTES[wire_type]
        else:
            raise ValueError(f"a field has the wire type {wire_type}")
        if end > len(message):
            raise ValueError("a field runs past the end of its message")
        yield tag >> 3, wire_type, message[at:end], message[start:end]
