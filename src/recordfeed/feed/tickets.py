"""Which number of which source's stream stands at each position of a mix. Pure arithmetic.

`mix.py` says what quotas, tickets and streams are.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Ints, bounds_of, ranges


def tickets(quotas: Ints, lanes: int, lane: int, indexes: Ints, key: int | None) -> Ints:
    """The ticket at each of these indexes of a lane.

    The k-th of a source's n tickets in the lane is due at time (k + phase) / n, and the lane
    holds its tickets in order of time. Only those near the indexes need to be sorted.
    """
    bounds, passed, source, nth = _near(quotas, lanes, lane, indexes, key)
    chosen = indexes - passed.sum()
    return np.asarray((bounds[source[chosen]] + nth[chosen]) * lanes + lane)


def next_tickets(quotas: Ints, lanes: int, lane: int, index: int, key: int | None) -> Ints:
    """Each source's first ticket in a lane from this index on, were its quota without end."""
    bounds, passed, source, _ = _near(quotas, lanes, lane, np.array([index]), key)
    used = passed + np.bincount(source[: index - passed.sum()], minlength=len(quotas))
    return np.asarray((bounds[:-1] + used) * lanes + lane)


def _near(
    quotas: Ints, lanes: int, lane: int, indexes: Ints, key: int | None
) -> tuple[Ints, Ints, Ints, Ints]:
    """The bounds of the sources' tickets in a lane, how many of each lie well before these
    indexes, and then the source and the k of each ticket that follows, until well after them.
    """
    bounds = (bounds_of(quotas) - lane + lanes - 1) // lanes
    counts, sources, size = np.diff(bounds), len(quotas), max(bounds[-1], 1)
    phase = np.full(sources, 0.5)
    if key is not None:
        phase = _native.permute(np.arange(sources), 1 << 32, key) / (1 << 32)
    early, late = indexes.min() - sources - 1, indexes.max() + sources + 2
    low, high = (
        np.clip(np.ceil(counts * (index / size) - phase).astype(np.int64), 0, counts)
        for index in (early, late)
    )
    source = np.repeat(np.arange(sources), high - low)
    nth = ranges(low, high - low)
    due = np.argsort((nth + phase[source]) / counts[source], kind="stable")
    return bounds, low, source[due], nth[due]


class Rest(NamedTuple):
    """What is left of a stream: some ascending `gaps`, and every number from `front` on.

    Lanes do not keep exactly in step, so a mix that stops inside an epoch leaves a few gaps.
    """

    front: int = 0
    gaps: Ints = np.zeros(0, np.int64)

    def split(self, nth: Ints) -> tuple[Ints, Ints]:
        """The numbers at these ascending places in what is left: the gaps, and the others."""
        count = np.searchsorted(nth, len(self.gaps))
        return self.gaps[nth[:count]], nth[count:] + (self.front - len(self.gaps))

    def after(self, count: int) -> Rest:
        """What is left once the first `count` are used."""
        return Rest(self.front + max(count - len(self.gaps), 0), self.gaps[count:])

    def after_lanes(self, nexts: Ints) -> Rest:
        """The same, once each lane has used the places before its own next, a lane count apart."""
        lanes = len(nexts)
        reach = max(int(nexts.max()) - lanes + 1, 0)
        by_remainder = nexts[np.argsort(nexts % lanes)]
        places = np.arange(nexts.min(), reach)
        front, later = self.after(reach)
        passed_over = self.split(places[places >= by_remainder[places % lanes]])
        return Rest(front, np.concatenate([*passed_over, later]))
