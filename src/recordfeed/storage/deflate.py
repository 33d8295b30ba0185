"""Compressing to gzip members and zlib streams."""

from __future__ import annotations

import os
import re
import zlib
from typing import Any, Literal, Protocol

from isal import isal_zlib

from recordfeed.storage.urls import PathLike, split_query


class Compressor(Protocol):
    def compress(self, data: Any, /) -> bytes: ...
    def flush(self, mode: int = ..., /) -> bytes: ...


def deflate_member(data: Any, level: int | None = None) -> bytes:
    """One whole gzip member. The same data always gives the same bytes."""
    compressor = _compressor(level, 31)
    return compressor.compress(data) + compressor.flush()


def zlib_compressor(level: int | None = None) -> Compressor:
    """Makes one zlib stream: `compress` each piece, then `flush`."""
    return _compressor(level, 15)


def _compressor(level: int | None, wbits: int) -> Compressor:
    """Levels are zlib's. isal is several times faster, but neither stores nor tries hard."""
    if level is None or level == -1:
        return isal_zlib.compressobj(wbits=wbits)
    if level not in range(10):
        raise ValueError(f"The compression level must be 0 to 9, not {level!r}.")
    if 1 <= level <= 3:
        return isal_zlib.compressobj(level, wbits=wbits)
    return zlib.compressobj(level, wbits=wbits)


def codec_for_name(name: PathLike) -> Literal["gzip", "zlib", "none"]:
    """The compression that a name asks for, as in `a.gz`, `a.gz@4` or `a.gz-00000-of-00004`."""
    base = re.sub(r"(@\d+|-\d+-of-\d+)$", "", split_query(os.fsdecode(name))[0]).lower()
    if base.endswith((".gz", ".gzip")):
        return "gzip"
    return "zlib" if base.endswith((".zlib", ".zz", ".z", ".deflate")) else "none"
