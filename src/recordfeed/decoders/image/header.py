"""What an encoded image says of itself, read with no library and without decoding it."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

_MAGIC = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8[79]a)"
    rb"|(?P<WebP>RIFF....WEBP)|(?P<BMP>BM....\0\0\0\0...\0[\x28\x6c\x7c]\0\0\0)",
    re.DOTALL,
)
FORMATS = tuple(_MAGIC.groupindex)

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 1000


class Header(NamedTuple):
    """`pixel_bytes` is known only for a PNG, and for a grey or RGB JPEG in good order.

    Such a JPEG is *plain* if it has 8 bits and the usual Huffman-coded DCT.
    """

    width: int
    height: int
    pixel_bytes: int | None = None
    has_palette: bool = False
    is_plain_jpeg: bool = False
    has_one_scan: bool = False
    spare_bits: int = 0  # of the 16 in which a deep JPEG's values come


def image_format(data: bytes) -> str | None:
    """The one of `FORMATS` that `data` starts like."""
    match = _MAGIC.match(data)
    return match.lastgroup if match else None


def read_header(data: bytes) -> Header | None:
    """What the header claims; None if it is of none of `FORMATS`, or too damaged to tell."""
    try:
        match image_format(data):
            case "JPEG":
                return _jpeg(data)
            case "PNG":
                return _png(data)
            case "GIF":
                return Header(*struct.unpack_from("<HH", data, 6))
            case "BMP":
                return Header(*map(abs, struct.unpack_from("<ii", data, 18)))
            case "WebP":
                return _webp(data)
    except struct.error:
        pass
    return None


def without_profile(png: bytes) -> bytes:
    """Many colour profiles are slightly wrong, and libpng would log that at every decode."""
    at = 8
    while (chunk := png[at + 4 : at + 8]) not in (b"IDAT", b""):
        end = at + 12 + int.from_bytes(png[at : at + 4], "big")
        if chunk == b"iCCP":
            return png[:at] + png[end:]
        at = end
    return png


def _png(data: bytes) -> Header | None:
    chunk, width, height, depth, colour = struct.unpack_from(">4sIIBB", data, 12)
    channels = _PNG_CHANNELS.get(colour, 4)
    if channels in (1, 3) and data.find(b"tRNS", 26, data.find(b"IDAT")) >= 0:
        channels += 1
    header = Header(width, height, channels * (2 if depth > 8 else 1), has_palette=colour == 3)
    return header if chunk == b"IHDR" else None


def _jpeg(data: bytes) -> Header | None:
    """In good order means one frame, known markers up to the scan, and an end marker after it."""
    at, header, frame, depth, channels = 2, None, 0, 0, 0
    for _ in range(_MAX_JPEG_SEGMENTS):
        if at + 10 > len(data) or data[at] != 0xFF:
            break
        marker = data[at + 1]
        if marker == 0xDA and header and data.rfind(b"\xff\xd9", at) >= 0:
            pixel_bytes = channels * (2 if depth > 8 else 1) if channels in (1, 3) else None
            is_plain = bool(pixel_bytes) and depth == 8 and frame <= 0xC2
            is_one = frame & 3 != 2 and data[at + 4] == channels  # not progressive, nor by channel
            spare = 16 - depth if depth > 8 else 0
            return Header(header.width, header.height, pixel_bytes, False, is_plain, is_one, spare)
        if marker in _JPEG_FRAMES and not header:
            depth, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
            header, frame = Header(width, height), marker
        elif marker in _JPEG_FRAMES or marker < 0xC0 or 0xD0 <= marker <= 0xDA:
            break
        at += 1 if marker == 0xFF else 2 + (data[at + 2] << 8 | data[at + 3])  # 0xFF is padding
    return header


def _webp(data: bytes) -> Header:
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return Header((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
    if data[12:16] == b"VP8X":
        sides = struct.unpack_from("3s3s", data, 24)
        width, height = (int.from_bytes(side, "little") + 1 for side in sides)
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return Header(width, height)
