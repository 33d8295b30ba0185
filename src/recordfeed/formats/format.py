"""What a format offers to the layers above, which know formats through the registry alone."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from recordfeed.core.cores import usable_cores
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.source.protocol import Source
from recordfeed.storage.files import File
from recordfeed.storage.leftovers import LeftOut
from recordfeed.storage.output import Output

# What can be written: many rows, one row, or one payload.
Item: TypeAlias = "pa.RecordBatch | Mapping[str, Any] | bytes"
# Moves a progress bar on by some stored bytes.
Advance: TypeAlias = Callable[[int], None]


class Expected(NamedTuple):
    """How many records a file should hold, and what says so."""

    records: int
    authority: str


@dataclass
class Inventory:
    """The files that `verify` checks, and those that should be there but are not.

    `expected` is by path. `changed` says why a file is not the one that the index describes.
    """

    format: str
    files: list[File]
    missing: list[str] = field(default_factory=list)
    expected: dict[str, Expected] = field(default_factory=dict)
    changed: dict[str, str] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)

    def match(self, names: Sequence[str]) -> list[tuple[File, int]]:
        """Each file, with its number among an index's names. What only one side has is noted."""
        waiting: defaultdict[str, deque[int]] = defaultdict(deque)
        for number, name in enumerate(names):
            waiting[name].append(number)
        if len(self.files) == len(names) and waiting.keys().isdisjoint(f.name for f in self.files):
            return list(zip(self.files, range(len(names)), strict=True))  # renamed copies
        pairs = []
        for file in self.files:
            if waiting[file.name]:
                pairs.append((file, waiting[file.name].popleft()))
            else:
                self.changed[file.path] = f"{file.path} is not in the index."
        known = set(map(os.path.basename, self.missing))
        self.missing += [name for name, left in waiting.items() for _ in left if name not in known]
        return pairs

    def note_change(self, file: File) -> None:
        self.changed[file.path] = f"{file.path} has changed since the index was written."


@dataclass(frozen=True)
class WriteOptions:
    """See `rf.write` for the meaning of each field."""

    path: str
    format: str | None = None
    compression: str | None = None
    compression_level: int | None = None
    raw: bool | None = None
    threads: int | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    @property
    def workers(self) -> int:
        return self.threads or usable_cores()


class FileWriter(Protocol):
    """Takes what its format's `encode` gives. Closing it leaves its output open."""

    def write_batch(self, batch: Any, /) -> None: ...
    def close(self) -> None: ...


class Format:
    """A row of the registry. It holds no state.

    Attributes:
        name: What `format=` calls it.
        title: What messages call it.
        suffixes: The endings of its files' names, without the dot.
        holds_records: Whether its files hold payloads, such as Examples, and not columns.
    """

    name: str
    title: str
    suffixes: tuple[str, ...] = ()
    holds_records = False


class ReadFormat(Format, ABC):
    """A kind of file that can be read. One that `is_archive` is data only where no other is."""

    has_checksums = True
    has_index = False
    is_archive = False

    @abstractmethod
    def recognises(self, file: File, head: bytes) -> bool:
        """Whether a file that begins with `head` is of this format."""

    @abstractmethod
    def open(self, files: Sequence[File], options: ReadOptions, damage: DamageLog) -> Source: ...

    @abstractmethod
    def open_stored(self, file: File, options: ReadOptions, damage: DamageLog) -> Source:
        """All that one file stores and nothing else, for `verify`. It uses no index."""

    def companions(self, files: Sequence[File]) -> set[str]:
        """The paths of files that would be read as a part of one of these, and not alone."""
        return set()

    def count_if_whole(self, file: File, options: ReadOptions, advance: Advance) -> int | None:
        """The number of records, if the file can be shown to be whole faster than it streams."""
        return None

    def build_index(self, source: Source, run: Map | None) -> None:
        """Put in the cache all that an index says of a source that `open` gave."""
        source.prepare(run)

    def save_index(self, source: Source, url: str) -> None:
        """Store the index of a source that `open` gave."""
        raise FormatError(f"This {self.name} data needs no index: its metadata stands in.")

    def compare_with_index(self, found: Inventory, path: str, options: ReadOptions) -> None:
        """Add to `found` what the stored index at `path` says of its files."""

    def write_text_index(self, file: File, path: str, options: ReadOptions) -> int:
        """Write the index that DALI reads. Returns the number of records."""
        raise FormatError(f"A text index is for TFRecord files, and this is {self.title}.")


class WriteFormat(Format, ABC):
    """A kind of file that can be written. With `needs_schema`, all items are batches of one."""

    needs_schema = False

    @abstractmethod
    def codec(self, options: WriteOptions) -> str:
        """The compression that the options or the name ask for. Raises ValueError if it is none
        of this format's."""

    def suffix(self, codec: str) -> str:
        """The ending for a file whose name is ours to choose."""
        return f".{self.suffixes[0]}"

    def encode(self, items: Iterator[Item], options: WriteOptions) -> Iterator[Any]:
        """The items as batches or arrays, with a row for each record, to be dealt to files."""
        return items

    @abstractmethod
    def writer(
        self, output: Output, schema: pa.Schema | None, options: WriteOptions, threads: int
    ) -> FileWriter:
        """Start one file, which may use `threads` threads besides the caller's."""


class FolderFormat(Format, ABC):
    """A folder whose own metadata says which files are the data, and what they hold.

    Each method gives None, or nothing, unless `source` is or lies above such a folder.
    """

    metadata: tuple[str, ...]  # the names of the files that mark one

    @abstractmethod
    def open(self, source: Any, options: ReadOptions, damage: DamageLog) -> Source | None: ...

    @abstractmethod
    def splits(self, source: Any, options: ReadOptions) -> list[str]: ...

    @abstractmethod
    def inventory(self, source: Any, options: ReadOptions) -> Inventory | None: ...

    def side_files(self, files: Sequence[File]) -> dict[str, LeftOut]:
        """The parts of such folders that are not data, where a wildcard or a folder found them."""
        return {}
