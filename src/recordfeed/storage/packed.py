"""The compressed side of decompressing: a buffered input, and what all codecs make of it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from recordfeed.core.pool import checkpoint
from recordfeed.storage.files import ByteStream, File

# The most input that an inflater holds.
CHUNK = 256 << 10
_FIRST_CHUNK = 32 << 10
_LONGEST_PATTERN = 10
# The most that a stream may make its reader remember. It is also the zstd command's own limit.
MOST_WINDOW = 128 << 20
# Fewer zeros than a disk's sector were not left by one that went blank.
_SECTOR = 512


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


class Whole(NamedTuple):
    """A member whose header gives both its sizes, so that it can be unpacked beside others."""

    packed: int
    unpacked: int
    unpack: Callable[[Any, memoryview], bool]  # from its bytes into its place; False if corrupt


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

    def shrink(self) -> None:
        """Give up the room that a long `peek` took, and keep only what is yet to be consumed."""
        if len(self._buffer) > 2 * self.chunk:
            self._buffer = memoryview(bytearray(self._buffer[self._at : self._end]))
            self._at, self._end = 0, len(self._buffer)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = None
        self._buffer = memoryview(bytearray())
        self._at = self._end = 0

    def _fill(self, count: int) -> None:
        held = bytes(self._buffer[self._at : self._end])
        wanted = max(
            count + min(count, _FIRST_CHUNK), _FIRST_CHUNK, min(4 * len(self._buffer), self.chunk)
        )
        size = min(wanted, self.stop - self.position)
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(size))
        self._buffer[: len(held)] = held
        self._at, self._end = 0, len(held)
        if self._stream is None:
            self._stream = self.file.stream(self.position + len(held), self.stop)
        self._end += self._stream.readinto(self._buffer[len(held) :])


class Stepwise(ABC):
    """A `Decompressor` that takes the same steps, however much is asked of it at a time."""

    window = 0

    def __init__(self, codec: str, source: Packed) -> None:
        self._codec = codec
        self._input = source
        self._start = source.position
        self._output = memoryview(b"")

    @abstractmethod
    def _step(self) -> bytes | memoryview | None:
        """More output, maybe none; None at the member's end."""

    def read(self, limit: int) -> memoryview | None:
        if not self._output:
            if (output := self._step()) is None:
                return None
            self._output = memoryview(output)
        output, self._output = self._output[:limit], self._output[limit:]
        return output

    def _pass_zeros(self) -> bool:
        """Pass the words of zeros that some codecs allow between members. Many are damage."""
        head = bytes(self._input.peek(_SECTOR))
        count = (len(head) - len(head.lstrip(b"\0"))) // 4 * 4
        if count == _SECTOR:
            raise self._junk()
        self._input.advance(count)
        return count > 0

    def _broken(self, predicate: str) -> BrokenStream:
        return BrokenStream(f"the {self._codec} data {predicate}", self._input.position)

    def _too_wide(self) -> BrokenStream:
        return self._broken(f"needs a window over the limit of {MOST_WINDOW >> 20} MiB")

    def _cut(self) -> BrokenStream:
        return cut_short(self._codec, self._input.position)

    def _junk(self) -> BrokenStream:
        return junk(self._codec, self._start)


def nearly(head: bytes, magic: bytes) -> bool:
    """One wrong byte will do: the members after a damaged one can still be read."""
    return sum(map(int.__eq__, head, magic)) >= len(magic) - 1


def cut_short(codec: str, packed: int) -> BrokenStream:
    return BrokenStream(f"the {codec} data is cut short", packed, is_cut=True)


def junk(codec: str, packed: int) -> BrokenStream:
    what = "goes on with bytes that are" if packed else "starts with bytes that are"
    return BrokenStream(f"the file {what} not {codec} data", packed)
