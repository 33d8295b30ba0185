"""The table of a file's chunks, which an index stores as that file's marks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recordfeed.core.arrays import Array, Ints, bounds_of
from recordfeed.formats.records.container import Part
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.marks import Marks
from recordfeed.formats.riegeli.chunks import Chunks
from recordfeed.storage.files import File


@dataclass(frozen=True, eq=False)
class Table:
    """There may be a chunk for each record, so the numbers are of the smallest type that will do.

    `firsts` has the number of each chunk's first record, and then that of the record after all.
    """

    file: File
    starts: Array
    stops: Array
    firsts: Array

    @classmethod
    def of(cls, file: File, starts: Ints, stops: Ints, counts: Ints, first: int = 0) -> Table:
        """Raises ValueError unless the chunks lie in the file, and have room for their records."""
        fits = (counts <= stops - starts) & (starts < stops) & (stops <= file.size)
        if not fits.all():
            raise ValueError("the chunks do not fit the file")
        kind = np.min_scalar_type(file.size + first)  # a record takes a byte or more
        firsts = bounds_of(counts).astype(kind) + kind.type(first)
        if len(starts) and (starts[1:] == stops[:-1]).all():
            bounds = np.append(starts.astype(kind), stops[-1:].astype(kind))
            return cls(file, bounds[:-1], bounds[1:], firsts)
        return cls(file, starts.astype(kind), stops.astype(kind), firsts)

    @classmethod
    def stored(cls, part: Part, index: Index, number: int) -> Table:
        try:
            marks = Marks.from_bytes(index.stored_marks(number))
            if marks.counts.sum() != index.entries[number].records:
                raise ValueError("the chunks do not hold the records")
            return cls.of(part.file, marks.starts, marks.stops, marks.counts, part.first or 0)
        except ValueError as error:
            raise index.damaged() from error

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def nbytes(self) -> int:
        return self.firsts.nbytes * (3 if self.starts.base is None else 2)

    def chunks(self, which: Ints) -> Chunks:
        columns = self.starts, self.stops, self.firsts, self.firsts[1:]
        starts, stops, firsts, nexts = (column[which].astype(np.int64) for column in columns)
        return Chunks(self.file, starts, stops, firsts, nexts - firsts)

    def holding(self, records: Ints) -> Ints:
        """The chunk of each record."""
        return self.firsts.searchsorted(records.astype(self.firsts.dtype), "right") - 1

    def between(self, start: int, stop: int | None) -> range:
        """The chunks that begin in these bytes."""
        edges = np.minimum([start, self.file.size if stop is None else stop], self.file.size)
        return range(*self.starts.searchsorted(edges.astype(self.starts.dtype)))


def marks_of(found: Sequence[Chunks]) -> Marks:
    """Of those chunks that hold records."""
    columns = [np.stack([c.counts, c.starts, c.stops])[:, c.counts > 0] for c in found]
    counts, starts, stops = np.concatenate([np.empty((3, 0), np.int64), *columns], axis=1)
    return Marks(counts, starts, stops, np.empty((0, 2), np.int64))
