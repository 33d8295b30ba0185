"""A size-capped memory of what was used last."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps values up to `limit` bytes, and always the newest. Thread-safe; pickles empty."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy a held lock

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._limit,)

    def get(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        """The value under `key`. If there is none, `make` gives it, with its size."""
        lock = self._locks.setdefault(os.getpid(), threading.Lock())
        with lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
        made = make()
        with lock:
            if self._entries.setdefault(key, made) is made:
                self._size += made[1]
            while self._size > self._limit and len(self._entries) > 1:
                self._size -= self._entries.popitem(last=False)[1][1]
        return made[0]
