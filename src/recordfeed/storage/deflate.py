"""Deflate, in its gzip and zlib wrappings."""

from __future__ import annotations

import re
import struct
import zlib
from abc import ABC, abstractmethod
from contextlib import closing
from typing import Any

from isal import igzip_lib, isal_zlib

from recordfeed.core.pool import checkpoint
from recordfeed.storage.files import File
from recordfeed.storage.packed import CHUNK, BadTrailer, BrokenStream, Packed, cut_short, junk

GZIP_MAGIC = re.compile(rb"\x1f\x8b\x08[\x00-\x1f]")
# isal copies whatever input follows a member's end, so small members are fed in small parts.
_LEAST_FEED = 4 << 10
_MAX_NAME = 64 << 10
# More than isal can have lost: one call's output, and its own window.
_MAX_SALVAGE = 2 << 20


def compressor(wbits: int, level: int | None) -> Any:
    """Levels are zlib's. isal is several times faster, but neither stores nor tries hard."""
    if level is None or level == -1:
        return isal_zlib.compressobj(wbits=wbits)
    if level not in range(10):
        raise ValueError(f"The compression level must be 0 to 9, not {level!r}.")
    return (isal_zlib if 1 <= level <= 3 else zlib).compressobj(level, wbits=wbits)


def compress(wbits: int, data: Any, level: int | None = None) -> bytes:
    engine = compressor(wbits, level)
    return b"".join([engine.compress(data), engine.flush()])


def peek(wbits: int, head: bytes, limit: int) -> bytes | None:
    try:
        return zlib.decompressobj(wbits).decompress(head, limit)
    except zlib.error:
        return None


class _Member(ABC):
    """Headers and trailers are read here, since isal drops its last output at a bad trailer."""

    _flag: int
    window = 0  # its 32 KiB are no more than any stream is allowed for

    def __init__(self, codec: str, source: Packed, size_hint: int) -> None:
        self._codec = codec
        self._input = source
        self._start = source.position
        self._read_header()
        self._body = source.position
        self._least_feed = max(_LEAST_FEED, 2 * size_hint)
        self._engine: Any = igzip_lib.IgzipDecompressor(self._flag)
        self._hungry = True
        self._size = 0
        self._salvaged = memoryview(b"")
        self._broken: tuple[str, int, bool] | None = None

    @abstractmethod
    def _read_header(self) -> None: ...

    @abstractmethod
    def _trailer(self) -> bytes: ...

    def read(self, limit: int) -> bytes | memoryview | None:
        source, engine = self._input, self._engine
        if self._salvaged:
            output, self._salvaged = self._salvaged[:limit], self._salvaged[limit:]
            return output
        if self._broken:
            raise BrokenStream(*self._broken)
        if engine.eof:
            expected, at = self._trailer(), source.position
            if self._take(len(expected)) != expected:
                raise BadTrailer(f"the {self._codec} data fails its checksum", at)
            return None
        data: bytes | memoryview = b""
        if self._hungry:
            data = source.some(max(self._least_feed, source.position - self._body))
            if not data:
                return self._break(self._cut().reason, is_cut=True)
        try:
            inflated: bytes = engine.decompress(data, limit)
        except igzip_lib.IsalError:  # type: ignore[misc]
            return self._break(f"the {self._codec} data is corrupt")
        # Having taken all its input, isal may still hold output back.
        self._hungry = engine.needs_input and len(inflated) < limit
        self._size += len(inflated)
        if engine.eof:
            source.give_back(engine.unused_data)
        return inflated

    def _break(self, reason: str, is_cut: bool = False) -> bytes:
        data, at = _salvage(self._input.file, self._body, self._input.position, self._size)
        self._salvaged, self._broken = memoryview(data), (reason, at, is_cut)
        return b""

    def _take(self, count: int) -> bytes:
        data = bytes(self._input.peek(count))
        self._input.advance(len(data))
        if len(data) < count:
            raise self._cut()
        return data

    def _cut(self) -> BrokenStream:
        return cut_short(self._codec, self._input.position)

    def _junk(self) -> BrokenStream:
        return junk(self._codec, self._start)


class GzipMember(_Member):
    _flag = igzip_lib.DECOMP_GZIP_NO_HDR

    def _read_header(self) -> None:
        first = bytes(self._input.peek(4))
        if not GZIP_MAGIC.match(first + b"\x1f\x8b\x08\x00"[len(first) :]):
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
            raise BrokenStream(f"a {self._codec} header fails its checksum", self._start)

    def _trailer(self) -> bytes:
        return struct.pack("<II", self._engine.crc, self._size & 0xFFFFFFFF)


class ZlibMember(_Member):
    _flag = igzip_lib.DECOMP_ZLIB_NO_HDR

    def _read_header(self) -> None:
        if self._input.peek(1)[0] & 0x8F != 8:
            raise self._junk()
        header = self._take(2)
        if int.from_bytes(header, "big") % 31 or header[1] & 0x20:
            raise self._junk()

    def _trailer(self) -> bytes:
        return struct.pack(">I", self._engine.crc)


def _salvage(file: File, start: int, stop: int, delivered: int) -> tuple[bytes, int]:
    """What a broken deflate stream holds past `delivered` bytes, and the offset where it breaks.

    isal loses the output of the call that fails, and the last symbols before a cut. So this
    replays the stream with zlib, whose state can be copied, and closes in on the bad byte.
    """
    engine = zlib.decompressobj(-15)
    saved = bytearray()
    step = CHUNK
    with closing(Packed(file, start, stop)) as source:
        while step and not engine.eof and len(saved) < _MAX_SALVAGE:
            checkpoint()
            data, trial = source.peek(step), engine.copy()
            try:
                output = trial.decompress(data, _MAX_SALVAGE)
            except zlib.error:
                step = len(data) // 2
                continue
            if not data and not output:
                break
            engine = trial
            source.advance(len(data) - len(engine.unconsumed_tail))
            saved += output[delivered:]
            delivered = max(0, delivered - len(output))
        return bytes(saved), source.position
