"""Changing bytes values inside an Example or a SequenceExample, and none of its other bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from recordfeed.core.varint import read_varint, varint

Change: TypeAlias = Callable[[bytes], bytes]

_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_VARINT, _DELIMITED = 0, 2


def spliced(payload: bytes, changes: Mapping[str, Change]) -> bytes:
    """The payload with each value of these features changed. Raises ValueError if it is neither."""

    def entry(depth: int) -> Change:
        def change(message: bytes) -> bytes:
            names = [value for number, _, value in _fields(message) if number == 1 and value]
            of_value = changes.get(names[-1].decode(errors="replace") if names else "")
            return _changed(message, {2: _below(depth, of_value)}) if of_value else message

        return change

    # Features and FeatureLists are maps. Below an entry, field 1 leads to the bytes at each level:
    # Feature and BytesList, with a FeatureList above them in a sequence.
    return _changed(payload, {1: _below(1, entry(2)), 2: _below(1, entry(3))})


def _below(depth: int, change: Change) -> Change:
    return (lambda message: _changed(message, {1: _below(depth - 1, change)})) if depth else change


def _changed(message: bytes, changes: Mapping[int, Change]) -> bytes:
    parts = []
    for number, whole, value in _fields(message):
        new = changes[number](value) if value is not None and number in changes else value
        if new is None or new == value:
            parts.append(whole)
        else:
            parts += [varint(number << 3 | _DELIMITED), varint(len(new)), new]
    return b"".join(parts)


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes | None]]:
    """Each field's number, all of its bytes and, if it is delimited, its value."""
    at = 0
    while (start := at) < len(message):
        tag, at = read_varint(message, at)
        value, kind = None, tag & 7
        if kind in (_VARINT, _DELIMITED):
            size, at = read_varint(message, at)
            if kind == _DELIMITED:
                value, at = message[at : at + size], at + size
        else:
            at += _FIXED_BYTES.get(kind, len(message))
        if at > len(message):
            raise ValueError("a field runs past the end of its message")
        yield tag >> 3, message[start:at], value
