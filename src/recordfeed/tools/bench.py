"""How fast a feed runs when nothing consumes its batches."""

from __future__ import annotations

import time
from contextlib import closing
from typing import NamedTuple

from recordfeed.feed.feed import Feed
from recordfeed.feed.stats import FeedStats


class Speed(NamedTuple):
    """`records_per_second` counts from the first batch, which took `first_batch_seconds`."""

    first_batch_seconds: float
    records_per_second: float
    stats: FeedStats


def bench(feed: Feed, seconds: float) -> Speed:
    """Take batches for this long after the first, through as many epochs as that needs."""
    if not len(feed):
        return Speed(0, 0, feed.stats())
    started = time.perf_counter()
    with closing(feed.repeat()) as batches:
        next(batches)
        first, records = time.perf_counter(), feed.stats().records
        for _ in batches:
            if (took := time.perf_counter() - first) >= seconds:
                break
    stats = feed.stats()
    return Speed(first - started, (stats.records - records) / took, stats)
