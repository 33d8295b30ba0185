"""Counting the records that reading would give."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.dataset.dataset import Dataset


class Size(NamedTuple):
    records: int
    files: int
    bytes: int


def size(dataset: Dataset) -> Size:
    """Unlike `len`, this leaves out the damaged records that reading would skip."""
    files = dataset._source.files
    records = len(dataset) - len(damaged_numbers(dataset))
    return Size(records, len(files), sum(file.size for file in files))


def damaged_numbers(dataset: Dataset) -> Ints:
    """The records that have a number, but that reading would skip."""
    source = dataset._source
    return source.hints.damaged() if source.options.skip else np.zeros(0, np.int64)
