"""The compressed side of decompressing: a buffered input, and the error when it breaks."""

from __future__ import annotations

import re

from recordfeed.core.pool import checkpoint
from recordfeed.storage.files import ByteStream, File

# The most input that an inflater holds.
CHUNK = 256 << 10
_FIRST_CHUNK = 32 << 10
_LONGEST_PATTERN = 4


class BrokenStream(Exception):
    """Decompressing cannot go on. `reason` is a clause; `packed` is about where in the file."""

    def __init__(self, reason: str, packed: int, is_cut: bool = False) -> None:
        super().__init__(reason, packed, is_cut)
        self.reason = reason
        self.packed = packed
        self.is_cut = is_cut

    def __str__(self) -> str:
        return self.reason


class BadTrailer(BrokenStream):
    """A member was read to its very end, so the next one needs no search."""


class Packed:
    """A range of a file, read forward about `chunk` at a time. A view lasts until the next call."""

    def __init__(self, file: File, start: int, stop: int | None, chunk: int = CHUNK) -> None:
        self.chunk = min(max(chunk, _FIRST_CHUNK), CHUNK)
        self.file = file
        self.position = start
        self.stop = file.size if stop is None else min(stop, file.size)
        self._stream: ByteStream | None = None
        self._buffer = memoryview(bytearray())
        self._at = self._end = 0

    def peek(self, count: int) -> memoryview:
        """The next `count` bytes, or fewer at the end."""
        held = self._end - self._at
        if held < count and self.position + held < self.stop:
            self._fill(count)
        return self._buffer[self._at : min(self._at + count, self._end)]

    def advance(self, count: int) -> None:
        self._at += count
        self.position += count

    def some(self, limit: int) -> memoryview:
        """Consume up to `limit` bytes: at least one, unless at the end."""
        self.peek(1)
        data = self._buffer[self._at : min(self._at + limit, self._end)]
        self.advance(len(data))
        return data

    def give_back(self, data: bytes) -> None:
        """Undo the consuming of `data`."""
        if len(data) > self._at:
            self._buffer = memoryview(bytearray(data) + self._buffer[self._at : self._end])
            self._at, self._end = len(data), len(self._buffer)
        self.advance(-len(data))

    def seek(self, position: int) -> None:
        if -self._at <= position - self.position <= self._end - self._at:
            self.advance(position - self.position)
        else:
            self.close()
            self.position = position

    def find(self, pattern: re.Pattern[bytes]) -> bool:
        """Move to the next match, or else to the end."""
        while True:
            checkpoint()
            last = len(self.peek(_LONGEST_PATTERN)) < _LONGEST_PATTERN
            if match := pattern.search(self._buffer, self._at, self._end):
                self.advance(match.start() - self._at)
                return True
            self.advance(self._end - self._at - (0 if last else _LONGEST_PATTERN - 1))
            if last:
                return False

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = None
        self._buffer = memoryview(bytearray())
        self._at = self._end = 0

    def _fill(self, count: int) -> None:
        held = bytes(self._buffer[self._at : self._end])
        wanted = max(2 * count, _FIRST_CHUNK, min(4 * len(self._buffer), self.chunk))
        size = min(wanted, self.stop - self.position)
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(size))
        self._buffer[: len(held)] = held
        self._at, self._end = 0, len(held)
        if self._stream is None:
            self._stream = self.file.stream(self.position + len(held), self.stop)
        self._end += self._stream.readinto(self._buffer[len(held) :])
