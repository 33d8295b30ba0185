"""Payloads that a caller already holds, sent through the decoder that files go through."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from recordfeed.core.arrow import bytes_and_offsets
from recordfeed.formats.example.decode import Decoding
from recordfeed.formats.example.encode import frame_bytes
from recordfeed.formats.example.schema import ColumnSpec
from recordfeed.formats.frames import Frames, Piece
from recordfeed.source.block import Decoded
from recordfeed.source.protocol import Projection


def as_piece(payloads: Sequence[bytes]) -> Piece:
    data, offsets = bytes_and_offsets(frame_bytes(payloads))
    return Piece("", data, offsets[:-1], offsets[:-1], None)


def decode(piece: Piece, columns: tuple[ColumnSpec, ...]) -> Decoded:
    """These columns, in this order, of the payloads in `piece`."""
    return Frames([piece], piece.starts, _decoding(columns), 0).decode()


@lru_cache(maxsize=32)
def _decoding(columns: tuple[ColumnSpec, ...]) -> Decoding:
    schema = pa.schema([(column.feature, column.type()) for column in columns])
    return Decoding(Projection(schema), check_crc=False)
