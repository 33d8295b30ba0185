"""Gzip and zlib, as sequences of members that can each be inflated alone."""

from __future__ import annotations

import re
import struct
import zlib
from typing import Any, NamedTuple

from isal import igzip_lib

from recordfeed.core.pool import checkpoint
from recordfeed.storage.files import Buffer, File
from recordfeed.storage.packed import CHUNK, Packed, salvage

# isal returns fresh bytes from each call. This much stays in the allocator's heap and in the
# core's cache, and still makes the turns at the GIL rare.
_STEP = 1 << 20
# isal copies whatever input follows a member's end, so small members are fed in small pieces.
_LEAST_FEED = 4 << 10
_MAX_NAME = 64 << 10
_STARTS = {
    "gzip": re.compile(rb"\x1f\x8b\x08[\x00-\x1f]"),
    "zlib": re.compile(rb"\x78[\x01\x5e\x9c\xda]"),
}
# How many bytes must inflate before a search believes a start. Zlib's turns up by chance.
_PROBE = {"gzip": 32, "zlib": 1024}


class Member(NamedTuple):
    """Where a gzip member or zlib stream starts, in the file and in the output."""

    packed: int
    unpacked: int


class BrokenStream(Exception):
    """Inflating cannot go on. `reason` is a clause; `packed` is about where in the file."""

    def __init__(self, reason: str, packed: int) -> None:
        super().__init__(reason, packed)
        self.reason = reason
        self.packed = packed

    def __str__(self) -> str:
        return self.reason


class Inflater:
    """The output of all members from `member` to the packed offset `stop`, as a ByteStream.

    At a cut, bad data, a bad trailer or trailing junk, `readinto` first gives every byte that
    could be inflated. From the next call on it raises `BrokenStream`, until `resume`.

    Attributes:
        position: The offset in the output.
        members: Those met so far, empty ones too.
    """

    def __init__(
        self,
        file: File,
        codec: str,
        member: Member = Member(0, 0),  # noqa: B008
        stop: int | None = None,
    ) -> None:
        self.position = member.unpacked
        self.members: list[Member] = []
        self._codec = codec
        self._input = Packed(file, member.packed, stop)
        self._engine: Any = None
        self._start = self._body = member.packed
        self._last_size = 0
        self._hungry = False
        self._salvaged = memoryview(b"")
        self._broken: tuple[str, int] | None = None
        self._next_start: int | None = None
        # What searches may go back over, in all. This keeps the time linear on any input.
        self._credit = 4 * (self._input.stop - member.packed) + CHUNK

    @property
    def packed_position(self) -> int:
        """How far the file has been consumed. Inside a member it runs a little ahead."""
        return self._input.position

    def readinto(self, view: Buffer) -> int:
        target = memoryview(view).cast("B")  # type: ignore[arg-type]
        return self._advance(len(target), target)

    def skip(self, count: int) -> int:
        """As `readinto`, but the bytes are dropped."""
        return self._advance(count, None)

    def resume(self) -> bool:
        """After `BrokenStream`, go on at the next member. False if there is none."""
        source = self._input
        known, self._next_start = self._next_start, None
        self._broken = None
        if known is not None and self._starts_here():
            return True
        back = source.position - self._start
        if back <= self._credit:
            self._credit -= back
            source.seek(self._start + 1)  # the broken member may have run on into the next
        while source.find(_STARTS[self._codec]):
            if self._starts_here():
                return True
            source.advance(1)
        return False

    def close(self) -> None:
        self._engine = None
        self._input.close()

    def _advance(self, count: int, target: memoryview | None) -> int:
        done = 0
        while done < count:
            piece = self._next_piece(min(count - done, _STEP))
            if piece is None:
                break
            if target is not None:
                target[done : done + len(piece)] = piece
            done += len(piece)
            self.position += len(piece)
            del piece  # so that the next one reuses its memory
        if count and not done and self._broken:
            raise BrokenStream(*self._broken)
        return done

    def _next_piece(self, limit: int) -> bytes | memoryview | None:
        """Up to `limit` bytes, maybe none. None at the end and at a break."""
        checkpoint()
        if self._salvaged:
            piece, self._salvaged = self._salvaged[:limit], self._salvaged[limit:]
            return piece
        if self._broken or (self._engine is None and not self._input.peek(1)):
            return None
        try:
            if self._engine is None:
                self._begin()
            elif self._engine.eof:
                self._end()
            else:
                return self._inflate(limit)
        except BrokenStream as broken:
            self._engine = None
            self._broken = broken.reason, broken.packed
        return b""

    def _begin(self) -> None:
        self._start = self._input.position
        if self._codec == "gzip":
            self._read_gzip_header()
        else:
            self._read_zlib_header()
        self._body = self._input.position
        self.members.append(Member(self._start, self.position))
        # Headers and trailers are read here, since isal drops its last output at a bad trailer.
        gzip = self._codec == "gzip"
        flag = igzip_lib.DECOMP_GZIP_NO_HDR if gzip else igzip_lib.DECOMP_ZLIB_NO_HDR
        self._engine = igzip_lib.IgzipDecompressor(flag)
        self._hungry = True

    def _inflate(self, limit: int) -> bytes:
        source, engine = self._input, self._engine
        data: bytes | memoryview = b""
        if self._hungry:
            data = source.some(max(_LEAST_FEED, self._last_size, source.position - self._body))
            if not data:
                raise self._salvage(self._cut())
        try:
            piece: bytes = engine.decompress(data, limit)
        except igzip_lib.IsalError:  # type: ignore[misc]
            reason = f"the {self._codec} data is corrupt"
            raise self._salvage(BrokenStream(reason, source.position)) from None
        # Having taken all its input, isal may still hold output back.
        self._hungry = engine.needs_input and len(piece) < limit
        if engine.eof:
            source.give_back(engine.unused_data)
        return piece

    def _salvage(self, broken: BrokenStream) -> BrokenStream:
        delivered = self.position - self.members[-1].unpacked
        data, broken.packed = salvage(self._input.file, self._body, broken.packed, delivered)
        self._salvaged = memoryview(data)
        return broken

    def _end(self) -> None:
        size = self.position - self.members[-1].unpacked
        if self._codec == "gzip":
            expected = struct.pack("<II", self._engine.crc, size & 0xFFFFFFFF)
        else:
            expected = struct.pack(">I", self._engine.crc)
        self._engine = None
        self._last_size = 2 * (self._input.position - self._start)
        trailer = self._input.position
        if self._take(len(expected)) != expected:
            self._next_start = self._input.position
            raise BrokenStream(f"the {self._codec} data fails its checksum", trailer)

    def _read_gzip_header(self) -> None:
        first = bytes(self._input.peek(4))
        if not _STARTS["gzip"].match(first + b"\x1f\x8b\x08\x00"[len(first) :]):
            raise self._junk()
        header = self._take(10)
        flags = header[3]
        if flags & 4:  # an extra field
            header += self._take(2)
            header += self._take(int.from_bytes(header[-2:], "little"))
        for bit in (8, 16):  # a name, a comment
            if flags & bit:
                end = re.search(b"\0", self._input.peek(_MAX_NAME))
                header += self._take(end.end() if end else _MAX_NAME)
                if not end:
                    raise self._junk()
        if flags & 2 and self._take(2) != struct.pack("<I", zlib.crc32(header))[:2]:
            raise BrokenStream("a gzip header fails its checksum", self._start)

    def _read_zlib_header(self) -> None:
        if self._input.peek(1)[0] & 0x8F != 8:
            raise self._junk()
        header = self._take(2)
        if int.from_bytes(header, "big") % 31 or header[1] & 0x20:
            raise self._junk()

    def _starts_here(self) -> bool:
        probe = self._input.peek(_PROBE[self._codec])
        if not _STARTS[self._codec].match(probe):
            return False
        try:
            zlib.decompressobj(31 if self._codec == "gzip" else 15).decompress(probe)
        except zlib.error:
            return False
        return True

    def _take(self, count: int) -> bytes:
        data = bytes(self._input.peek(count))
        self._input.advance(len(data))
        if len(data) < count:
            raise self._cut()
        return data

    def _cut(self) -> BrokenStream:
        return BrokenStream(f"the {self._codec} data is cut short", self._input.position)

    def _junk(self) -> BrokenStream:
        what = "goes on with bytes that are" if self._start else "starts with bytes that are"
        return BrokenStream(f"the file {what} not {self._codec} data", self._start)
