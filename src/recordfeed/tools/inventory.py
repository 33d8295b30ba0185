"""For `verify`: which files there are, which are missing, and what each should hold."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import StateError
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.detect import open_source
from recordfeed.formats.records import catalog
from recordfeed.formats.records.index import Entry
from recordfeed.formats.tfds.folder import INFO, Folder, find_folder
from recordfeed.formats.tfds.info import Info, read_info
from recordfeed.formats.tfds.splits import parse_split
from recordfeed.formats.tfrecord import textindex
from recordfeed.storage.files import File
from recordfeed.storage.patterns import join, missing_shards, shard_names
from recordfeed.storage.stores import stat
from recordfeed.storage.urls import locate, redact

_LOOKUPS = 32


class Expected(NamedTuple):
    records: int
    authority: str


@dataclass
class Inventory:
    """`expected` is by path. `changed` says why a file is not the one that the index describes."""

    format: str
    files: list[File]
    missing: list[str] = field(default_factory=list)
    expected: dict[str, Expected] = field(default_factory=dict)
    changed: dict[str, str] = field(default_factory=dict)


def inventory(sources: Sequence[str], options: ReadOptions) -> Inventory:
    """A missing shard is listed, not raised, so that the others still get checked."""
    may_be_tfds = len(sources) == 1 and options.format in (None, "tfds")
    folder = find_folder(sources[0], options) if may_be_tfds else None
    if folder and (info := read_info(folder)):
        found = _of_tfds(folder, info, options.split or "all")
    else:
        found = _of_files(sources, options)
    if options.index and found.format == "tfrecord":
        _compare(found, options.index, options)
    return found


def _of_files(sources: Sequence[str], options: ReadOptions) -> Inventory:
    named = [name for source in sources for name in _present(source, options)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The set of shards is incomplete")
        opened = open_source(named, options, DamageLog(skip=True, quiet=True))
    found = Inventory(opened.format, list(opened.files))
    # One shard that was named by itself is not a claim that the set is there.
    if len(found.files) > 1 or found.files[0].path != redact(locate(sources[0])):
        found.missing = missing_shards(file.path for file in found.files)
    return found


def _present(source: str, options: ReadOptions) -> Sequence[str | File]:
    """The shards of `name@N` that exist; any other source as it is."""

    def look(name: str) -> File | None:
        try:
            return stat(name, options)
        except FileNotFoundError:
            return None

    names = shard_names(source)
    if len(names) == 1 or os.path.exists(source):
        return [source]
    return [file for file in map_all(look, names, _LOOKUPS) if file] or [source]


def _of_tfds(folder: Folder, info: Info, split: str) -> Inventory:
    counts = {}
    for name, start, stop in parse_split(split, info.shards):
        shards = info.shards[name]
        for number, (count, end) in enumerate(zip(shards, accumulate(shards), strict=True)):
            if max(start, end - count) < min(stop, end):
                counts[info.shard_name(name, number)] = count
    found = Inventory("tfrecord", [])
    for name, file in zip(counts, map_all(folder.file, list(counts), _LOOKUPS), strict=True):
        if file is None:
            found.missing.append(join(folder.path, name))
        else:
            found.files.append(file)
            found.expected[file.path] = Expected(counts[name], INFO)
    return found


def _compare(found: Inventory, path: str, options: ReadOptions) -> None:
    if found.files and (texts := textindex.find(path, found.files, options)):
        return _compare_with_texts(found, texts)
    index = catalog.read_index(path, options)
    pairs, absent = _paired(found.files, index.entries)
    for file, entry in pairs:
        if entry is None:
            found.changed[file.path] = f"{file.path} is not in the index."
            continue
        found.expected.setdefault(file.path, Expected(entry.records, "the index"))
        try:
            catalog.confirm(index, file, entry)
            is_same = file.size == entry.size
        except StateError:
            is_same = False
        if not is_same:
            found.changed[file.path] = f"{file.path} has changed since the index was written."
    known = set(map(os.path.basename, found.missing))
    found.missing += [entry.name for entry in absent if entry.name not in known]


def _compare_with_texts(found: Inventory, texts: list[File]) -> None:
    for text, file in zip(texts, found.files, strict=True):
        try:
            textindex.offsets(text, file)
        except StateError as error:
            found.changed[file.path] = str(error)


def _paired(
    files: list[File], entries: list[Entry]
) -> tuple[list[tuple[File, Entry | None]], list[Entry]]:
    """Each file's entry, and the entries left over. Renamed copies are matched in order."""
    waiting: defaultdict[str, deque[Entry]] = defaultdict(deque)
    for entry in entries:
        waiting[entry.name].append(entry)
    names = [os.path.basename(file.path) for file in files]
    if len(files) == len(entries) and waiting.keys().isdisjoint(names):
        return list(zip(files, entries, strict=True)), []
    matches = [waiting[name].popleft() if waiting[name] else None for name in names]
    return list(zip(files, matches, strict=True)), [e for left in waiting.values() for e in left]
