"""The compressions that a whole file may have. A new one is a row of `CODECS`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from recordfeed.storage import deflate
from recordfeed.storage.packed import Packed
from recordfeed.storage.urls import PathLike, split_query


class Compressor(Protocol):
    """Makes one member: `compress` each part, then `flush`."""

    def compress(self, data: Any, /) -> bytes: ...
    def flush(self, mode: int = ..., /) -> bytes: ...


class Decompressor(Protocol):
    """Reads one member. It is made from the codec's name, the input and a guess at its length."""

    def read(self, limit: int) -> bytes | memoryview | None:
        """Up to `limit` bytes, maybe none; None at the end. `BrokenStream` follows all it can."""


class Codec(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # the first is the one to write
    sniff: Callable[[bytes], bool]  # whether a file that begins so has it, damaged or not
    magic: re.Pattern[bytes]  # how a member starts, in up to four bytes
    probe: int  # how many bytes must decompress before a search believes the magic
    # From a member's first bytes: up to so many of those it holds (0 for all), or None if bad.
    peek: Callable[[bytes, int], bytes | None]
    decompressor: Callable[[str, Packed, int], Decompressor]
    compressor: Callable[[int | None], Compressor]  # from a level
    in_members: bool  # it is written as many short members, and not as one

    def compress(self, data: Any, level: int | None = None) -> bytes:
        """One whole member. The same data always gives the same bytes."""
        compressor = self.compressor(level)
        return compressor.compress(data) + compressor.flush()


_ROWS = (
    Codec(
        name="gzip",
        suffixes=(".gz", ".gzip"),
        # Two of its three bytes will do: the members after a damaged one can still be read.
        sniff=lambda head: sum(map(int.__eq__, head, b"\x1f\x8b\x08")) >= 2,
        magic=deflate.GZIP_MAGIC,
        probe=32,
        peek=partial(deflate.peek, 31),
        decompressor=deflate.GzipMember,
        compressor=partial(deflate.compressor, 31),
        in_members=True,
    ),
    Codec(
        name="zlib",
        suffixes=(".zlib", ".zz", ".z", ".deflate"),
        # Its header is too short to tell by itself: one in 500 pairs of bytes is one.
        sniff=lambda head: len(head) >= 2 and deflate.peek(15, head, 12) is not None,
        magic=re.compile(rb"\x78[\x01\x5e\x9c\xda]"),
        probe=1024,
        peek=partial(deflate.peek, 15),
        decompressor=deflate.ZlibMember,
        compressor=partial(deflate.compressor, 15),
        in_members=False,
    ),
)
CODECS = {codec.name: codec for codec in _ROWS}
_BY_SUFFIX = {suffix: codec.name for codec in _ROWS for suffix in codec.suffixes}
_OTHER_SUFFIXES = {"br", "bz2", "lz4", "snappy", "xz", "zip", "zst", "zstd"}


def codec_for_head(head: bytes) -> str:
    """The codec of a file that begins with `head`, or "none"."""
    return next((codec.name for codec in _ROWS if codec.sniff(head)), "none")


def suffixes_of(path: PathLike) -> tuple[str, str]:
    """A name's suffix for its format and that for any compression: `a.b.gz@4` gives (b, gz)."""
    name = os.path.basename(split_query(os.fsdecode(path))[0]).lower()
    *_, before, last = "", "", *re.sub(r"@\d+|-\d+-of-\d+", "", name).split(".")[1:]
    return (before, last) if last in _OTHER_SUFFIXES or f".{last}" in _BY_SUFFIX else (last, "")


def codec_for_name(path: PathLike) -> str:
    return _BY_SUFFIX.get(f".{suffixes_of(path)[1]}", "none")
