"""Hands a File to pyarrow, so that all reading goes through storage and its checks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.meter import carried
from recordfeed.storage.files import File

_MAGIC_BYTES = 4
_SLACK_BYTES = 100  # pyarrow reads this far past a chunk, as old writers understated its size


class FileBytes:
    """The file as pyarrow sees it: ranges fetched together beforehand, and the rest on demand.

    pyarrow reports damage and failed I/O alike as OSError, so `failure` tells them apart.
    """

    closed = False

    def __init__(
        self, file: File, starts: Sequence[int] = (), held: Sequence[pa.Buffer] = ()
    ) -> None:
        """`held` has the bytes that are in hand already, from each of the ascending `starts` on."""
        self.failure: BaseException | None = None
        self._file = file
        self._read = carried(file.read)  # pyarrow may call from threads of its own
        self._position = 0
        self._starts, self._held = starts, held
        self._is_native = False

    @classmethod
    def fetched(cls, file: File, starts: Ints, stops: Ints) -> FileBytes:
        """For reading these ranges."""
        starts, stops = _merged(starts, stops)
        if is_front := len(starts) == 1 and starts[0] <= _MAGIC_BYTES:
            starts[0], stops[0] = 0, min(stops[0] + _SLACK_BYTES, file.size)
        places = list(accumulate((stops - starts).tolist(), initial=0))
        buffer = pa.allocate_buffer(places[-1])
        if len(starts):
            file.read_into(starts, stops, memoryview(buffer).cast("B"))
        source = cls(file, starts.tolist(), [buffer[at:stop] for at, stop in pairwise(places)])
        source._is_native = bool(is_front)
        return source

    def stream(self) -> pa.NativeFile:
        """The front of a file is read with no call into Python, and so no wait for the GIL."""
        return pa.BufferReader(self._held[0]) if self._is_native else pa.PythonFile(self, "r")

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
        if number := bisect_right(self._starts, start):
            first, held = self._starts[number - 1], self._held[number - 1]
            if stop - first <= held.size:
                return held.slice(start - first, stop - start)
        try:
            return self._read(start, stop)
        except BaseException as error:
            self.failure = error
            raise

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._file.size if size < 0 else size))


def _merged(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Ranges in ascending order, with those that touch or overlap made one."""
    if len(starts) and (starts[1:] == stops[:-1]).all() and starts[0] < stops[-1]:
        return starts[:1].copy(), stops[-1:].copy()
    keep = np.flatnonzero(stops > starts)
    if not len(keep):
        return keep, keep
    order = keep[np.argsort(starts[keep])]
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    gaps = starts[1:] > stops[:-1]
    return starts[np.append(True, gaps)], stops[np.append(gaps, True)]
