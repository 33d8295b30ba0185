"""Counting bytes, retries and time for whoever asked for the work, on whichever thread it runs."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class _Mine(threading.local):
    meter: Meter | None = None


_mine = _Mine()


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
        before, _mine.meter = _mine.meter, self
        try:
            return function(*args)
        finally:
            _mine.meter = before


def count(name: str, amount: int = 1) -> None:
    if meter := _mine.meter:
        meter.add(name, amount)


def carried(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, counting to this thread's meter on whichever thread it runs."""
    return partial(meter.run, function) if (meter := _mine.meter) else function
