"""Counting records, and building the index that makes it quick."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.pool import Map
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.open import write_index
from recordfeed.formats.records.part import Part
from recordfeed.formats.records.source import RecordSource
from recordfeed.formats.tfds.source import TFDSSource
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
    if isinstance(dataset._source, TFDSSource):  # it has counts, but random access needs more
        records = dataset._source.parent
        parts = [Part(file) for file in records.files]
        dataset = Dataset(RecordSource(parts, records.options, records.damage))
    if isinstance(dataset._source, RecordSource):
        dataset._source.index(run)
        dataset._source.layout()
    found = size(dataset)
    if out is not None:
        write_index(dataset, out)
    return found


def damaged_numbers(dataset: Dataset) -> Ints:
    """The records that have a number but, as the index found, a payload that fails its checksum."""
    source = dataset._source
    if not (isinstance(source, RecordSource) and source.options.skip and source.options.check_crc):
        return np.zeros(0, np.int64)
    found = source.index()
    numbers = [
        first + note.number
        for first, entry in zip(found.bounds, found.entries, strict=False)
        for note in entry.notes
        if note.keeps_position and note.number is not None
    ]
    return np.array(numbers, np.int64)
