"""What comes before each payload: its length, and that length's checksum."""

from __future__ import annotations

from recordfeed import _native
from recordfeed.core.arrays import Bytes

HEADER = 12


def starts_with_header(head: bytes) -> bool:
    return len(head) >= HEADER and _native.header_length(head, 0) is not None


def stated_length(data: Bytes) -> int:
    return int.from_bytes(data[:8].data, "little")


def is_nearly_header(data: Bytes) -> bool:
    """Whether it begins with a header, but for up to two bytes of the length."""
    implied = _native.implied_length(data, 0).to_bytes(8, "little")
    return sum(a != b for a, b in zip(implied, bytes(data[:8]), strict=True)) <= 2
