"""Changing bytes values inside an Example or a SequenceExample, and none of its other bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from recordfeed.core.varint import varint
from recordfeed.tools.wire import DELIMITED, wire_fields

Change: TypeAlias = Callable[[bytes], bytes]


def spliced(payload: bytes, changes: Mapping[str, Change]) -> bytes:
    """The payload with each value of these features changed. Raises ValueError if it is neither."""

    def entry(depth: int) -> Change:
        def change(message: bytes) -> bytes:
            fields = wire_fields(message)
            names = [value for n, kind, value, _ in fields if (n, kind) == (1, DELIMITED) and value]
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
    for number, kind, value, whole in wire_fields(message):
        new = changes[number](value) if kind == DELIMITED and number in changes else value
        parts += [whole] if new == value else [varint(number << 3 | kind), varint(len(new)), new]
    return b"".join(parts)
