"""Packing sized things into groups, such as files or row groups into partitions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def pack(sized: Iterable[tuple[T, int]], limit: int) -> Iterator[list[T]]:
    """Consecutive groups of at most `limit`, or of one thing that is larger.

    A thing of no size never starts a group. Saved states depend on where partitions end.
    """
    group: list[T] = []
    held = 0
    for thing, size in sized:
        if held and size and held + size > limit:
            yield group
            group, held = [], 0
        group.append(thing)
        held += size
    if group:
        yield group
