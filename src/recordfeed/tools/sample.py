"""A uniform random sample of the records, without replacement."""

from __future__ import annotations

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.target import Target
from recordfeed.dataset.write import Written
from recordfeed.source.views.selection import Bits
from recordfeed.source.views.subset import Selected
from recordfeed.tools.convert import Job, convert
from recordfeed.tools.overwrite import refuse_to_overwrite
from recordfeed.tools.size import damaged_numbers

_CHUNK = 1 << 24


def choose(dataset: Dataset, count: int, seed: int | None) -> Ints:
    """The numbers of `count` whole records, or of all, ascending. Each choice is as likely."""
    rng = np.random.default_rng(None if seed is None else [seed, 1])  # apart from the shuffle's
    damaged = damaged_numbers(dataset)
    total = len(dataset) - len(damaged)
    ranks = np.sort(rng.choice(total, min(count, total), replace=False, shuffle=False))
    return ranks + np.searchsorted(damaged - np.arange(len(damaged)), ranks, "right")


def sample(dataset: Dataset, count: int, target: Target, seed: int | None) -> Written:
    """Write `count` records, or all if there are fewer, in a random order.

    They are chosen by number from the index, so memory does not grow with their size, and only
    they are read where the files allow that. TFRecord payloads are copied unchanged.
    """
    refuse_to_overwrite(dataset._source, target.names)  # before the index, which may take long
    numbers = choose(dataset, count, seed)
    chunks = np.split(numbers, np.searchsorted(numbers, range(0, len(dataset), _CHUNK)))
    subset = Selected(dataset._source, Bits.of_numbers(len(dataset), chunks))
    return convert(Job(dataset._with(subset), target, shuffle=True, seed=seed))
