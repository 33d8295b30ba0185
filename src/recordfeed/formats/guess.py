"""Naming a file that is not of the expected format, so that the error says what it is."""

from __future__ import annotations

import re
from typing import NamedTuple

from recordfeed.core.errors import FormatError
from recordfeed.formats.bagz.bag import is_bag_name


class Guess(NamedTuple):
    what: str
    remedy: str

    def error(self, path: str, expected: str = "TFRecord") -> FormatError:
        remedy = self.remedy.replace("PATH", repr(path))
        return FormatError(f"{path} seems to be {self.what}, not {expected} data. {remedy}")


def _convert(module: str, call: str) -> str:
    """To Parquet, since TFRecord would turn text into bytes and round every float."""
    return (
        "Convert it in Python with: "
        f'import recordfeed as rf, {module}; rf.write({module}.{call}, "out.parquet")'
    )


_LEAVE_OUT = "Name only the data files, with a pattern or a list."
_STORE_IMAGES = (
    f"{_LEAVE_OUT} If the images are the data, store their bytes first: "
    'rf.write(({"image": path.read_bytes()} for path in paths), "out.tfrecord")'
)
_UNPACK = "Unpack it first: recordfeed reads that codec only as TensorFlow or Hadoop writes it."
_TWICE = "It may have been compressed twice: unpack it once."
_OPEN = "Give it by itself to rf.open, with no format=."
_OPEN_PLAIN = "Give it by itself to rf.open, with no format= and not compressed as a whole."
_AS_STREAM = _convert("pyarrow.ipc", "open_stream(PATH)")
_CSV = "read_csv(PATH)"
_TSV = "read_csv(PATH, parse_options=pyarrow.csv.ParseOptions(delimiter={!r}))"

_SIGNATURES = [
    (rb"version https://git-lfs", Guess("a Git LFS pointer", 'Fetch it with "git lfs pull".')),
    (rb"PAR1", Guess("a Parquet file", _OPEN_PLAIN)),
    (rb"(?s)\xff{4}....\x10\0\0\0", Guess("an Arrow stream", _AS_STREAM)),
    (rb"ARROW1", Guess("an Arrow file", _convert("pyarrow.feather", "read_table(PATH)"))),
    (rb"\x28\xb5\x2f\xfd", Guess("another layer of Zstandard", _TWICE)),
    (rb"BZh[1-9]1AY", Guess("another layer of bzip2", _TWICE)),
    (rb"\xfd7zXZ", Guess("another layer of xz", _TWICE)),
    (rb"\x04\x22\x4d\x18", Guess("in the frame format of LZ4", _UNPACK)),
    (rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00", Guess("in a stream format of Snappy", _UNPACK)),
    (rb"(?s)\x5d\0\0..\xff{8}", Guess("in the old format of LZMA", "Unpack it first.")),
    (rb"\x1f\x8b\x08[\x00-\x1f]", Guess("another layer of gzip", _TWICE)),
    (rb"PK\x03\x04", Guess("a zip archive", "Extract it first.")),
    (rb"(?s).{257}ustar", Guess("a tar archive", _OPEN)),
    (rb"\x89PNG|\xff\xd8\xff[\xdb-\xef]|GIF8[79]a", Guess("an image", _STORE_IMAGES)),
    (rb"\x93NUMPY", Guess("a NumPy array", _LEAVE_OUT)),
    (rb"\x89HDF", Guess("an HDF5 file", _LEAVE_OUT)),
    (rb"Obj\x01", Guess("an Avro file", _LEAVE_OUT)),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", Guess("an ArrayRecord or Riegeli file", _OPEN_PLAIN)),
]
_TEXTS = [
    (rb"(?i)\s*<(!doctype|html|head|body)", Guess("an HTML page", "Check how it was downloaded.")),
    (rb"\s*<", Guess("an XML document", "Check how it was downloaded.")),
    (rb"\s*\{", Guess("JSON or JSON Lines", _convert("pyarrow.json", "read_json(PATH)"))),
    (rb"\s*\[", Guess("JSON", _convert("json", "load(open(PATH))"))),
    (rb"[^\n]*\t", Guess("tab-separated text", _convert("pyarrow.csv", _TSV.format("\t")))),
    (rb"[^\n,]*;", Guess("a CSV file", _convert("pyarrow.csv", _TSV.format(";")))),
    (rb"[^\n]*,", Guess("a CSV file", _convert("pyarrow.csv", _CSV))),
    (rb"", Guess("text", f"{_LEAVE_OUT} Is it CSV? {_convert('pyarrow.csv', _CSV)}")),
]
UNKNOWN = Guess(
    "in another format",
    'If it is TFRecord with a damaged start, "recordfeed repair" saves the rest. ' + _LEAVE_OUT,
)


def guess(head: bytes, path: str = "") -> Guess | None:
    """What a file that begins with `head`, and not with a record, seems to be."""
    if is_bag_name(path):  # it begins with a payload, which may look like anything
        return Guess("a Bagz file", _OPEN)
    is_text = len(head) >= 4 and not re.search(rb"[\x00-\x08\x0e-\x1a]", head)
    for pattern, found in _SIGNATURES + (_TEXTS if is_text else []):
        if re.match(pattern, head.removeprefix(b"\xef\xbb\xbf")):
            return found
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and head[2:12].count(0) == 5:
        return Guess("UTF-16 text", _LEAVE_OUT)
    return None
