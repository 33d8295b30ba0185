"""A size-capped memory of what was used last."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class LRU(Generic[T]):
    """Keeps values up to a total size, and always the newest. Thread-safe; pickles empty."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        # By process, since a fork may copy a held lock: one for the entries, one for each key.
        self._locks: dict[int, tuple[threading.Lock, WeakValueDictionary[Hashable, Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LRU, (self._limit,)

    def get(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        """The value under `key`. If there is none, one caller's `make` gives it, with its size."""
        with self._lock():
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
            making = self._locks[os.getpid()][1].setdefault(key, threading.Lock())
        with making:
            value, size = self._entries.get(key) or make()
            self.put(key, value, size)
        return value

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock():
            self._size += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size
            while self._size > self._limit and len(self._entries) > 1:
                self._size -= self._entries.popitem(last=False)[1][1]

    def pop(self, key: Hashable) -> T | None:
        with self._lock():
            value, size = self._entries.pop(key, (None, 0))
            self._size -= size
        return value

    def _lock(self) -> threading.Lock:
        if (pid := os.getpid()) not in self._locks:
            self._locks.setdefault(pid, (threading.Lock(), WeakValueDictionary()))
        return self._locks[pid][0]
