"""Tables that keep superseded files beside the current ones, which only a log tells apart."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.core.warn import warn
from recordfeed.formats.finding import logs
from recordfeed.formats.finding.doubts import MissingFilesWarning
from recordfeed.formats.finding.found import Found, some
from recordfeed.formats.format import ReadFormat
from recordfeed.storage.files import File, costs_at
from recordfeed.storage.leftovers import LeftOut
from recordfeed.storage.patterns import Listing, list_folder
from recordfeed.storage.urls import is_url, redact, shared_start, split_query


class Kind(NamedTuple):
    """`read` follows the log in the folder `marker`. `lister` is who else can."""

    title: str
    marker: str
    read: Callable[[Sequence[File]], logs.Log] | None
    lister: str


DELTA = Kind("a Delta Lake table", "_delta_log", logs.read_delta, "the deltalake package")
SINK = Kind("the output of a Spark stream", "_spark_metadata", logs.read_sink, "Spark")
HUDI = Kind("a Hudi table", ".hoodie", None, "Spark")
ICEBERG = Kind("an Iceberg table", "metadata", None, "PyIceberg")

Table = tuple[str, Kind]  # its folder is absolute, with a final slash

_HUDI_FILE = re.compile(r"_\d{14,17}\.parquet$")
_RANDOM_PREFIX = re.compile(r"/[A-Za-z0-9]{2}/$")  # Delta's, in place of partition folders
_ORIGIN = re.compile(r".*?://[^/]*")


def follow_logs(
    found: Found, listings: Sequence[Listing], format: ReadFormat, options: ReadOptions
) -> None:
    """Leave out the files that a log does not count, or warn where it cannot be followed."""
    if len(found.files) == 1 and not found.files[0].listed:
        return  # it is read once, and may be all that we are allowed to read
    folders = defaultdict(list)
    for file in found.files:
        folders[file.path[: file.path.rfind("/") + 1]].append(file)
    places = {folder: _absolute(folder) for folder in folders}
    listed = {_absolute(f): names for li in listings for f, names in li.subfolders.items()}
    shared = shared_start(list(places.values()))
    candidates = {
        folder: [
            (root, kind)
            for root, kind, is_likely in _candidates(places[folder], files[0].name, format)
            if (
                kind.marker in listed[root]
                if root in listed
                else is_likely or shared.startswith(root)
            )
        ]
        for folder, files in folders.items()
    }
    found_logs = _find_logs(set().union(*candidates.values()), listings, options)
    members: defaultdict[Table, dict[str, File]] = defaultdict(dict)
    for folder, files in folders.items():
        if table := next((table for table in candidates[folder] if table in found_logs), None):
            below = places[folder].removeprefix(table[0])
            members[table] |= {below + file.name: file for file in files}
    for table, by_path in members.items():
        _follow(found, table, found_logs[table], by_path)
    for root, kind in members:
        own = [f for f in folders if kind is ICEBERG and places[f] == f"{root}metadata/"]
        entries = (LeftOut(f.path, "Iceberg's metadata") for name in own for f in folders[name])
        found.leave_out({entry.path: entry for entry in entries})


def _absolute(folder: str) -> str:
    return folder if is_url(folder) else os.path.join(os.path.abspath(folder), "")


def _candidates(folder: str, name: str, format: ReadFormat) -> Iterator[tuple[str, Kind, bool]]:
    """The tables that a file could be in, nearest first, and whether each is worth a request."""
    if format.holds_records and not name.startswith("part-"):
        return
    origin = _ORIGIN.match(folder)
    ends = [slash.end() for slash in re.finditer("/", folder)][::-1]
    above = [folder[:end] for end in ends if not origin or end > origin.end()]
    base = folder.removesuffix(logs.below_root(folder))
    for root in above:
        if root.startswith(base):
            kinds = [SINK] if format.holds_records else [DELTA, SINK, HUDI]
            yield from ((root, kind, root == base) for kind in kinds)
        elif not format.holds_records:
            if _RANDOM_PREFIX.fullmatch(folder, len(root) - 1):
                yield root, DELTA, True
            if _HUDI_FILE.search(name):
                yield root, HUDI, True
        if not format.holds_records and folder.startswith("data/", len(root)):
            yield root, ICEBERG, True


def _find_logs(
    tables: set[Table], listings: Sequence[Listing], options: ReadOptions
) -> dict[Table, list[File]]:
    """The files of the log of each table that exists."""
    logins = {}  # a file's path has lost the login and the query that reach it
    for listing in listings if tables else ():
        url, query = split_query(listing.location)
        if origin := _ORIGIN.match(url):
            logins[redact(origin[0])] = origin[0], query

    def look(table: Table) -> list[File] | None:
        root, kind = table
        shown = match[0] if (match := _ORIGIN.match(root)) else ""
        origin, query = logins.get(shown, (shown, ""))
        location = origin + root.removeprefix(shown) + kind.marker + query
        try:
            listing = list_folder(location, options)
        except PermissionError:  # which is also the answer for a folder that does not exist
            is_seen = any(
                kind.marker in names and _absolute(folder) == root
                for li in listings
                for folder, names in li.subfolders.items()
            )
            listing = ([], []) if is_seen else None
        if listing is None or kind is not ICEBERG:
            return listing and listing[0]
        return [] if any(".metadata.json" in file.name for file in listing[0]) else None

    asked = sorted(tables, key=lambda table: (table[0], table[1].marker))
    answers = map_all(look, asked, costs_at(asked[0][0]).requests) if asked else []
    return {table: log for table, log in zip(asked, answers, strict=True) if log is not None}


def _follow(found: Found, table: Table, entries: list[File], files: dict[str, File]) -> None:
    """`files` are by their paths below the table's folder."""
    root, kind = table
    what = f"{root.rstrip('/')} is {kind.title}"
    try:
        log = _read(kind, entries)
    except logs.LogError as error:
        return warn(
            f"{what}, and {error}. Deleted rows and old versions are read too, unless you pass a "
            f"list of just its current files, which {kind.lister} can give."
        )
    if kind is SINK:  # its log cannot tell a partition from a root that is named like one
        own = logs.below_root(root)
        log.current = {path.removeprefix(own) for path in log.current}
        log.removed = {path.removeprefix(own) for path in log.removed}
    for caveat in log.caveats:
        warn(f"{what}, and {caveat}. Use {kind.lister} to copy it to plain Parquet.")
    stale = {path: file for path, file in files.items() if path not in log.current}
    if named := [file.path for file in stale.values() if not file.listed]:
        warn(f"{what}, whose log does not count {some(named)}. Open its folder for current rows.")
    left = {}
    for path, file in stale.items():
        is_old = path in log.removed
        reason = "superseded, by the log in" if is_old else "not among the files listed in"
        left[file.path] = LeftOut(file.path, f"{reason} {kind.marker}", loud=not is_old)
    found.leave_out(left)
    if not found.files:
        raise FileNotFoundError(
            f"{what}, whose log counts none of the files found, such as {min(left)}. To read "
            "them all the same, name each in a list."
        )
    walked = tuple(map(_absolute, {file.root for file in files.values() if file.root}))
    missing = sorted(
        root + path for path in log.current - files.keys() if (root + path).startswith(walked)
    )
    if missing:
        found.missing += missing
        warn(f"{what}, and lacks {some(missing)}, which its log lists.", MissingFilesWarning)


def _read(kind: Kind, entries: list[File]) -> logs.Log:
    if not kind.read:
        raise logs.LogError("recordfeed does not follow its log")
    cause = "it is empty, or may not be listed"
    try:
        if entries:
            return kind.read(entries)
    except (logs.LogError, PermissionError, KeyError, TypeError, ValueError, AttributeError) as e:
        cause = f"it lacks {e}" if isinstance(e, KeyError) else str(e)
    raise logs.LogError(f"its log cannot be followed ({cause})")
