"""Planning partitions: packing files or row groups into them, and what that may cost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from recordfeed.source.protocol import Source

T = TypeVar("T")

# A driver indexes this much in about the time that a cluster takes to start a job.
CHEAP_BYTES = 8 << 30
CHEAP_REMOTE_BYTES = 256 << 20


def is_cheap(source: Source) -> bool:
    """Whether one machine may as well read all of it, for its index and its exact schema."""
    limit = CHEAP_REMOTE_BYTES if any(file.remote for file in source.files) else CHEAP_BYTES
    return sum(file.size for file in source.files) <= limit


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
