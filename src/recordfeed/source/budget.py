"""What a reader may hold in memory, and loads that stop when records outweigh their estimate."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# For the open row groups of a whole feed, however many sources and lanes it reads.
OPEN_BYTES = 512 << 20


class Budget(NamedTuple):
    """A reader's part of the memory. A view passes it on to its parent's reader.

    Attributes:
        spans: How many forward-only spans are read side by side.
        open_bytes: What the reader may keep between loads, to go on in those spans.
        weigh: To be told the size of each few megabytes that a load keeps. It may raise.
    """

    spans: int = 1
    open_bytes: int = OPEN_BYTES
    weigh: Callable[[int], None] = lambda _: None


ALONE = Budget()  # of a reader that shares with no other


class _Overweight(Exception):
    pass


class Scale:
    """Weighs one load at a time. Loads are planned by mean sizes, which may be far off."""

    def __init__(
        self,
        limit_bytes: float,
        warn: Callable[[], None] | None = None,
        gave_up: Callable[[int], None] = lambda _: None,
    ) -> None:
        """A load over the limit is made smaller or, given `warn`, goes on after a call to that.

        Each time that a load is made smaller, `gave_up` is told how many have been.
        """
        self._gave_up = gave_up
        self._failures = 0
        self._limit = limit_bytes
        self._warn = warn
        self._room = self._total = 0.0
        self._share = 1.0

    def weigh(self, nbytes: int) -> None:
        self._total += nbytes
        if self._total > self._room:
            if self._warn is None:
                raise _Overweight
            self._warn()

    def fitted(self, load: Callable[[int], T], planned: int, left: float = math.inf) -> T:
        """`load` of the planned count, or of as many as stay within the limit.

        A load that is light because only a few records are `left` is no reason to try more.
        """
        while True:
            count = max(int(planned * self._share), 1)
            self._total, self._room = 0, self._limit if count > 1 else math.inf
            try:
                loaded = load(count)
            except _Overweight:
                self._share = count / planned / 8  # steeply, as each failure wastes a load
                self._failures += 1
                self._gave_up(self._failures)
                continue
            if self._share < 1 and count <= left:
                growth = min(2, 0.75 * self._limit / max(self._total, 1))
                self._share = min(1, growth * max(self._share, 1 / planned))
            return loaded
