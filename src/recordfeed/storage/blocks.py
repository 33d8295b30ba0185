"""Raw Snappy and LZ4 in blocks, as TensorFlow and Hadoop frame them. Lengths are u32, big-endian.

    TensorFlow:  packed length | raw Snappy
    Hadoop:      unpacked length | pieces that add up to it, each: packed length | raw data

Neither has a magic number or a checksum, so a block is known by its lengths and by its first
references. Each is one member, and gives all of its bytes or none.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import cramjam

from recordfeed import _native
from recordfeed.core.varint import read_varint
from recordfeed.storage.packed import BadTrailer, BrokenStream, Packed, Stepwise, Whole, cut_short

# For a search: lengths below 128 MiB, and in Snappy a varint and then a literal. A match has a
# fixed length, so that it does not depend on where a buffer ends.
TENSORFLOW_START = re.compile(rb"(?s)(?=[\0-\7]...[\x80-\xff]{0,3}[\1-\x7f]).{9}")
HADOOP_START = re.compile(rb"(?s)[\0-\7]...\0...")
PROBE = 512

# Both readers have buffers of 262,144 bytes, which must also hold a block that does not shrink.
_WRITTEN = 218_422
# With the record that completes it, a member of this size is nearly always one block.
MEMBER_BYTES = 192 << 10
_HADOOP_BUFFER = 256 << 10
_LONGEST_PIECE = 0xFF_FFFF  # which is what the header of an old .lzma file would claim
_HEADER = 13  # two lengths and a varint


class Raw(NamedTuple):
    """A compression with no framing."""

    title: str
    ratio: int  # the most by which it can shrink anything
    stated: Callable[[Any], int | None]  # the unpacked length, if the data begins with one
    is_plausible: Callable[[bytes], bool]  # whether the first references stay inside the output
    compress: Callable[[Any], Any]
    decompress_into: Callable[[Any, memoryview], int]

    def room(self, packed: int, head: Any, most: int) -> int:
        """What a piece of this length can hold, up to `most`; 0 if its claims disagree."""
        most = min(most, packed * self.ratio)
        size = self.stated(head)
        size = most if size is None else size
        return size if size <= most and packed <= 32 + size + size // 6 else 0

    def unpack(self, data: Any, out: memoryview) -> int:
        """How many bytes it gave; 0 if the data is corrupt."""
        try:
            return self.decompress_into(data, out)
        except cramjam.DecompressionError:
            return 0

    def whole(self, header: int, packed: int, size: int) -> Whole:
        return Whole(
            header + packed, size, lambda data, out: self.unpack(data[header:], out) == size
        )


def _varint(head: Any) -> tuple[int, int]:
    """Its value and its length. One that does not end is 0."""
    try:
        return read_varint(head[:5])
    except ValueError:
        return 0, 5


def _is_snappy(head: bytes) -> bool:
    (size, at), made = _varint(head), 0
    while at + 5 <= len(head):
        upper, kind = divmod(head[at], 4)
        width = (max(upper - 59, 0), 1, 2, 4)[kind]
        number = int.from_bytes(head[at + 1 : at + 1 + width], "little")
        at += 1 + width
        if kind == 0:
            count = 1 + (number if width else upper)
            at += count
        else:
            count, back = (
                (4 + upper % 8, number | upper >> 3 << 8) if kind == 1 else (1 + upper, number)
            )
            if not 0 < back <= made:
                return False
        made += count
    return made <= size


def _is_lz4(head: bytes) -> bool:
    at = made = 0

    def length(nibble: int) -> int:
        nonlocal at
        count, goes_on = nibble, nibble == 15
        while goes_on and at < len(head):
            count, goes_on, at = count + head[at], head[at] == 255, at + 1
        return count

    while at < len(head):
        token, at = head[at], at + 1
        literals = length(token >> 4)
        at, made = at + literals + 2, made + literals
        if at <= len(head) and not 0 < int.from_bytes(head[at - 2 : at], "little") <= made:
            return False
        made += 4 + length(token & 15)
    return True


SNAPPY = Raw(
    title="Snappy",
    ratio=22,
    stated=lambda head: _varint(head)[0],
    is_plausible=_is_snappy,
    compress=cramjam.snappy.compress_raw,
    decompress_into=cramjam.snappy.decompress_raw_into,
)
LZ4 = Raw(
    title="LZ4",
    ratio=255,
    stated=lambda head: None,
    is_plausible=_is_lz4,
    compress=lambda data: cramjam.lz4.compress_block(data, store_size=False),
    decompress_into=lambda data, out: cramjam.lz4.decompress_block_into(data, out, len(out)),
)


class Framing(NamedTuple):
    """One of the two framings, around one compression."""

    raw: Raw
    is_hadoop: bool

    @property
    def header(self) -> int:
        """How many bytes come before a block's first raw data."""
        return 8 if self.is_hadoop else 4

    def claims(self, head: Any) -> tuple[int, int, int]:
        """A block's unpacked length, and its first piece's packed length and `room`."""
        packed, body = int.from_bytes(head[self.header - 4 : self.header]), head[self.header :]
        size = int.from_bytes(head[:4]) if self.is_hadoop else _varint(body)[0]
        is_allowed = len(body) > 0 and size <= _native.MAX_RECORD_BYTES
        return size, packed, self.raw.room(packed, body, size) if is_allowed else 0

    def begins(self, head: bytes) -> bool:
        _, packed, room = self.claims(head)
        if self.is_hadoop and packed >= _LONGEST_PIECE:
            return False  # any text would pass for LZ4
        return room > 0 and self.raw.is_plausible(head[self.header :][: min(packed, PROBE)])

    def sniff(self, head: bytes) -> bool:
        if self.is_hadoop:  # an empty file is one length of 0, and others may be appended to it
            zeros = len(head) - len(head.lstrip(b"\0"))
            return head == bytes(4) or self.begins(head[zeros // 4 * 4 :])
        return self.begins(head)

    def peek(self, head: bytes, limit: int) -> bytes | None:
        return b"" if self.begins(head) else None

    def whole(self, source: Packed) -> Whole | None:
        size, packed, room = self.claims(source.peek(_HEADER))
        is_one_piece = 0 < room == size and not (self.is_hadoop and size > _HADOOP_BUFFER)
        return self.raw.whole(self.header, packed, size) if is_one_piece else None

    def member(self, codec: str, source: Packed, size_hint: int) -> Block:
        return Block(codec, source, self)

    def compress(self, data: Any, level: int | None = None) -> bytes:
        view, parts = memoryview(data), []
        for start in range(0, len(view), _WRITTEN):
            block = view[start : start + _WRITTEN]
            packed = self.raw.compress(block)
            parts += [len(block).to_bytes(4) * self.is_hadoop, len(packed).to_bytes(4), packed]
        return b"".join(parts) or bytes(4 * self.is_hadoop)


class Block(Stepwise):
    def __init__(self, codec: str, source: Packed, framing: Framing) -> None:
        super().__init__(codec, source)
        self._framing = framing
        self._pieces: list[memoryview] | None = None

    def _step(self) -> memoryview | None:
        if self._pieces is None:
            is_empty = self._framing.is_hadoop and self._pass_zeros()
            self._pieces = [] if is_empty else self._unpack()[::-1]
        return self._pieces.pop() if self._pieces else None

    def _unpack(self) -> list[memoryview]:
        source, framing = self._input, self._framing
        if len(head := source.peek(_HEADER)) <= framing.header + 1:
            raise self._cut()
        left, packed, room = framing.claims(head)
        if not room:
            raise self._junk()
        source.advance(framing.header)
        pieces = []
        while room:
            if packed > source.stop - source.position:
                raise self._cut()
            data = source.peek(packed)
            out = _native.allocate(room).data
            count = framing.raw.unpack(data, out)
            source.advance(packed)
            if not count:
                break
            # A piece of LZ4 may need little of its room, and must not keep all of it.
            pieces.append(out if count == room else memoryview(bytes(out[:count])))
            self.window += count
            if not (left := left - count):
                return pieces
            if len(head := source.peek(_HEADER)) <= 4:
                raise self._cut()
            packed = int.from_bytes(head[:4])
            room = framing.raw.room(packed, head[4:], left)
            source.advance(4 if room else 0)
        raise BadTrailer(f"a block of {framing.raw.title} is corrupt", self._start)

    def _cut(self) -> BrokenStream:
        return cut_short(self._codec, self._start)
