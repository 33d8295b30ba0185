"""Every format, once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from recordfeed.formats.bagz.format import Bagz
from recordfeed.formats.format import FolderFormat, Format, ReadFormat, WriteFormat
from recordfeed.formats.jsonl import JsonLines
from recordfeed.formats.lerobot.format import LeRobot
from recordfeed.formats.parquet.format import Parquet
from recordfeed.formats.riegeli.format import ArrayRecord, Riegeli
from recordfeed.formats.tfds.format import TFDS
from recordfeed.formats.tfrecord.format import TFRecord
from recordfeed.formats.webdataset.format import WebDataset
from recordfeed.storage.codecs import suffixes_of

F = TypeVar("F", bound=Format)

# A file is of the first format that recognises it. The first of all is also the default.
_ROWS = (
    TFRecord(),
    ArrayRecord(),
    Riegeli(),
    Bagz(),
    Parquet(),
    WebDataset(),
    TFDS(),
    LeRobot(),
    JsonLines(),
)

DEFAULT = _ROWS[0]
READ = {row.name: row for row in _ROWS if isinstance(row, ReadFormat)}
WRITTEN = {row.name: row for row in _ROWS if isinstance(row, WriteFormat)}
FOLDERS = {row.name: row for row in _ROWS if isinstance(row, FolderFormat)}
OPENED = READ | FOLDERS


def named_by(path: str, rows: Mapping[str, F]) -> F | None:
    """The one of these formats whose suffix a name has."""
    suffix, _ = suffixes_of(path)
    return next((row for row in rows.values() if suffix in row.suffixes), None)
