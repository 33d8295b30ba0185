"""The file that `prepare(save=...)` writes, and `index=` reads. docs/index-format.md gives it.

magic, u32 version | each scan's result | table | u64 its length, u32 its CRC-32
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable

from isal.isal_zlib import crc32

from recordfeed.core.errors import StateError
from recordfeed.core.options import ReadOptions
from recordfeed.source.scans.scan import Scan
from recordfeed.storage.files import File
from recordfeed.storage.output import Output
from recordfeed.storage.stores import stat

VERSION = 1
# The names of a format's own results. That of a view's is a digest.
INDEX, FOOTERS = "index", "footers"
REMEDY = "Write a new one with prepare(save=...), or leave index= out."

_MAGIC = b"RFSCANS\0"
_HEAD = struct.Struct("<8sI")
_TAIL = struct.Struct("<QI")


def save(scans: Iterable[tuple[str, Scan]], url: str, options: ReadOptions) -> None:
    """Write the results of these scans, each under the name that comes with it."""
    table = {}
    with Output(url, options.storage_options) as output:
        output.write(_HEAD.pack(_MAGIC, VERSION))
        for name, scan in scans:
            start, crc = output.tell(), 0
            for data in scan.dump():
                output.write(data)
                crc = crc32(data, crc)
            table[name] = start, output.tell(), crc
        text = json.dumps(table, separators=(",", ":")).encode()
        output.write(text + _TAIL.pack(len(text), crc32(text)))


class Saved:
    """An open file of results. `places` has each one's start, stop and checksum, by its name."""

    def __init__(self, file: File) -> None:
        self.file, size = file, file.size
        if size < _HEAD.size + _TAIL.size:
            raise self.damaged()
        if (version := _HEAD.unpack_from(file.head())[1]) != VERSION:
            raise StateError(f"{file.path} was saved in version {version}. Upgrade recordfeed.")
        length, crc = _TAIL.unpack(file.read(size - _TAIL.size, size))
        end = size - _TAIL.size - length
        if end < _HEAD.size or crc32(text := file.read(end, end + length)) != crc:
            raise self.damaged()
        try:
            table = json.loads(text).items()
            self.places = {name: (int(a), int(b), int(c)) for name, (a, b, c) in table}
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise self.damaged() from None
        if not all(_HEAD.size <= start <= stop <= end for start, stop, _ in self.places.values()):
            raise self.damaged()

    @classmethod
    def of(cls, file: File) -> Saved | None:
        return cls(file) if file.head().startswith(_MAGIC) else None

    @classmethod
    def given(cls, options: ReadOptions) -> Saved | None:
        """What `index=` names, unless that is something else, such as a folder of text indexes."""
        try:
            return cls.of(stat(options.index, options)) if options.index else None
        except (FileNotFoundError, IsADirectoryError):
            return None

    def place(self, name: str) -> tuple[int, int, int]:
        """Of a result that every file for this kind of data has."""
        if name not in self.places:
            raise self.stale("it was saved from data in another format")
        return self.places[name]

    def read(self, name: str) -> bytes:
        start, stop, crc = self.place(name)
        if crc32(data := self.file.read(start, stop)) != crc:
            raise self.damaged()
        return data

    def damaged(self) -> StateError:
        return StateError(f"The index {self.file.path} is damaged. {REMEDY}")

    def stale(self, why: str) -> StateError:
        return StateError(f"The index {self.file.path} does not match the data: {why}. {REMEDY}")
