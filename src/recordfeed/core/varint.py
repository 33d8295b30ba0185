"""Protobuf's varints, for the few that Python meets. The native core has its own, for the many."""

from __future__ import annotations


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def read_varint(data: bytes | memoryview, at: int = 0) -> tuple[int, int]:
    """Its value, and the offset after it. Raises ValueError if it does not end."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value & (1 << 64) - 1, at + count + 1
    raise ValueError("a varint does not end")
