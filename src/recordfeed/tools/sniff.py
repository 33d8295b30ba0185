"""What a bytes value holds, told from its first bytes without decoding it."""

from __future__ import annotations

import re
from contextlib import suppress

from recordfeed.core.progress import size_text
from recordfeed.core.types import as_text
from recordfeed.decoders import npy
from recordfeed.decoders.image.header import image_format, read_header

_MAGIC = re.compile(
    rb"(?P<WAV>RIFF....WAVE)|(?P<FLAC>fLaC[\0\x80])|(?P<npy>\x93NUMPY)|(?P<zip>PK\x03\x04)",
    re.DOTALL,
)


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
    elif kind == "npy":
        with suppress(ValueError):
            header = npy.read_header(data)
            kind += f" {header.dtype.name} {header.shape}"
    return f"{kind}, {size_text(len(data))}"
