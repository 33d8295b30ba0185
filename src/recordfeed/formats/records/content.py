"""Moving through a file's uncompressed bytes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes
from recordfeed.core.pool import checkpoint
from recordfeed.formats.records.container import Part
from recordfeed.storage.compression import Inflater, Member
from recordfeed.storage.files import ByteStream
from recordfeed.storage.packed import BrokenStream

# Reads start small, so that a look at the first record is cheap, and grow to a size that keeps
# Python's share of the time low while a chunk still fits the processor's cache.
_FIRST_READ = 128 << 10
_LARGEST_READ = 8 << 20  # each read holds the GIL for about 0.3 ms
# A longer record in a compressed stream must be shown to exist before memory is taken for it.
_TRUSTED_LENGTH = 64 << 20


class Content:
    """The bytes of a part from some offset to `end`. It only moves forward, unless reopened.

    Attributes:
        ended: No bytes follow `end`, unless the stream is `broken` and can `resume`.
        broken: Why a compressed stream stopped short.
        abandoned: How many compressed bytes `resume` has passed over.
    """

    def __init__(self, part: Part, codec: str, threads: int = 1) -> None:
        self._part = part
        self._threads = threads
        self.codec = codec
        self.abandoned = 0
        self._largest_read = min(part.read_bytes or _LARGEST_READ, _LARGEST_READ)
        self._earlier: list[Member] = []
        self._open(part.start, part.member or Member(0, 0))

    def _open(self, offset: int, member: Member) -> None:
        file, stop = self._part.file, self._part.stop
        self._stream: ByteStream
        if self.codec == "none":
            self._limit: int | None = file.size if stop is None else min(stop, file.size)
            self._stream = file.stream(min(offset, self._limit), self._limit)
        else:
            self._limit = stop
            self._stream = Inflater(
                file, self.codec, member, None, self._largest_read, self._threads
            )
        self._scout: Inflater | None = None
        self._data: Bytes = np.empty(0, np.uint8)
        self._read_size = min(_FIRST_READ, self._largest_read)
        self.end = offset
        self.ended = False
        self.broken: BrokenStream | None = None

    @property
    def start(self) -> int:
        """The first offset that it can still slide to."""
        return self.end - len(self._data)

    @property
    def packed_position(self) -> int:
        stream = self._stream
        return stream.packed_position if isinstance(stream, Inflater) else self.end

    @property
    def window(self) -> int:
        return self._stream.window if isinstance(self._stream, Inflater) else 0

    def members(self, skip: int = 0) -> list[Member]:
        """The members met so far, but for the first `skip`."""
        current = self._stream.members if isinstance(self._stream, Inflater) else []
        return self._earlier[skip:] + current[max(skip - len(self._earlier), 0) :]

    def member_at(self, offset: int) -> tuple[Member, int] | None:
        """The member that holds an offset, and where it ends if it has proved sound, or else 0."""
        stream = self._stream
        assert isinstance(stream, Inflater)
        for members in (stream.members, self._earlier):
            if count := bisect_right(members, offset, key=lambda member: member.unpacked):
                return members[count - 1], stream.sound.get(members[count - 1], 0)
        return None

    def slide(self, offset: int, least: int) -> Bytes:
        """The bytes from `offset` on: at least `least` of them, unless the data ends first."""
        kept = self._data[len(self._data) - (self.end - offset) :]
        if len(kept) >= least or self.ended:
            return kept
        checkpoint()
        wanted = max(least - len(kept), self._read_size)
        if self._limit is not None:
            wanted = max(min(wanted, self._limit - self.end), 0)
        self._read_size = min(self._read_size * 4, self._largest_read)
        data = _native.allocate(len(kept) + wanted)
        data[: len(kept)] = kept
        filled = self._fill(data[len(kept) :].data)
        self.end += filled
        self.ended = filled < wanted or (self._limit is not None and self.end >= self._limit)
        self._data = data[: len(kept) + filled]
        return self._data

    def _fill(self, view: memoryview) -> int:
        filled = 0
        try:
            if isinstance(self._stream, Inflater) and self._stream.position < self.end:
                self._stream.skip(self.end - self._stream.position)
            while filled < len(view) and (count := self._stream.readinto(view[filled:])):
                filled += count
        except BrokenStream as error:
            self.broken = error
        return filled

    def search(self, offset: int, size: int, find: Callable[[Bytes], int | None]) -> int | None:
        """The next offset at which `find` sees a header of `size` bytes, across any breaks."""
        while (found := find(self.slide(offset, size))) is None:
            if not self.ended:
                offset = self.end - size + 1
            elif self.resume():
                offset = self.end
            else:
                self.broken = None  # it is part of the damage that is being passed
                return None
        return offset + found

    def reaches(self, offset: int) -> bool:
        """Whether it is worth taking the memory to read as far as `offset`."""
        if offset <= self.end or self.ended:
            return offset <= self.end
        if self._limit is not None:
            return offset <= self._limit
        if offset - self.end <= _TRUSTED_LENGTH:
            return True
        if self._scout is None:
            self._scout = Inflater(self._part.file, self.codec, self.members()[-1])
        try:
            self._scout.skip(max(offset - self._scout.position, 0))
        except BrokenStream:
            return False
        return self._scout.position >= offset

    def resume(self) -> bool:
        """After a break, go on at the next member if there is one."""
        if not (self.broken and isinstance(self._stream, Inflater)):
            return False
        resumed = self._stream.resume()
        landed = self._stream.packed_position if resumed else self._part.file.size
        self.abandoned += max(landed - self.broken.packed, 0)
        if not resumed:
            return False
        self._dismiss_scout()
        self.ended, self.broken = False, None
        return True

    def reopen(self, offset: int) -> None:
        """Fetch the bytes from `offset` on again, bypassing any cache."""
        members = self.members()
        before = max(bisect_right(members, offset - 1, key=lambda m: m.unpacked) - 1, 0)
        self.close()
        self._part.file.forget()
        self._earlier = members[:before]
        self._open(offset, members[before] if members else self._part.member or Member(0, 0))

    def close(self) -> None:
        self._stream.close()
        self._dismiss_scout()

    def _dismiss_scout(self) -> None:
        if self._scout is not None:
            self._scout.close()
            self._scout = None
