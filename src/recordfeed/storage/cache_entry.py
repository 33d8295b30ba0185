"""One entry of the cache: its bytes, and then a checksum for each stretch of them."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from isal.isal_zlib import crc32

from recordfeed.core.lru import LRU
from recordfeed.core.pool import checkpoint

# Of this layout. It is in every name, so releases that share a folder never swap entries.
VERSION = 2
# So that a part of an entry can be checked alone.
_STRETCH = 256 << 10

_sound: LRU[set[int]] = LRU(1 << 18)  # by the identity of a file: the stretches that have passed


class Cached:
    """An open entry. Its `data` is mapped, outlives an eviction, and holds no descriptor."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = pa.memory_map(os.fsencode(path))
        self.identity = _identity(os.fstat(self.file.fileno()))
        size = self.file.size()
        self.stretches = range(max(size - 4, 0) // (_STRETCH + 4) + 1)
        self.data: pa.Buffer = self.file.read_buffer(max(size - 4 * len(self.stretches), 0))

    def was_altered(self) -> bool:
        """Whether something has written to the very file that is mapped. recordfeed never does."""
        with suppress(OSError):
            now = _identity(os.stat(self.path))
            return now != self.identity and now[:2] == self.identity[:2]
        return False

    def is_sound(self, ranges: Iterable[tuple[int, int]] | None) -> bool:
        """Whether these ranges, or all bytes, are as written. A process checks each only once."""
        passed = _sound.get(self.identity, lambda: (set(), len(self.stretches)))
        if len(passed) == len(self.stretches):
            return True
        fd, size = self.file.fileno(), self.data.size
        wanted = {self.stretches[-1]}  # which fails if the file was cut
        for start, stop in [(0, size)] if ranges is None else ranges:
            wanted.update(self.stretches[start // _STRETCH : -(-stop // _STRETCH)])
        for stretch in sorted(wanted - passed):
            if _checksum(fd, size, stretch) != os.pread(fd, 4, size + 4 * stretch):
                return False
            passed.add(stretch)
        return True

    def trust(self) -> None:
        """Take all of it for sound, since this process has just written it."""
        _sound.put(self.identity, set(self.stretches), len(self.stretches))


class Draft(io.BufferedWriter):
    """An entry being written. A `fill` may reword a failed write, so that is noted."""

    def __init__(self, path: Path, limit: int) -> None:
        super().__init__(io.FileIO(path, "x+"))
        self.path = path
        self.failure: OSError | None = None
        self.is_fill_to_blame = False
        self._limit = limit

    def fill(self, fill: Callable[[BinaryIO], object]) -> None:
        try:
            fill(self)
        except OSError:
            self.is_fill_to_blame = not self.failure
            raise
        self.flush()
        fd, size = self.fileno(), self.tell()
        self.write(b"".join(_checksum(fd, size, n) for n in range(size // _STRETCH + 1)))
        self.close()

    def write(self, data: Any) -> int:
        try:
            check_fits(self.tell() + memoryview(data).nbytes, self._limit)
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise

    def __exit__(self, *error: object) -> None:
        self.raw.close()  # without a flush, whose failure would hide the first
        self.path.unlink(missing_ok=True)


def check_fits(size: int, limit: int) -> None:
    if size > limit:
        raise OSError(f"one entry is over the limit of {limit} bytes")


def _checksum(fd: int, size: int, stretch: int) -> bytes:
    """It reads, since mapped pages count as memory. The seed keeps zeros from passing."""
    checkpoint()
    start = stretch * _STRETCH
    return crc32(os.pread(fd, min(_STRETCH, size - start), start), stretch + 1).to_bytes(4)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
