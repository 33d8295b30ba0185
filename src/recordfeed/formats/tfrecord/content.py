"""How a TFRecord file begins, which tells its codec."""

from __future__ import annotations

from recordfeed import _native
from recordfeed.core.arrays import Bytes
from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.storage.codecs import CODECS, codec_for_head
from recordfeed.storage.files import File

HEADER = 12


def starts_with_header(head: bytes) -> bool:
    return len(head) >= HEADER and _native.header_length(head, 0) is not None


def stated_length(data: Bytes) -> int:
    return int.from_bytes(data[:8].data, "little")


def codec_of(head: bytes) -> str:
    # A header comes first, since a length can begin with any codec's magic number.
    return "none" if starts_with_header(head) else codec_for_head(head)


def is_tfrecord(head: bytes) -> bool:
    """Whether a file that begins with `head` begins with a record, once decompressed."""
    codec = CODECS.get(codec_of(head))
    return starts_with_header(codec.peek(head, HEADER) or b"" if codec else head)


def codec_of_file(file: File, options: ReadOptions | None = None) -> str:
    """The codec that `options` name, or else the one that the file's first bytes show."""
    return (options and options.compression) or codec_of(file.head())


def check_codec(file: File, claimed: str) -> None:
    """Raise if the file is sound TFRecord under another codec: skipping it would lose it all."""
    head = file.head()
    found = codec_of(head)
    if found != claimed and is_tfrecord(head):
        what = "not compressed" if found == "none" else f"compressed with {found}"
        raise FormatError(
            f"{file.path} is {what}, but is being read as {claimed!r}. "
            f"Leave compression= out, or make it {found!r}."
        )
