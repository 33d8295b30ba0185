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

    `first` is the number of the first record. `bounds` counts the records before each chunk, and
    then all. It is None if each chunk has one, as Grain wants.
    """

    file: File
    starts: Array
    stops: Array
    first: int
    bounds: Array | None

    @classmethod
    def of(cls, file: File, starts: Ints, stops: Ints, counts: Ints, first: int = 0) -> Table:
        """Raises ValueError unless the chunks lie in the file, and have room for their records."""
        fits = (counts <= stops - starts) & (starts < stops) & (stops <= file.size)
        if not fits.all():
            raise ValueError("the chunks do not fit the file")
        kind = np.min_scalar_type(file.size)  # a record takes a byte or more
        bounds = None if (counts == 1).all() else bounds_of(counts).astype(kind)
        if len(starts) and (starts[1:] == stops[:-1]).all():
            edges = np.append(starts.astype(kind), stops[-1:].astype(kind))
            return cls(file, edges[:-1], edges[1:], first, bounds)
        return cls(file, starts.astype(kind), stops.astype(kind), first, bounds)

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
        return self.starts.nbytes * (1 + (self.starts.base is None) + (self.bounds is not None))

    def firsts(self, which: Ints) -> Ints:
        """The number of each chunk's first record. For `len(self)`, that of the one after all."""
        return self.first + (which if self.bounds is None else self.bounds[which].astype(np.int64))

    def chunks(self, which: Ints) -> Chunks:
        starts, stops = (column[which].astype(np.int64) for column in (self.starts, self.stops))
        firsts = self.firsts(which)
        return Chunks(self.file, starts, stops, firsts, self.firsts(which + 1) - firsts)

    def holding(self, records: Ints) -> Ints:
        """The chunk of each record."""
        within = records - self.first
        if self.bounds is None:
            return within
        return self.bounds.searchsorted(within.astype(self.bounds.dtype), "right") - 1

    def between(self, start: int, stop: int | None) -> range:
        """The chunks that begin in these bytes."""
        edges = np.minimum([start, self.file.size if stop is None else stop], self.file.size)
        return range(*self.starts.searchsorted(edges.astype(self.starts.dtype)))


def marks_of(found: Sequence[Chunks]) -> Marks:
    """Of those chunks that hold records."""
    columns = [np.stack([c.counts, c.starts, c.stops])[:, c.counts > 0] for c in found]
    counts, starts, stops = np.concatenate([np.empty((3, 0), np.int64), *columns], axis=1)
    return Marks(counts, starts, stops, np.empty((0, 2), np.int64))
