"""Places in compressed streams that readers keep between reads, within one allowance a process."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from recordfeed.core.lru import LRU

T = TypeVar("T")

ALLOWANCE = 128 << 20
# About what one takes when its reads are small, as they are when many are open.
CURSOR_BYTES = 256 << 10


class _Box(Generic[T]):
    def __init__(self, cursor: T | None) -> None:
        self.cursor = cursor


_boxes: LRU[object] = LRU(ALLOWANCE)


class Cursors(Generic[T]):
    """One reader's cursors. They go with it, or sooner if newer ones need the allowance."""

    def __init__(self) -> None:
        self._boxes: WeakValueDictionary[Hashable, _Box[T]] = WeakValueDictionary()
        self._kept: set[Hashable] = set()

    def put(self, key: Hashable, cursor: T, nbytes: int) -> None:
        self._boxes[key] = box = _Box(cursor)
        self._kept.add(key)
        _boxes.put(box, box, nbytes)

    def take(self, key: Hashable) -> tuple[T | None, bool]:
        """The cursor, if there is one; and whether one was put here and has been pushed out."""
        box, was_kept = self._boxes.pop(key, None), key in self._kept
        self._kept.discard(key)
        _boxes.pop(box)
        return (box.cursor, False) if box else (None, was_kept)

    def __del__(self) -> None:
        # The boxes only grow old, since a collection may run while the LRU's lock is held.
        for box in list(self._boxes.values()):
            box.cursor = None
