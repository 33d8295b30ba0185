"""Counting bytes, retries and time for whoever asked for the work, on whichever thread it runs."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from recordfeed.core.pool import _current

T = TypeVar("T")

_mine = threading.local()
_of_pool: WeakKeyDictionary[Any, Meter] = WeakKeyDictionary()


class Meter:
    """Sums by name. Each thread adds to its own, so there is no lock to fork or pickle."""

    def __init__(self) -> None:
        self._by_thread: dict[int, dict[str, float]] = {}

    def add(self, name: str, amount: float) -> None:
        sums = self._by_thread.setdefault(threading.get_ident(), {})
        sums[name] = sums.get(name, 0) + amount

    def totals(self) -> Mapping[str, float]:
        totals: Counter[str] = Counter()
        for sums in list(self._by_thread.values()):
            totals.update(sums.copy())
        return totals

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function`. What storage counts in it, or in a map that it starts, comes here."""
        if pool := getattr(_current, "pool", None):
            _of_pool[pool] = self
        before, _mine.meter = getattr(_mine, "meter", None), self
        try:
            return function(*args)
        finally:
            _mine.meter = before


def count(name: str, amount: int = 1) -> None:
    if meter := _active():
        meter.add(name, amount)


def carried(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, counting to this thread's meter, for a thread that belongs to no map."""
    return partial(meter.run, function) if (meter := _active()) else function


def _active() -> Meter | None:
    meter, pool = getattr(_mine, "meter", None), getattr(_current, "pool", None)
    while pool and not meter:
        meter, pool = _of_pool.get(pool), pool.parent
    return meter
