"""A container: a way to lay records out in a file, whatever the records hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from recordfeed.core.arrays import Ints
from recordfeed.core.options import ReadOptions
from recordfeed.decoders.base import Decoder
from recordfeed.formats.format import Advance, ReadFormat
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.index import FileIndex, Index
from recordfeed.source.protocol import Source
from recordfeed.storage.compression import Member
from recordfeed.storage.files import File

# Reads a few megabytes. Its pieces have a row for each record that was asked for, lost or not.
Job: TypeAlias = Callable[[], Iterable[Piece]]
# Given a part's number and ascending record numbers in it: jobs, which may run side by side.
Loader: TypeAlias = Callable[[int, Ints], Iterable[Job]]


@dataclass(frozen=True)
class Part:
    """A file, or the records between two uncompressed offsets of it.

    Attributes:
        member: In a compressed file, where to start inflating in order to reach `start`.
        first: The number in the file of the record at `start`, if known.
        count: How many records there are, if known.
        searches: The offsets are arbitrary, and each stands for the first record at or after it.
        read_bytes: The most to read at a time, for a scan that is kept open beside many others.
    """

    file: File
    start: int = 0
    stop: int | None = None
    member: Member | None = None
    first: int | None = 0
    count: int | None = None
    searches: bool = False
    read_bytes: int | None = None

    @property
    def entrance(self) -> int:
        """The stored offset at which reading begins."""
        return self.member.packed if self.member else self.start

    @property
    def size(self) -> int:
        """About how many stored bytes it takes."""
        rest = self.file.size - self.entrance
        return rest if self.stop is None else min(self.stop - self.start, rest)


class Container(ReadFormat, ABC):
    """It finds the records. Schemas, decoding, the index's cache and the rest are shared.

    Attributes:
        has_outline: Whether its files list their records, so that `outline` can stand for `index`.
        stores_frames: Whether a frame's checksum comes from the file. If not, a piece was checked
            before it was framed.
    """

    holds_records = True
    has_outline = False
    stores_frames = True

    @abstractmethod
    def scan(self, part: Part, options: ReadOptions) -> Generator[Piece, None, None]:
        """A part's records in order, a few megabytes at a time, with damage as lost pieces."""

    def scan_all(self, parts: Sequence[Part], options: ReadOptions) -> Generator[Piece, None, None]:
        for part in parts:
            yield from self.scan(part, options)

    @abstractmethod
    def index(self, part: Part, options: ReadOptions, threads: int, advance: Advance) -> FileIndex:
        """Index one part. Damage is noted, never raised, so one index serves every `on_damage`."""

    def outline(self, part: Part, options: ReadOptions) -> FileIndex:
        """As `index`, without reading the records: it has no survey, and misses their damage."""
        raise NotImplementedError

    @abstractmethod
    def loader(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> Loader:
        """`random` is as in `Source.reader`."""

    @abstractmethod
    def cut(self, part: Part, index: Index, number: int, limit: int) -> Iterable[tuple[Part, int]]:
        """The index's part of this number as parts of about `limit` bytes, each with its size.

        They meet end to end and cover all of it, so that any damage falls in one of them.
        """

    def cut_by_search(self, part: Part, options: ReadOptions, limit: int) -> list[Part]:
        """As `cut`, where that can be done with no index."""
        return [part]

    def grain(self, parts: Sequence[Part], index: Index) -> int:
        """As `Layout.grain`."""
        return 0

    def slack_bytes(self, files: Sequence[File], index: Index | None) -> int:
        """As `Source.slack_bytes`."""
        return 0

    @abstractmethod
    def codec_of(self, file: File, options: ReadOptions) -> str:
        """The compression of a file's records, or "none"."""

    def implied_decoders(self, source: Source) -> Mapping[str, Decoder]:
        """As `Source.implied_decoders`."""
        return {}

    def text_indexes(
        self, path: str, files: Sequence[File], options: ReadOptions
    ) -> list[tuple[File, Callable[[], FileIndex]]]:
        """If `path` names other programs' indexes: each file's, and a function that reads it."""
        return []
