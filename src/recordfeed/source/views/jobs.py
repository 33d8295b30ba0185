"""How the ascending rows that a regrouping loads are shared out. Pure arithmetic."""

from __future__ import annotations

import numpy as np

from recordfeed.core.arrays import Ints, bounds_of
from recordfeed.source.protocol import Layout

# Records are in memory twice while their values are picked, so few are read at once.
_GROUP_BYTES = 8 << 20
# Forward-only spans that follow each other go to one thread, up to about this much.
_JOB_BYTES = 32 << 20


def in_groups(rows: Ints, starts: Ints, stops: Ints, nbytes: Ints, threads: int) -> list[Ints]:
    """Rows whose records are read at once. A run of rows that share some is cut only if long."""
    is_new = np.diff(starts, prepend=-1) > 0
    reach = np.maximum.accumulate(bounds_of(nbytes * is_new)[:-1] * is_new)
    run = np.maximum.accumulate(reach * (starts >= np.append(0, stops[:-1])))
    # The records at such a cut are read twice, which is worth it only to keep the threads busy.
    long = min(max(int(reach[-1]) // threads + 1, _GROUP_BYTES), 4 * _GROUP_BYTES)
    is_cut = np.diff(run // _GROUP_BYTES) | np.diff((reach - run) // long)
    return np.split(rows, np.flatnonzero(is_cut) + 1)


def by_span(rows: Ints, layout: Layout) -> list[Ints]:
    """The rows of each span, with those of short spans together where they run on unbroken."""
    spans = np.searchsorted(layout.bounds, rows, "right") - 1
    firsts = np.flatnonzero(np.diff(spans, prepend=-1))
    is_far = np.diff(bounds_of(layout.nbytes[spans[firsts]])[:-1] // _JOB_BYTES) > 0
    cuts = firsts[1:]
    return np.split(rows, cuts[is_far | (rows[cuts] > rows[cuts - 1] + 1)])
