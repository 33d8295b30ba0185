"""Signs that records are missing or come twice, where only the user can tell."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence

from recordfeed.core.errors import DataWarning, FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.core.warn import warn
from recordfeed.formats.finding.found import Found, some
from recordfeed.formats.registry import FOLDERS
from recordfeed.storage.files import File
from recordfeed.storage.patterns import Listing
from recordfeed.storage.shards import missing_shards, rival_sets

# What browsers, Finder, Explorer, Dropbox and Syncthing add to the name of a second copy.
_COPY = re.compile(
    r"(?: ?\(\d+\)| (?:- )?[Cc]opy(?: \d+)?| \([^/]*conflicted copy[^/]*\)|\.sync-conflict-[\w-]+)"
    r"(?![^./])"
)
_SNAPSHOT = re.compile(r"(.*datasets--[^/]+/snapshots/)[^/]+")


class MissingFilesWarning(DataWarning):
    """Apart from the others, for a caller that reports missing files itself."""


def of_folders(files: Sequence[File], options: ReadOptions) -> None:
    """A folder with metadata of its own, which is about to be read as mere shards."""
    names = ("/snapshot.metadata", *(f"/{n}" for f in FOLDERS.values() for n in f.metadata))
    paths = {file.path for file in files if file.root and file.path.endswith(names)}
    for folder in sorted(set(map(os.path.dirname, paths))):
        if f"{folder}/snapshot.metadata" in paths:
            raise FormatError(
                f"{folder} was written by tf.data's save() or snapshot(), and holds tensors that "
                "only TensorFlow can put together. Load it with tf.data.Dataset.load, map each "
                "element to a dict, and give its as_numpy_iterator() to rf.write."
            )
        for format in FOLDERS.values() if options.format is None else ():
            if all(f"{folder}/{name}" in paths for name in format.metadata):
                together = ", with all its splits together" if options.split is None else ""
                return warn(
                    f"{folder} is a {format.title} folder, but is being read as plain shards"
                    f"{together}. Name the shards that you mean with a pattern, or give the folder "
                    "by itself to rf.open."
                )


def of_sets(found: Found) -> None:
    """A numbered set that lacks shards, or that two writes have left."""
    listed = [file.path for file in found.files if file.listed]
    if listed and (missing := missing_shards(file.path for file in found.files)):
        warn(f"The set of shards is incomplete: it lacks {some(missing)}.", MissingFilesWarning)
    if rivals := rival_sets(listed):
        _warn_of_both(rivals[0], rivals[1], "If one is left from an earlier write")


def of_copies(files: Sequence[File], listings: Sequence[Listing]) -> None:
    """The same data twice in what one folder or wildcard found."""
    kept = set(map(id, files))
    for listing in listings:
        own = [file for file in listing.files if id(file) in kept]
        if len(own) > 1 and (pair := _snapshots(own) or _copies(own) or _links(own)):
            return _warn_of_both(*pair)


def _warn_of_both(first: str, second: str, cause: str) -> None:
    warn(
        f"Both {first} and {second} are being read. {cause}, records come twice: delete it, or "
        "name only the other."
    )


def _snapshots(files: Sequence[File]) -> tuple[str, str, str] | None:
    seen: dict[str, str] = {}
    for match in (_SNAPSHOT.match(file.path) for file in files if "/snapshots/" in file.path):
        if match and seen.setdefault(match[1], match[0]) != match[0]:
            return seen[match[1]], match[0], "As one is an older revision of the other"
    return None


def _copies(files: Sequence[File]) -> tuple[str, str, str] | None:
    suspects = [f for f in files if " " in f.path or "(" in f.path or "-conflict-" in f.path]
    sizes = {file.path: file.size for file in files} if suspects else {}
    for file in suspects:
        for mark in _COPY.finditer(file.path):
            if sizes.get(first := file.path[: mark.start()] + file.path[mark.end() :]) == file.size:
                return first, file.path, "If one is a copy"
    return None


def _links(files: Sequence[File]) -> tuple[str, str, str] | None:
    sizes = Counter(file.size for file in files)
    seen: dict[str, str] = {}
    for file in files:
        if sizes[file.size] > 1 and file.size and not file.remote:
            first = seen.setdefault(file.version, file.path)
            if first != file.path and os.path.realpath(first) == os.path.realpath(file.path):
                return first, file.path, "As one is a link to the same file"
    return None
