"""Reading one Bagz file. Its *limits* lie at its end, or beside it in `limits.<name>`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints, bounds_of, joined, runs_of
from recordfeed.core.damage import Place, corrupt
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job
from recordfeed.storage import zstd
from recordfeed.storage.codecs import suffixes_of
from recordfeed.storage.files import File

LIMITS_AT_ONCE = 1 << 17
_PIECE_BYTES = 4 << 20


def is_bag_name(path: str) -> bool:
    """Nothing in its content marks a file as Bagz."""
    return suffixes_of(path) in (("bagz", ""), ("bag", ""))


class Bag:
    def __init__(self, file: File, is_compressed: bool) -> None:
        self._file, self._is_compressed = file, is_compressed
        self._table = table = file.beside(f"limits.{file.name}") or file
        self._end = int.from_bytes(table.read(max(table.size - 8, 0), table.size), "little")
        self._start = self._end if table is file else 0  # of the limits
        self.count, odd = divmod(table.size - self._start, 8)
        self._fits = not odd and self.count >= bool(table.size)
        self._fits &= table is file or self._end == file.size

    def limits(self, numbers: Ints) -> tuple[Ints, Ints] | None:
        """Where these ascending records start and stop; None if their limits are out of order."""
        wanted = np.union1d(numbers - 1, numbers)
        found, at = np.zeros(len(wanted), "<i8"), self._start + 8 * wanted[wanted >= 0]
        if not self._fits or numbers[-1] >= self.count:
            return None
        self._table.read_into(*joined(at, at + 8), found[-len(at) :].view(np.uint8))
        places = np.searchsorted(wanted, numbers)
        is_sound = found[0] >= 0 and found[-1] <= self._end and (found[1:] >= found[:-1]).all()
        return (found[places - 1], found[places]) if is_sound else None

    def damage(self) -> Piece | None:
        """A stand-in for the whole file, unless all its limits are sound: any may be wrong."""
        firsts = range(0, self.count, LIMITS_AT_ONCE)
        chunks = (np.arange(at, min(at + LIMITS_AT_ONCE, self.count)) for at in firsts)
        if self._fits and all(map(self.limits, chunks)):
            return None
        reason = "cannot be found, nor can the others: the file is cut, damaged or not Bagz"
        if self._table is not self._file:
            reason += f", or {self._table.name} beside it belongs to an older file"
        return Piece.lost(corrupt(Place(self._file.path, 0, 0), self._file.size, reason))

    def reads(self, numbers: Ints) -> Iterator[partial[list[Job]]]:
        """Each fetches a few megabytes of these records, and gives the jobs that unpack them."""
        if not (limits := self.limits(numbers)):
            raise self._file.changed()
        sizes = limits[1] - limits[0]
        is_huge = sizes > _native.MAX_RECORD_BYTES  # such a record is a read of its own
        reads = bounds_of(sizes)[:-1] // self._file.costs.read_bytes + is_huge.cumsum()
        for start, stop in runs_of(reads):
            yield partial(self._read, np.stack([a[start:stop] for a in (numbers, *limits)]))

    def _read(self, places: Ints) -> list[Job]:
        bounds = bounds_of(places[2] - places[1])
        if bounds[1] > _native.MAX_RECORD_BYTES:
            reason = f"claims {bounds[1]:,} bytes, and a record may have 2 GiB"
            return [partial(self._lost, places, reason)]
        data = _native.allocate(int(bounds[-1]))
        self._file.read_into(*joined(places[1], places[2]), data)
        sizes = zstd.stated_sizes(data, bounds) if self._is_compressed else np.diff(bounds)
        return [
            partial(self._unpack, places[:, a:b], data, bounds[a : b + 1], sizes[a:b])
            for a, b in runs_of(bounds_of(np.maximum(sizes, 0))[:-1] // _PIECE_BYTES)
        ]

    def _unpack(self, places: Ints, data: Bytes, bounds: Ints, sizes: Ints) -> list[Piece]:
        (numbers, starts, stops), path, half = places, self._file.path, len(sizes) // 2
        try:
            if self._is_compressed:
                frames, offsets = _native.frame(
                    *zstd.decompress_each(data[bounds[0] : bounds[-1]], sizes)
                )
            else:
                frames, offsets = _native.frame(data, bounds)
        except (OSError, ValueError, pa.ArrowException) as error:
            if half:
                front = self._unpack(places[:, :half], data, bounds[: half + 1], sizes[:half])
                return front + self._unpack(places[:, half:], data, bounds[half:], sizes[half:])
            return self._lost(places, f"cannot be unpacked ({error})")
        return [Piece(path, frames, offsets[:-1], starts, numbers, stops)]

    def _lost(self, places: Ints, reason: str) -> list[Piece]:
        number, start, stop = places[:, 0].tolist()
        return [Piece.lost(corrupt(Place(self._file.path, start, number), stop, reason), 1)]
