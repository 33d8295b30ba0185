"""How far the threads may run ahead of the consumer, in bytes."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_SAMPLED = 8


@dataclass
class Entry:
    """A chunk that has been started. Whoever finishes it says so."""

    steps: int
    is_done: bool = False


class Backlog:
    """The chunks that an `ordered_map` holds: its last `ahead` items, less the one it asks for.

    Where there is no room, the map is given an empty item. That takes a place as a chunk would,
    and so holds the threads back without blocking one.
    """

    def __init__(self, ahead: int, limit_bytes: int, step_bytes: float) -> None:
        self.step_bytes = step_bytes
        self._limit_bytes = limit_bytes
        self._recent: deque[Entry | None] = deque(maxlen=ahead - 1)

    def admit(self, steps: int) -> Entry | None:
        """An entry for the map's next item, or None if that is to be empty."""
        entries = [entry for entry in self._recent if entry]
        # While the consumer's next chunk is not ready, work under way is needed and not counted.
        is_ahead = bool(entries) and entries[0].is_done
        held = sum(entry.steps for entry in entries if entry.is_done or is_ahead)
        has_room = not held or (held + steps) * self.step_bytes <= self._limit_bytes
        self._recent.append(Entry(steps) if has_room else None)
        return self._recent[-1]


def size_of(value: Any) -> float:
    """About how many bytes a batch holds, in whatever form a transform has given it."""
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()
    if isinstance(value, list):
        sample = value[:: len(value) // _SAMPLED + 1]
        return sum(map(size_of, sample)) * len(value) / max(len(sample), 1)
    if isinstance(value, Mapping | tuple):
        return sum(map(size_of, value.values() if isinstance(value, Mapping) else value))
    if hasattr(value, "__dataclass_fields__"):  # a Ragged too
        return sum(size_of(getattr(value, name, None)) for name in value.__dataclass_fields__)
    try:
        return int(value.nbytes)
    except Exception:  # it has no size, or will not tell it, as a sparse tensor will not
        return 8
