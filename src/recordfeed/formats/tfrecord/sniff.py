"""Telling from its bytes whether a file is TFRecord, and under which codec."""

from __future__ import annotations

from contextlib import closing
from math import inf

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes
from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.formats.guess import UNKNOWN, Guess, guess
from recordfeed.formats.tfrecord.header import (
    HEADER,
    is_nearly_header,
    starts_with_header,
    stated_length,
)
from recordfeed.storage.codecs import CODECS, codecs_for_head
from recordfeed.storage.compression import Inflater, first_bytes
from recordfeed.storage.files import HEAD_BYTES, File
from recordfeed.storage.packed import BrokenStream

# How far to look for records behind a damaged start: a few blocks of any writer.
_LOOK = 1 << 20
# These go by their first bytes alone, since saved states count on what a damaged file holds.
_BY_HEAD = ("gzip", "zlib")


def sound_codec(file: File, head: bytes) -> str | None:
    """The codec, or "none", under which a file that begins with `head` begins with a record."""
    # A header comes first, since a length can begin with any codec's magic number.
    if starts_with_header(head):
        return "none"
    for name in codecs_for_head(head):
        if starts_with_header(first_bytes(file, head, name, HEADER)):
            return name
    return None


def codec_of_file(file: File, options: ReadOptions | None = None) -> str:
    """The codec that `options` name, or else the one that the file's bytes show."""
    if options and options.compression:
        return options.compression
    if starts_with_header(head := file.head()):
        return "none"
    likely, seems_plain = codecs_for_head(head), _seems_plain(head)
    if len(likely) == 1 and (likely[0] in _BY_HEAD or not seems_plain):
        return likely[0]
    # Blocks have no magic number, and damage may have taken that of any other codec.
    if sound := sound_codec(file, head):
        return sound
    is_sought = len(head) >= HEADER and not guess(head) and not _is_mostly_frames(file)
    fallback = likely[0] if likely and not seems_plain else "none"
    return (is_sought and _sought(file)) or fallback


def check_codec(file: File, claimed: str) -> None:
    """Raise if the file is sound TFRecord under another codec: skipping it would lose it all."""
    if (found := sound_codec(file, file.head())) not in (None, claimed):
        what = "not compressed" if found == "none" else f"compressed with {found}"
        raise FormatError(
            f"{file.path} is {what}, but is being read as {claimed!r}. "
            f"Leave compression= out, or make it {found!r}."
        )


def instead(path: str, data: Bytes, is_broken: bool) -> Guess | None:
    """What the file is instead, unless it looks like TFRecord with a bad first header."""
    if len(data) >= HEADER and (
        _native.header_length(data, 0) is not None or is_nearly_header(data)
    ):
        return None
    could_be = len(data) < HEADER or stated_length(data) <= _native.MAX_RECORD_BYTES
    has_records = _native.find_header(data, 0) is not None
    # The first release wrote TFRecord under any name.
    found = guess(bytes(data[:HEAD_BYTES]), "" if has_records else path)
    if found or could_be or has_records or is_broken:
        return found
    return UNKNOWN


def _seems_plain(head: bytes) -> bool:
    data = np.frombuffer(head, np.uint8)
    return len(data) >= HEADER and (
        is_nearly_header(data) or _native.find_header(data, 0) is not None
    )


def _is_mostly_frames(file: File) -> bool:
    """A plain file's payloads may themselves be compressed TFRecord."""
    data = np.frombuffer(file.read(0, _LOOK), np.uint8)
    start = _native.find_header(data, 0)
    return start is not None and 2 * (_native.walk(data, start, True)[1] - start) > len(data)


def _sought(file: File) -> str | None:
    """Fewest breaks win, since a piece of Hadoop's Snappy is also a block of TensorFlow's."""
    found = {name: _breaks(file, name) for name in CODECS if name not in _BY_HEAD}
    return min((name for name in found if found[name] < inf), key=found.__getitem__, default=None)


def _breaks(file: File, codec: str) -> float:
    """How often the file's start breaks under this codec; infinity if it holds no record."""
    data, breaks, has_record = np.empty(_LOOK, np.uint8), 0, False
    with closing(Inflater(file, codec, stop=_LOOK)) as stream:
        while stream.position < 4 * _LOOK:
            try:
                if not (count := stream.readinto(data)):
                    break
                has_record |= _native.find_header(data[:count], 0) is not None
            except BrokenStream:
                breaks += 1
                if not stream.resume():
                    break
    return breaks if has_record else inf
