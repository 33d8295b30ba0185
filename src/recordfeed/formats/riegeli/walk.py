"""Finding a file's chunks with no table of them, by going from each header to the next."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, bounds_of
from recordfeed.core.damage import Place, corrupt
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Part
from recordfeed.formats.riegeli.chunks import BLOCK_BYTES, Chunks
from recordfeed.formats.riegeli.footer import MOST_PADDING, footer_start, is_ending

# Chunks with the bytes that they take, or the stand-in for a gap.
Found: TypeAlias = tuple[Chunks, Bytes] | Piece

_HEADER_BYTES = 64  # at most, with a block header in it
_BAD_HEADER = "is in a chunk whose header is damaged"
_NO_FOOTER = ", and the ArrayRecord footer that counts the records is lost or damaged"


class Walk:
    """One pass over a part. An ArrayRecord comes here only if it has lost its footer."""

    def __init__(self, part: Part, is_array_record: bool) -> None:
        self._file, self._stop = part.file, part.stop
        self._at, self._number = part.start, part.first or 0
        self._footer = footer_start(part.file) if part.stop is None else None
        self._is_array_record = is_array_record or self._footer is not None

    def __iter__(self) -> Iterator[Found]:
        size = self._file.size
        stop = size if self._stop is None else self._stop
        while self._at < stop:
            data = self._read(min(self._at + self._file.costs.read_bytes, stop))
            bounds, counts = _native.walk_chunks(data, self._at)
            if not len(counts) or bounds[1] > size:
                is_cut = len(counts) or size - self._at < _HEADER_BYTES
                if is_cut or (after := self._next_chunk()) >= size:
                    yield self._gap(size, "is cut" if is_cut else _BAD_HEADER)
                    return
                yield self._gap(after, _BAD_HEADER)
                continue
            whole = max(int(bounds.searchsorted(self._at + len(data), "right")) - 1, 1)
            if bounds[1] > self._at + len(data):
                data = self._read(int(bounds[1]))
            firsts = self._number + bounds_of(counts[: whole - 1])
            chunks = Chunks(
                self._file, bounds[:whole], bounds[1 : whole + 1], firsts, counts[:whole]
            )
            ending = self._ending(chunks, data)
            if chunks := chunks[:ending]:
                yield chunks, data[: chunks.stops[-1] - self._at]
                self._at = int(chunks.stops[-1])
                self._number += int(chunks.counts.sum())
            if ending is not None:
                self._is_array_record = True
                break
        if not size:
            yield self._gap(0, "is missing: the file is empty")
        elif self._is_array_record and self._stop is None:
            yield self._gap(size, "may be missing")

    def _read(self, stop: int) -> Bytes:
        return np.frombuffer(self._file.read(self._at, stop), np.uint8)

    def _ending(self, chunks: Chunks, data: Bytes) -> int | None:
        """Which chunk ends an ArrayRecord's data, if any. Only padding follows such a one."""
        has_records = chunks.counts > 0
        is_near = chunks.stops >= self._file.size - BLOCK_BYTES - MOST_PADDING
        may_end = has_records & ~np.append(has_records[1:], False)
        for n in np.flatnonzero(may_end & (is_near | self._is_array_record)).tolist():
            start, stop = int(chunks.starts[n]), int(chunks.stops[n])
            stored = data[start - self._at : stop - self._at]
            if (start == self._footer and is_near[n]) or is_ending(chunks[n : n + 1], stored):
                return int(n)
        return None

    def _next_chunk(self) -> int:
        """After a damaged header. A search for one could find the chunks inside a record."""
        step = self._file.costs.read_bytes
        for start in range(self._at - self._at % BLOCK_BYTES, self._file.size, step):
            found = _native.find_chunk(self._file.read(start, start + step), start, self._at)
            if found is not None:
                return found
        return self._file.size

    def _gap(self, stop: int, reason: str) -> Piece:
        if self._is_array_record and stop == self._file.size:
            reason += _NO_FOOTER
        start, self._at = self._at, stop
        return Piece.lost(corrupt(Place(self._file.path, start, self._number), stop, reason))
