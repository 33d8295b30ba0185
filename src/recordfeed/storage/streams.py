"""The streams of bzip2 and xz, which the standard library reads. Each is a member."""

from __future__ import annotations

import bz2
import lzma
import re
from typing import Any

from recordfeed.storage.packed import MOST_WINDOW, Packed, Stepwise, nearly

# After its level comes the mark of a block, or that of the stream's end.
BZIP2_MAGIC = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")
XZ_MAGIC = re.compile(rb"\xfd7zXZ\0")

# The library drops the output of a call that fails. So calls are short, and always the same ones,
# which makes every reader of a damaged file lose the same bytes.
_INPUT_STEP = 16 << 10
_OUTPUT_STEP = 32 << 10
_XZ_HEADER = 12
_XZ_ENGINE = 1 << 20


def sniff_bzip2(head: bytes) -> bool:
    return bool(BZIP2_MAGIC.match(head)) or nearly(head[:3] + head[4:], b"BZh1AY&SY")


def peek(magic: re.Pattern[bytes], head: bytes, limit: int) -> bytes | None:
    return b"" if magic.match(head) else None


def compress_bzip2(data: Any, level: int | None = None) -> bytes:
    return bz2.compress(data, 9 if level is None else max(level, 1))


def compress_xz(data: Any, level: int | None = None) -> bytes:
    return lzma.compress(data, preset=1 if level is None else level)


class _Stream(Stepwise):
    _engine: bz2.BZ2Decompressor | lzma.LZMADecompressor
    _hungry = True

    def _begin(self, magic: bytes) -> bytes:
        """The stream's first bytes, which stay in the input."""
        head = bytes(self._input.peek(64))
        if not magic.startswith(head[: len(magic)]):
            raise self._junk()
        return head

    def _step(self) -> bytes | None:
        source, engine = self._input, self._engine
        if engine.eof:
            return None
        data = source.peek(_INPUT_STEP if self._hungry else 0)
        source.advance(len(data))
        if self._hungry and not data:
            raise self._cut()
        try:
            output = engine.decompress(data, _OUTPUT_STEP)
        except (OSError, lzma.LZMAError) as error:
            raise (
                self._too_wide() if "limit" in str(error) else self._broken("is corrupt")
            ) from None
        self._hungry = engine.needs_input and len(output) < _OUTPUT_STEP
        if engine.eof:
            source.give_back(engine.unused_data)
        return output


class Bzip2(_Stream):
    window = 4 << 20  # four bytes for each of a block's 900,000

    def __init__(self, codec: str, source: Packed, size_hint: int) -> None:
        super().__init__(codec, source)
        self._begin(b"BZh")
        self._engine = bz2.BZ2Decompressor()


class Xz(_Stream):
    def __init__(self, codec: str, source: Packed, size_hint: int) -> None:
        super().__init__(codec, source)
        if self._input.peek(1)[0] == 0:
            self._pass_zeros()
        self.window = min(_dictionary(self._begin(b"\xfd7zXZ\0")[_XZ_HEADER:]), MOST_WINDOW)
        self._engine = lzma.LZMADecompressor(lzma.FORMAT_XZ, MOST_WINDOW + _XZ_ENGINE)


def _dictionary(block: bytes) -> int:
    """What a block's header claims: it ends with LZMA2's filter, padding and a checksum."""
    header = block[: 4 * block[0]] if block else b""
    found = re.search(rb"\x21\x01([\0-\x28])\0{0,3}\Z", header)
    bits = found[1][0] if found else 0
    return (2 | bits & 1) << (bits // 2 + 11)
