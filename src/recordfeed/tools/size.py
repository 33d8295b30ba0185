"""Counting records, and building the index that makes it quick."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.pool import Map
from recordfeed.dataset.dataset import Dataset
from recordfeed.formats.registry import READ
from recordfeed.tools.overwrite import refuse_to_overwrite


class Size(NamedTuple):
    records: int
    files: int
    bytes: int


def size(dataset: Dataset) -> Size:
    """Unlike `len`, this leaves out the damaged records that reading would skip."""
    files = dataset._source.files
    records = len(dataset) - len(damaged_numbers(dataset))
    return Size(records, len(files), sum(file.size for file in files))


def index(dataset: Dataset, out: str | None = None, run: Map | None = None) -> Size:
    """Put the index in the cache, and at `out` if given. Damage raises first, unless skipped."""
    if out is not None:
        refuse_to_overwrite(dataset._source, [out])
    source, format = dataset._source, READ[dataset._source.stored_as]
    if format.has_index:  # of the files themselves: declared counts do not allow random access
        source = format.open(source.files, source.options, source.damage)
    format.build_index(source, run)
    found = size(Dataset(source))
    if out is not None:
        format.save_index(source, out)
    return found


def damaged_numbers(dataset: Dataset) -> Ints:
    """The records that have a number, but that reading would skip."""
    source = dataset._source
    return source.hints.damaged() if source.options.skip else np.zeros(0, np.int64)
