"""The one rule for which files are the data.

A file that the user named is data. One that a folder or a wildcard found is data unless it is:

1. hidden, an index, or what a tool left on its way (`storage/leftovers.py`);
2. a side file, such as a README or LeRobot's metadata, or not of the format that was asked for
   (`content.py`);
3. not current by the log of its table (`tables.py`);
4. of another split than was asked for (`splits.py`).

What may be read twice, or be missing, and cannot be settled, is warned of (`doubts.py`).
"""

from __future__ import annotations

from typing import Any

from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.core.warn import warn
from recordfeed.formats.finding import configs, content, doubts, splits, tables
from recordfeed.formats.finding.found import Found, by_reason, some
from recordfeed.formats.format import ReadFormat
from recordfeed.formats.registry import FOLDERS
from recordfeed.storage.files import File
from recordfeed.storage.leftovers import leftovers
from recordfeed.storage.patterns import Listing, list_all
from recordfeed.storage.urls import redact


def find_files(source: Any, options: ReadOptions) -> tuple[ReadFormat, Found]:
    """The data files that `source` names, in its order and then by name, and their format."""
    if options.format in FOLDERS:
        kind = FOLDERS[options.format]
        raise FormatError(
            f"This is not a {kind.title} folder: it has no {kind.metadata[0]}. Leave format= out."
        )
    listings = list_all(source, options)
    found = _by_name(listings)
    doubts.of_folders(found.files, options)
    for folder_format in FOLDERS.values():
        found.leave_out(folder_format.side_files(found.files))
    format = content.choose(found, options)
    tables.follow_logs(found, listings, format, options)
    splits.choose(found, listings, options.split)
    configs.warn_of_several(found, listings)
    return format, _concluded(found, listings)


def find_files_by_name(source: Any, options: ReadOptions) -> list[File]:
    """The first step alone, for a drop-in whose original reads whatever a folder holds."""
    listings = list_all(source, options)
    return _concluded(_by_name(listings), listings).files


def _by_name(listings: list[Listing]) -> Found:
    found = Found([])
    for listing in listings:
        own = Found(listing.files, listing.left_out)
        left = leftovers(own.files, redact(listing.location)) if own.files[0].listed else {}
        if len(left) < len(own.files):
            own.leave_out(left)
        else:  # with nothing else there, these may be what was meant
            first = next(iter(left.values()))
            warn(f"{first.path} seems to be {first.reason}. It is read, as there is nothing else.")
        found.files += own.files
        found.left_out += own.left_out
    return found


def _concluded(found: Found, listings: list[Listing]) -> Found:
    doubts.of_sets(found)
    doubts.of_copies(found.files, listings)
    if found.left_out:
        read = {file.path for file in found.files}  # another name in the list may have taken it
        found.left_out = sorted({entry for entry in found.left_out if entry.path not in read})
    for reason, paths in by_reason(entry for entry in found.left_out if entry.loud).items():
        verb, it = ("is", "it") if len(paths) == 1 else ("are", "one")
        warn(f"{some(paths)} {verb} left out: {reason}. If {it} is data, name it in a list.")
    return found
