"""Hands a File to pyarrow, so that all reading goes through storage and its checks."""

from __future__ import annotations

from bisect import bisect_right

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.meter import carried
from recordfeed.storage.files import File

_NONE: Ints = np.zeros(0, np.int64)


class FileBytes:
    """The file as pyarrow sees it: ranges fetched together beforehand, and the rest on demand.

    pyarrow reports damage and failed I/O alike as OSError, so `failure` tells them apart.
    """

    closed = False

    def __init__(self, file: File, starts: Ints = _NONE, stops: Ints = _NONE) -> None:
        starts, stops = _merged(starts, stops)
        self.failure: BaseException | None = None
        self._file = file
        self._read = carried(file.read)  # pyarrow may call from threads of its own
        self._position = 0
        self._starts, self._stops = starts.tolist(), stops.tolist()
        self._places = np.concatenate([[0], np.cumsum(stops - starts)]).tolist()
        self._held = pa.allocate_buffer(self._places[-1])
        if len(starts):
            file.read_into(starts, stops, memoryview(self._held).cast("B"))

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def close(self) -> None:
        pass

    def tell(self) -> int:
        return self._position

    def read_buffer(self, size: int) -> pa.Buffer | bytes:
        start = min(self._position, self._file.size)
        self._position = stop = min(start + size, self._file.size)
        held = bisect_right(self._starts, start) - 1
        if held >= 0 and stop <= self._stops[held]:
            return self._held.slice(self._places[held] + start - self._starts[held], stop - start)
        try:
            return self._read(start, stop)
        except BaseException as error:
            self.failure = error
            raise

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._file.size if size < 0 else size))


def _merged(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Ranges in ascending order, with those that touch or overlap made one."""
    keep = np.flatnonzero(stops > starts)
    if not len(keep):
        return keep, keep
    order = keep[np.argsort(starts[keep])]
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    gaps = starts[1:] > stops[:-1]
    return starts[np.append(True, gaps)], stops[np.append(gaps, True)]
