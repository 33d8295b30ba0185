"""What a bytes value holds, told from its first bytes without decoding it."""

from __future__ import annotations

import re

from recordfeed.core.progress import size_text
from recordfeed.core.types import as_text
from recordfeed.decoders.image.header import image_format, read_header

_MAGIC = re.compile(
    rb"(?P<WAV>RIFF....WAVE)|(?P<FLAC>fLaC[\0\x80])|(?P<npy>\x93NUMPY)|(?P<zip>PK\x03\x04)",
    re.DOTALL,
)
_NPY_HEADER = re.compile(rb"'descr': '[<>|=]?(\w+)'.*?'shape': (\([\d, ]*\))")
_NPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


def kind_of(data: bytes) -> str:
    """A file type such as "JPEG" or "npy"; else "text" or "binary"."""
    if match := _MAGIC.match(data):
        return str(match.lastgroup)
    return image_format(data) or ("binary" if as_text(data) is None else "text")


def summary(data: bytes) -> str:
    """A few words in place of bytes that cannot be shown: "JPEG 640x480, 53.2 kB"."""
    kind = kind_of(data)
    if image := read_header(data):
        kind += f" {image.width}x{image.height}"
    elif kind == "npy" and (header := _NPY_HEADER.search(data[:256])):
        kind += f" {_dtype_name(header[1].decode())} {header[2].decode()}"
    return f"{kind}, {size_text(len(data))}"


def _dtype_name(code: str) -> str:
    if code[0] in _NPY_KINDS and code[1:].isdigit():
        return f"{_NPY_KINDS[code[0]]}{8 * int(code[1:])}"
    return "bool" if code == "b1" else code
