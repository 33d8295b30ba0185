"""What ArrayRecord adds to Riegeli: a footer that lists the chunks, and a postscript to find it.

    signature | chunks of records | footer | padding | postscript | padding

The postscript begins the last block of 64 KiB.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.varint import read_varint
from recordfeed.formats.frames import Piece
from recordfeed.formats.riegeli.chunks import BLOCK_BYTES, CODEC_ERRORS, NO_RECORDS_LOST, Chunks
from recordfeed.formats.riegeli.table import Table
from recordfeed.storage.files import File

# The postscript's second field, 0x71930e704fdae05e, as it is stored.
MAGIC = bytes.fromhex("10dec0ebfe84cec3c971")
_POSTSCRIPT = re.compile(rb"\x08([\x80-\xff]{0,9}[\x00-\x7f])" + re.escape(MAGIC))
_POSTSCRIPT_BYTES = 256
# The most that can lie between the footer and the postscript.
MOST_PADDING = BLOCK_BYTES + 64
_FIRST_READ = 4 << 20


class Footer(NamedTuple):
    """`nbytes` is what the records take, `digest` a checksum, and `stop` the footer's end."""

    table: Table
    nbytes: int
    digest: int
    stop: int


def footer_start(file: File) -> int | None:
    """Where the postscript says that the footer is. Any of its three copies will do."""
    if file.size % BLOCK_BYTES or file.size < 2 * BLOCK_BYTES:
        return None
    at = file.size - BLOCK_BYTES
    if not (match := _POSTSCRIPT.search(file.read(at, at + _POSTSCRIPT_BYTES))):
        return None
    return read_varint(match[1])[0]


def read_footer(file: File) -> Footer | None:
    """None if the file has none, or none that can be trusted."""
    for _ in file.tries():
        if (start := footer_start(file)) is None:
            break
        if footer := _read(file, start, file.size - BLOCK_BYTES):
            return footer
    return None


def _read(file: File, start: int, limit: int) -> Footer | None:
    if start >= limit:
        return None
    data = file.read(start, min(start + _FIRST_READ, limit))
    bounds, counts = _native.walk_chunks(data, start)
    if not len(counts) or not 0 <= limit - bounds[1] <= MOST_PADDING:
        return None
    stop = int(bounds[1])
    data = data[: stop - start] + file.read(start + len(data), stop)
    chunk = Chunks(file, bounds[:1], bounds[1:2], counts[:1], counts[:1])
    try:
        if not (entries := chunk.unpacker(np.frombuffer(data, np.uint8)).footer()):
            return None
        starts, counts, nbytes = entries
        table = Table.of(file, starts, np.append(starts, start)[1:], counts)
    except CODEC_ERRORS:
        return None
    return Footer(table, nbytes, _native.crc32c(data[:64]), stop)


def harmless_damage(file: File, start: int, stop: int, number: int) -> Iterator[Piece]:
    """Of the chunks before or after all the records. It costs none, but other readers may stop."""
    for _ in file.tries():
        data = file.read(start, stop)
        bounds, counts = _native.walk_chunks(data, start)
        if bounds[-1] == stop:
            unpacker = _native.Unpacker(data, bounds[:-1], bounds[1:], counts, True)
            if not (unpacker.request() or unpacker.frames(False)[2]):
                return
    yield Piece.lost(corrupt(Place(file.path, start, number), stop, NO_RECORDS_LOST))


def is_ending(chunk: Chunks, data: Bytes) -> bool:
    """Whether a chunk is a footer or a postscript, whose records are not data."""
    start, stored = int(chunk.starts[0]), data[:_POSTSCRIPT_BYTES].tobytes()
    if start % BLOCK_BYTES == 0 and chunk.counts[0] == 3 and len(_POSTSCRIPT.findall(stored)) > 1:
        return True
    try:
        return chunk.unpacker(data).footer() is not None
    except CODEC_ERRORS:
        return False
