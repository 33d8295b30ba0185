"""What a bytes value holds, told from its first bytes without decoding it."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from recordfeed.core.progress import size_text
from recordfeed.core.types import as_text
from recordfeed.decoders.image.pixels import JPEG_FRAMES

IMAGE_KINDS = ("JPEG", "PNG", "GIF", "WebP", "BMP")

_MAGIC = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8[79]a)"
    rb"|(?P<WebP>RIFF....WEBP)|(?P<BMP>BM....\0\0\0\0...\0[\x28\x6c\x7c]\0\0\0)"
    rb"|(?P<WAV>RIFF....WAVE)|(?P<FLAC>fLaC[\0\x80])|(?P<npy>\x93NUMPY)|(?P<zip>PK\x03\x04)",
    re.DOTALL,
)
_NPY_HEADER = re.compile(rb"'descr': '[<>|=]?(\w+)'.*?'shape': (\([\d, ]*\))")
_NPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_MAX_JPEG_SEGMENTS = 1000


class Size(NamedTuple):
    width: int
    height: int


def kind_of(data: bytes) -> str:
    """A file type such as "JPEG" or "npy"; else "text" or "binary"."""
    match = _MAGIC.match(data)
    if match:
        return str(match.lastgroup)
    return "binary" if as_text(data) is None else "text"


def image_size(data: bytes) -> Size | None:
    """The size that an image's header claims."""
    try:
        match kind_of(data[:32]):
            case "PNG":
                return Size(*struct.unpack_from(">II", data, 16))
            case "GIF":
                return Size(*struct.unpack_from("<HH", data, 6))
            case "BMP":
                return Size(*map(abs, struct.unpack_from("<ii", data, 18)))
            case "WebP":
                return _webp_size(data)
            case "JPEG":
                return _jpeg_size(data)
    except struct.error:
        pass
    return None


def summary(data: bytes) -> str:
    """A few words in place of bytes that cannot be shown: "JPEG 640x480, 53.2 kB"."""
    kind = kind_of(data)
    if size := image_size(data):
        kind += f" {size.width}x{size.height}"
    elif kind == "npy" and (header := _NPY_HEADER.search(data[:256])):
        kind += f" {_dtype_name(header[1].decode())} {header[2].decode()}"
    return f"{kind}, {size_text(len(data))}"


def _dtype_name(code: str) -> str:
    if code[0] in _NPY_KINDS and code[1:].isdigit():
        return f"{_NPY_KINDS[code[0]]}{8 * int(code[1:])}"
    return "bool" if code == "b1" else code


def _jpeg_size(data: bytes) -> Size | None:
    position = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        lead, marker, length = struct.unpack_from(">BBH", data, position)
        if lead != 0xFF:
            break
        if marker in JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, position + 5)
            return Size(width, height)
        position += 1 if marker == 0xFF else 2 + length
    return None


def _webp_size(data: bytes) -> Size:
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return Size((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
    if data[12:16] == b"VP8X":
        sides = struct.unpack_from("3s3s", data, 24)
        return Size(*(int.from_bytes(side, "little") + 1 for side in sides))
    return Size(*(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)))
