"""What `Feed.stats` gives: whether the feed keeps up, and where its time goes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from recordfeed.core.progress import size_text

# Every epoch waits for its first batch, and handing out one that is ready takes a little time too.
_KEEPS_UP = 0.1
_REMEDIES = {
    "read": 'open remote data with cache_bytes=, rewrite a slow codec with "recordfeed convert", '
    'or, if you use shuffle="global", pass shuffle=True',
    "decode": "select() fewer columns, or open with more threads=",
    "transform": "open with more threads=, or, if the transform holds the GIL, use "
    "integrations.torch.DataLoader(num_workers=)",
}


@dataclass(slots=True)
class Usage:
    """What the consumer has taken, and its seconds spent waiting for batches and using them."""

    batches: int = 0
    records: int = 0
    waited: float = 0
    busy: float = 0

    def stats(self, totals: Mapping[str, float]) -> FeedStats:
        return FeedStats(
            self.batches,
            self.records,
            int(totals.get("bytes_read", 0)),
            int(totals.get("retries", 0)),
            self.waited / (self.waited + self.busy or 1),
            {stage: totals.get(stage, 0.0) for stage in _REMEDIES},
        )


@dataclass(frozen=True)
class FeedStats:
    """One process's figures since its feed was made. Print it for a verdict.

    Attributes:
        batches: How many were handed out.
        records: Their rows, without those that are false in `_valid`.
        bytes_read: From files and stores, read-ahead included, but not from the cache.
        retries: Requests to a store that failed and were made again.
        waiting: The share of the time inside loops that the consumer spent waiting for a batch.
        seconds: Spent on `read`, `decode` and `transform`, summed over threads and workers.
    """

    batches: int
    records: int
    bytes_read: int
    retries: int
    waiting: float
    seconds: dict[str, float]

    def __str__(self) -> str:
        return "\n".join(describe(self))


def describe(stats: FeedStats, verdict: bool = True) -> list[str]:
    """The lines of text. With no model to keep up with, there is no `verdict`, only advice."""
    if not stats.batches:
        return ["The feed has handed out no batch."]
    keeps_up = verdict and stats.waiting < _KEEPS_UP
    slowest = max(stats.seconds, key=stats.seconds.__getitem__)
    lines = [
        f"{stats.batches:,} batches, {stats.records:,} records, "
        f"{size_text(stats.bytes_read)} read, {stats.retries:,} retries",
        "Work on all threads: " + ", ".join(f"{k} {s:.2f} s" for k, s in stats.seconds.items()),
    ]
    if verdict:
        lines.append(
            f"The loop waited {stats.waiting:.0%} of the time, so the feed is "
            f"{'not ' if keeps_up else ''}the bottleneck."
        )
    if not keeps_up:
        lines.append(f"The slowest stage is {slowest}: {_REMEDIES[slowest]}.")
    return lines
