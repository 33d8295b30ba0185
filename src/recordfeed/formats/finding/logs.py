"""The logs that say which of a table's files are current: Delta Lake's, and a Spark stream's."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from recordfeed.core.pool import ordered_map
from recordfeed.storage.files import File

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_COLUMNS = ["add.path", "add.deletionVector", "remove.path", "protocol", "sidecar.path"]
_COLUMNS += ["metaData.configuration"]
# Under these, the log's files still tell which data files are current. A catalog's commits do not.
_FEATURES = re.compile(
    r"(columnMapping|deletionVectors|timestampNtz|typeWidening|v2Checkpoint|vacuumProtocolCheck"
    r"|variantType|variantShredding)(-preview)?"
)
_BATCH = re.compile(r"(\d+)(\.compact)?")
_BELOW_ROOT = re.compile(r"(?<![^/])([^/=]+=[^/]*/)*[^/]*$")


class LogError(Exception):
    """A log cannot be followed. The message is a clause that says why."""


@dataclass
class Log:
    """Paths below the table's folder. `caveats` are what the right files alone do not put right."""

    current: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    caveats: list[str] = field(default_factory=list)


def read_delta(files: Sequence[File]) -> Log:
    """Replay the commits that follow the last whole checkpoint."""
    commits = {int(m[1]): file for file in files if (m := _COMMIT.fullmatch(file.name))}
    parts = defaultdict(list)
    for file in files:
        if match := _CHECKPOINT.fullmatch(file.name):
            parts[int(match[1]), int(match[2] or 1)].append(file)
    start = max((key for key in parts if len(parts[key]) == key[1]), default=(-1, 0))
    steps = [parts[start], *([file] for file in _after(start[0], commits))]
    log = Log()
    thinned: set[str] = set()
    protocol = settings = None
    for actions in ordered_map(_delta_actions, steps, files[0].costs.requests):
        # A commit that changes a file's deletion vector removes it and adds it, in any order.
        removed = {unquote(remove["path"]) for remove in actions["remove"]}
        added = {unquote(add["path"]): add.get("deletionVector") for add in actions["add"]}
        log.removed |= removed
        log.current -= removed
        log.current.update(added)
        thinned.difference_update(removed, added)
        thinned.update(path for path, vector in added.items() if vector)
        protocol = next(iter(actions["protocol"]), protocol)
        settings = next((dict(m.get("configuration") or {}) for m in actions["metaData"]), settings)
        if actions["sidecar"]:
            raise LogError("its checkpoint keeps the list of files in sidecars")
    if protocol is None:
        raise LogError("it states no protocol")
    unknown = [
        name for name in protocol.get("readerFeatures") or () if not _FEATURES.fullmatch(name)
    ]
    if unknown or protocol["minReaderVersion"] > 3:
        raise LogError(f"it needs a reader with {', '.join(unknown) or 'a newer protocol'}")
    if any(re.match(r"/|[\w+.-]+:/", path) for path in log.current):
        raise LogError("it names files by their full paths, as a shallow clone does")
    if thinned:
        log.caveats.append("rows that its deletion vectors delete are read too")
    if (settings or {}).get("delta.columnMapping.mode", "none") != "none":
        log.caveats.append("its columns have the names that are stored, and not the table's")
    return log


def read_sink(files: Sequence[File]) -> Log:
    """The last compacted batch and those after it. Their paths are from before any move."""
    batches = {int(m[1]): file for file in files if (m := _BATCH.fullmatch(file.name))}
    start = max((n for n, file in batches.items() if file.name.endswith(".compact")), default=0)
    log = Log()
    for entries in ordered_map(_sink_entries, _after(start - 1, batches), files[0].costs.requests):
        for entry in entries:
            path = below_root(unquote(entry["path"]))
            (log.removed if entry["action"] == "delete" else log.current).add(path)
    log.current -= log.removed
    return log


def below_root(path: str) -> str:
    """A file's name, with the `key=value` folders that lead to it."""
    match = _BELOW_ROOT.search(path)
    return match[0] if match else path


def _after(start: int, numbered: dict[int, File]) -> list[File]:
    later = sorted(number for number in numbered if number > start)
    for expected, number in enumerate(later, start + 1):
        if number != expected:
            raise LogError(f"it lacks entry {expected}")
    return [numbered[number] for number in later]


def _lines(file: File) -> list[str]:
    lines = (line.decode("utf-8-sig").strip() for line in file.read(0, file.size).splitlines())
    if not (kept := list(filter(None, lines))):
        raise LogError(f"{file.name} is empty")
    return kept


@contextmanager
def _parsing(file: File) -> Iterator[None]:
    try:
        yield
    except (ValueError, AttributeError, RecursionError, pa.ArrowException):
        raise LogError(f"{file.name} is damaged") from None


def _sink_entries(file: File) -> list[Any]:
    with _parsing(file):
        version, *lines = _lines(file)
        if version != "v1":
            raise LogError(f'{file.name} does not begin with "v1"')
        return list(map(json.loads, lines))


def _delta_actions(files: Iterable[File]) -> defaultdict[str, list[Any]]:
    """Those of one commit or checkpoint, by their kind."""
    actions: defaultdict[str, list[Any]] = defaultdict(list)
    for file in files:
        with _parsing(file):
            if file.name.endswith(".json"):
                for line in _lines(file):
                    for kind, action in json.loads(line).items():
                        actions[kind] += [action] if action else []
            else:
                table = _read_checkpoint(file)
                for kind in table.column_names:
                    actions[kind] += table[kind].drop_null().to_pylist()
    return actions


def _read_checkpoint(file: File) -> pa.Table:
    import pyarrow.parquet as pq

    from recordfeed.formats.parquet.ranges import FileBytes

    with pa.PythonFile(stored := FileBytes(file), "r") as source:
        try:
            return pq.ParquetFile(source).read(_COLUMNS, use_threads=False)
        except OSError as error:  # pyarrow's word for damage too
            raise stored.failure or ValueError(error) from None
