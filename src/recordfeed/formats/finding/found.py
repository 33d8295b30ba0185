"""The files that may still be data, and the reason for each that is not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from recordfeed.storage.files import File
from recordfeed.storage.leftovers import LeftOut


@dataclass
class Found:
    """`missing` has the paths that a table's log or a set of shards calls for in vain."""

    files: list[File]
    left_out: list[LeftOut] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def leave_out(self, entries: Mapping[str, LeftOut]) -> None:
        """Drop the files at these paths, but never one that the user named."""
        if entries:
            self.left_out += [entries[f.path] for f in self.files if f.listed and f.path in entries]
            self.files = [file for file in self.files if not (file.listed and file.path in entries)]


def by_reason(left_out: Iterable[LeftOut]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for entry in left_out:
        groups[entry.reason].append(entry.path)
    return groups


def some(paths: list[str], shown: int = 3) -> str:
    more = f" and {len(paths) - shown:,} more" if len(paths) > shown else ""
    return ", ".join(paths[:shown]) + more
