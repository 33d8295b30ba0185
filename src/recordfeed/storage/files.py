"""A file as it was when it was listed, and exact reads from it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from recordfeed.core.arrays import Ints
from recordfeed.core.options import ReadOptions
from recordfeed.storage.urls import is_url

Buffer: TypeAlias = bytearray | memoryview | npt.NDArray[np.uint8]

# Whether a listing takes an entry, given its folder as `File.path` spells it with a final slash,
# its name, and whether it is a folder.
Keep: TypeAlias = Callable[[str, str, bool], bool]

HEAD_BYTES = 1024


class Costs(NamedTuple):
    """How a store likes to be read."""

    streams: int  # files to read at once however few the cores, since each mostly waits
    requests: int  # small requests at once
    read_bytes: int  # for one read
    load_bytes: int  # for one load of records: enough to hide the latency
    refetch: bool  # whether damage gets a second fetch

    def threads(self, options: ReadOptions) -> int:
        return max(self.streams, options.workers)


LOCAL = Costs(streams=1, requests=1, read_bytes=4 << 20, load_bytes=8 << 20, refetch=False)
REMOTE = Costs(streams=8, requests=32, read_bytes=16 << 20, load_bytes=64 << 20, refetch=True)


def costs_of(files: Iterable[File]) -> Costs:
    return REMOTE if any(file.remote for file in files) else LOCAL


def costs_at(location: str) -> Costs:
    return REMOTE if is_url(location) else LOCAL


class ByteStream(Protocol):
    """Bytes read forward, by one thread at a time."""

    position: int

    def readinto(self, view: Buffer) -> int:
        """Fill `view` unless the data ends first. Returns the count: 0 at the end."""

    def close(self) -> None: ...


class File(ABC):
    """One version of a local file or remote object. It pickles small and works after a fork.

    Reads are exact. A range is cut to `size`; within that, a short read or a file that has
    changed since it was listed is an `OSError`.

    Attributes:
        path: For messages: a local path as given, or a URL without its login and query.
        size: In bytes.
        listed: Whether a folder or a wildcard found it, so that the user never named it.
        root: The folder that was named, if it was found in one, spelled as in `path`.
    """

    __slots__ = ("listed", "path", "root", "size")
    remote = False
    costs = LOCAL

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size
        self.listed = False
        self.root: str | None = None

    def __repr__(self) -> str:
        return f"File({self.path!r}, size={self.size})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes whenever the content may have."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Names this content in a cache: absolute location, size and version."""

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes: ...

    def head(self) -> bytes:
        """Enough of its first bytes to tell what kind of file it is."""
        return self.read(0, HEAD_BYTES) if self.size else b""

    @abstractmethod
    def read_into(self, starts: Ints, stops: Ints, out: Buffer) -> None:
        """Read ascending ranges, all inside the file, into `out`, back to back."""

    @abstractmethod
    def stream(self, start: int = 0, stop: int | None = None) -> ByteStream: ...

    @abstractmethod
    def forget(self) -> None:
        """Drop cached copies of its bytes, so that the next read fetches them again."""

    def tries(self) -> Iterator[bool]:
        """Loop over this until the bytes are sound. Each turn says whether it is the last.

        Remote damage may be the network's, so it gets a second fetch, past any cached copy.
        """
        if self.costs.refetch:
            yield False
            self.forget()
        yield True

    def refreshed(self) -> File:
        """The file that lies at this place now."""
        file = self._stat(self.name)
        file.listed, file.root = self.listed, self.root
        return file

    def beside(self, name: str) -> File | None:
        """The file of this name in the same folder, if there is one that may be read."""
        try:
            return self._stat(name)
        except (FileNotFoundError, PermissionError):
            return None

    @abstractmethod
    def _stat(self, name: str) -> File:
        """The file of this name in the same folder."""

    def _clip(self, start: int, stop: int | None) -> tuple[int, int]:
        stop = self.size if stop is None else min(int(stop), self.size)
        return int(start), max(int(start), stop)

    def changed(self) -> OSError:
        return OSError(
            f"{self.path} was changed or replaced after it was opened. "
            "Wait for its writer to finish, then open the data again."
        )


class Store(Protocol):
    """Where files lie. Locations are spelled as the user spelled them, credentials included."""

    def stat(self, location: str) -> File:
        """Raises FileNotFoundError, or IsADirectoryError for a folder."""

    def children(self, folder: str, keep: Keep) -> tuple[list[File], list[str]]:
        """The files, and the names of the folders, directly in a folder and passing `keep`."""

    def walk(self, folder: str, keep: Keep) -> list[File]:
        """The files at any depth, where every name on the way down passes `keep`."""
