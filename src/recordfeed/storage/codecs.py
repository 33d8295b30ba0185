"""The compressions that a whole file may have. A new one is a row of `CODECS`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from recordfeed.core.options import check_choice
from recordfeed.storage import blocks, deflate, streams, zstd
from recordfeed.storage.cursors import CURSOR_BYTES
from recordfeed.storage.packed import Packed, Whole, nearly
from recordfeed.storage.urls import PathLike, split_query


class Compressor(Protocol):
    """Makes one member: `compress` each part, then `flush`."""

    def compress(self, data: Any, /) -> bytes: ...
    def flush(self, mode: int = ..., /) -> bytes: ...


class Decompressor(Protocol):
    """Reads one member. It is made from the codec's name, the input and a guess at its length."""

    window: int  # about how much memory it holds, which also bounds how far back it can copy from

    def read(self, limit: int) -> bytes | memoryview | None:
        """Up to `limit` bytes, maybe none; None at the end. `BrokenStream` follows all it can."""


class Compress(Protocol):
    """Makes whole members. The same data always gives the same bytes."""

    def __call__(self, data: Any, level: int | None = None) -> bytes: ...


class Codec(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # the first is the one to write
    sniff: Callable[[bytes], bool]  # whether a file that begins so has it, damaged or not
    magic: re.Pattern[bytes]  # how a member starts, in up to ten bytes
    probe: int  # how many bytes must pass `peek` before a search believes the magic
    # From a member's first bytes: up to so many of those it holds (0 for all), or None if bad.
    # A codec that works on whole blocks gives no bytes.
    peek: Callable[[bytes, int], bytes | None]
    decompressor: Callable[[str, Packed, int], Decompressor]
    compress: Compress
    # It is written as members of about this size. Deflate looks back 32 KiB, so they cost it 1%.
    member_bytes: int = 256 << 10
    stream: Callable[[int | None], Compressor] | None = None  # from a level, to write one member
    whole: Callable[[Packed], Whole | None] = lambda source: None  # the member that comes next
    is_checked: bool = True  # every member has a checksum of its content
    # About what keeps a place in a long member that its usual tool wrote at the default level.
    cursor_bytes: int = CURSOR_BYTES

    @property
    def suffix(self) -> str:
        return self.suffixes[0] if self.suffixes else ""


def _in_blocks(name: str, suffixes: tuple[str, ...], framing: blocks.Framing) -> Codec:
    return Codec(
        name=name,
        suffixes=suffixes,
        sniff=framing.sniff,
        magic=blocks.HADOOP_START if framing.is_hadoop else blocks.TENSORFLOW_START,
        probe=blocks.PROBE,
        peek=framing.peek,
        decompressor=framing.member,
        compress=framing.compress,
        member_bytes=blocks.MEMBER_BYTES,
        whole=framing.whole,
        is_checked=False,
    )


_ROWS = (
    Codec(
        name="gzip",
        suffixes=(".gz", ".gzip"),
        sniff=partial(nearly, magic=b"\x1f\x8b\x08"),
        magic=deflate.GZIP_MAGIC,
        probe=32,
        peek=partial(deflate.peek, 31),
        decompressor=deflate.GzipMember,
        compress=partial(deflate.compress, 31),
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
        compress=partial(deflate.compress, 15),
        stream=partial(deflate.compressor, 15),  # TensorFlow stops after the first member
    ),
    Codec(
        name="zstd",
        suffixes=(".zst", ".zstd"),
        sniff=zstd.sniff,
        magic=zstd.MAGIC,
        probe=32,
        peek=zstd.peek,
        decompressor=zstd.Frame,
        compress=zstd.compress,
        whole=zstd.whole,
        is_checked=False,
        cursor_bytes=3 << 20,
    ),
    Codec(
        name="bzip2",
        suffixes=(".bz2",),
        sniff=streams.sniff_bzip2,
        magic=streams.BZIP2_MAGIC,
        probe=32,
        peek=partial(streams.peek, streams.BZIP2_MAGIC),
        decompressor=streams.Bzip2,
        compress=streams.compress_bzip2,
        cursor_bytes=streams.Bzip2.window + CURSOR_BYTES,
    ),
    Codec(
        name="xz",
        suffixes=(".xz", ".lzma"),  # Beam writes it under both
        sniff=partial(nearly, magic=b"\xfd7zXZ\0"),
        magic=streams.XZ_MAGIC,
        probe=32,
        peek=partial(streams.peek, streams.XZ_MAGIC),
        decompressor=streams.Xz,
        compress=streams.compress_xz,
        is_checked=False,
        cursor_bytes=(8 << 20) + CURSOR_BYTES,
    ),
    _in_blocks("hadoop-snappy", (".snappy",), blocks.Framing(blocks.SNAPPY, is_hadoop=True)),
    _in_blocks("hadoop-lz4", (".lz4",), blocks.Framing(blocks.LZ4, is_hadoop=True)),
    # Hadoop goes by the suffix and cannot read TensorFlow's blocks, so those have none.
    _in_blocks("snappy", (), blocks.Framing(blocks.SNAPPY, is_hadoop=False)),
)
CODECS = {codec.name: codec for codec in _ROWS}
_BY_SUFFIX = {suffix: codec.name for codec in _ROWS for suffix in codec.suffixes}
_OTHER_SUFFIXES = {"br", "brotli", "bzip2", "lz", "lzo", "lzo_deflate", "sz", "zip"}


def check_compression(name: str | None) -> None:
    check_choice("compression", name, (None, "none", *CODECS))


def codecs_for_head(head: bytes) -> list[str]:
    """The codecs that a file that begins with `head` may have. There is rarely more than one."""
    return [codec.name for codec in _ROWS if codec.sniff(head)]


def codec_for_head(head: bytes) -> str:
    """The likeliest of them, or "none"."""
    return next(iter(codecs_for_head(head)), "none")


def suffixes_of(path: PathLike) -> tuple[str, str]:
    """A name's suffix for its format and that for any compression: `a.b.gz@4` gives (b, gz)."""
    name = os.path.basename(split_query(os.fsdecode(path))[0]).lower()
    *_, before, last = "", "", *re.sub(r"@\d+|-\d+-of-\d+", "", name).split(".")[1:]
    return (before, last) if last in _OTHER_SUFFIXES or f".{last}" in _BY_SUFFIX else (last, "")


def codec_for_name(path: PathLike) -> str:
    return _BY_SUFFIX.get(f".{suffixes_of(path)[1]}", "none")
