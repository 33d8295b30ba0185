"""From what the user named (paths, folders, wildcards, `name@N`) to a list of files."""

from __future__ import annotations

import fnmatch
import io
import itertools
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from recordfeed.core.errors import DataWarning
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.storage.files import File, Store, costs_at
from recordfeed.storage.shards import missing_shards, rival_sets, shard_names
from recordfeed.storage.stores import store_for
from recordfeed.storage.urls import PathLike, is_http, join, locate, redact, split_query

__all__ = ["join", "list_files", "list_folder", "missing_shards", "shard_names"]

# Indexes of DALI, the tfrecord package and recordfeed, and Hadoop's stand-in for a folder on S3.
_SIDE_FILES = (".idx", ".index", ".tfindex", ".rfindex", "_$folder$")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_ABSENT = (FileNotFoundError, NotADirectoryError)


class MissingShardsWarning(DataWarning):
    """Apart from the others, for a caller that reports missing shards itself."""


def list_files(source: Any, options: ReadOptions | None = None) -> list[File]:
    """The files that a path, glob, folder, `name@N.ext`, URL or list of those names.

    Matches are sorted by name and a list keeps its order. A name that exists is never read as a
    pattern. Folders and wildcards leave out index files and names that start with `_` or `.`.
    """
    # An open file is iterable too, and its lines are not names.
    single = isinstance(source, str | bytes | os.PathLike | File | io.IOBase)
    items = list(source) if isinstance(source, Iterable) and not single else [source]
    if isinstance(source, set | frozenset):
        items.sort(key=str)  # a set's order differs between processes, and ranks must agree
    for item in items:
        if not isinstance(item, str | bytes | os.PathLike | File):
            raise TypeError(f"Expected a path, a URL or a list of them, not {type(item).__name__}.")
    if not items:
        raise FileNotFoundError("The list of files to read is empty.")
    groups = map_all(
        lambda item: [item] if isinstance(item, File) else _expand(locate(item), options),
        items,
        _lookups(items[0]),
    )
    files = [file for group in groups for file in group]
    if not all(isinstance(item, File) for item in items):
        _warn_of_odd_sets(files)
    return files


def list_folder(
    path: PathLike, options: ReadOptions | None = None, most: float = math.inf
) -> tuple[list[File], list[str]] | None:
    """The files and the folders directly in a folder, hidden ones too; None if it is not one.

    Where there are more than `most`, it gives any that many.
    """
    folder, seen = locate(path), itertools.count()
    try:
        files, names = store_for(folder, options).children(folder, lambda name: next(seen) < most)
    except _ABSENT:
        return None
    return _found(files, folder), [join(folder, name) for name in sorted(names)]


def _lookups(name: object) -> int:
    return costs_at(name).requests if isinstance(name, str) else 1


def _expand(location: str, options: ReadOptions | None) -> list[File]:
    store = store_for(location, options)
    files = _literal(store, location)
    if files is None:
        files = _shard_set(store, location) or _matches(store, location)
    elif not files:
        raise FileNotFoundError(
            f"The folder {redact(location)} holds no data files. Index files and names that "
            'start with "_" or "." are left out: name such a file to read it.'
        )
    return files


def _literal(store: Store, location: str) -> list[File] | None:
    try:
        return [store.stat(location)]
    except IsADirectoryError:
        return _found(store.walk(location, _is_data), location)
    except _ABSENT:
        return None


def _shard_set(store: Store, location: str) -> list[File]:
    names = shard_names(location)
    if names == [location] or _WILDCARD.search(split_query(location)[0].rpartition("/")[2]):
        return []

    def stat_shard(name: str) -> File:
        try:
            return store.stat(name)
        except _ABSENT:
            message = f"{redact(name)} does not exist, and {redact(location)} includes it."
            raise FileNotFoundError(message) from None

    return map_all(stat_shard, names, _lookups(location))


def _matches(store: Store, location: str) -> list[File]:
    pattern, query = split_query(location)
    found: dict[str, File] = {}
    for choice in _choices(pattern):
        parts = choice.split("/")
        fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), None)
        if fixed is None:
            files = _literal(store, choice + query) if choice != pattern else None
        else:
            folder = "".join(part + "/" for part in parts[:fixed]) + query
            files = _found(_glob(store, folder, [part for part in parts[fixed:] if part]))
        found.update((file.path, file) for file in files or ())
    if found:
        return [found[path] for path in sorted(found)]
    if not (_WILDCARD.search(pattern) or _BRACES.search(pattern)):
        raise FileNotFoundError(f"{redact(location) or 'An empty path'} does not exist.")
    hint = " HTTP cannot list files: give a list of URLs, or name@N." if is_http(location) else ""
    raise FileNotFoundError(f"No file matches {redact(location)}.{hint}")


def _choices(pattern: str) -> list[str]:
    """`{a,b}` spelled out."""
    if not (braces := _BRACES.search(pattern)):
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [full for choice in braces[1].split(",") for full in _choices(before + choice + after)]


def _glob(store: Store, folder: str, parts: list[str]) -> list[File]:
    """The files under `folder` that the rest of a pattern matches, or that lie in a match."""
    if not parts:
        return _found(store.walk(folder, _is_data), folder)
    part, rest = parts[0], parts[1:]
    if not _WILDCARD.search(part):
        inner = join(folder, part)
        return _glob(store, inner, rest) if rest else _literal(store, inner) or []
    try:
        if part == "**":
            return _glob_any_depth(store, folder, rest or ["*"])
        files, names = store.children(folder, _matcher(part))
    except _ABSENT:
        return []
    below = map_all(lambda name: _glob(store, join(folder, name), rest), names, _lookups(folder))
    return ([] if rest else files) + [file for group in below for file in group]


def _glob_any_depth(store: Store, folder: str, parts: list[str]) -> list[File]:
    """`folder/**/parts`, from one listing."""
    matchers = [None if part == "**" else _matcher(part) for part in parts]
    spelled = [matcher for matcher in matchers if matcher]
    files = store.walk(folder, lambda name: _is_data(name) or any(m(name) for m in spelled))
    skip = len(redact(folder))
    return [f for f in files if _fits(f.path[skip:].strip("/").split("/"), [None, *matchers])]


def _fits(names: list[str], matchers: list[Callable[[str], bool] | None]) -> bool:
    """Whether a path matches, or lies in a folder that does. None stands for `**`."""
    if not matchers:
        return all(map(_is_data, names))
    if matchers[0] is not None:
        return bool(names) and matchers[0](names[0]) and _fits(names[1:], matchers[1:])
    return _fits(names, matchers[1:]) or (
        bool(names) and _is_data(names[0]) and _fits(names[1:], matchers)
    )


def _is_data(name: str) -> bool:
    return not (name.startswith(("_", ".")) or name.endswith(_SIDE_FILES))


def _matcher(part: str) -> Callable[[str], bool]:
    """Matches one name. It takes hidden names and side files only if `part` spells that out."""
    matches = re.compile(fnmatch.translate(part)).match
    hidden = () if part.startswith(("_", ".")) else ("_", ".")
    side = () if part.endswith(_SIDE_FILES) else _SIDE_FILES
    return lambda name: (
        name == part or not (name.startswith(hidden) or name.endswith(side) or not matches(name))
    )


def _found(files: list[File], folder: str | None = None) -> list[File]:
    root = None if folder is None else redact(folder)
    for file in files:
        file.listed = True
        file.root = root or file.root
    return sorted(files, key=lambda file: file.path)


def _warn_of_odd_sets(files: list[File]) -> None:
    if not any(file.listed for file in files):
        return
    if missing := missing_shards(file.path for file in files):
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        message = f"The set of shards is incomplete: it lacks {', '.join(missing[:3])}{more}."
        warnings.warn(message, MissingShardsWarning, stacklevel=2)
    if rivals := rival_sets(file.path for file in files if file.listed):
        message = (
            f"Both {rivals[0]} and {rivals[1]} are being read. If one is left from an earlier "
            "write, records come twice: delete it, or name only the other."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
