"""A file of records, or some of it."""

from __future__ import annotations

from dataclasses import dataclass

from recordfeed.storage.compression import Member
from recordfeed.storage.files import File


@dataclass(frozen=True)
class Part:
    """A file, or the records between two uncompressed offsets of it.

    Attributes:
        member: In a compressed file, where to start inflating in order to reach `start`.
        first: The number in the file of the record at `start`, if known.
        count: How many records there are, if known.
        searches: The offsets are arbitrary, and each stands for the first record at or after it.
    """

    file: File
    start: int = 0
    stop: int | None = None
    member: Member | None = None
    first: int | None = 0
    count: int | None = None
    searches: bool = False

    @property
    def entrance(self) -> int:
        """The stored offset at which reading begins."""
        return self.member.packed if self.member else self.start

    @property
    def size(self) -> int:
        """About how many stored bytes it takes."""
        rest = self.file.size - self.entrance
        return rest if self.stop is None else min(self.stop - self.start, rest)
