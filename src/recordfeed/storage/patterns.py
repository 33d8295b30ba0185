"""From what the user named (paths, folders, wildcards, `name@N`) to a list of files."""

from __future__ import annotations

import fnmatch
import io
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.storage.files import File, Keep, costs_at
from recordfeed.storage.leftovers import LeftOut, hidden, passed_over
from recordfeed.storage.shards import range_names, shard_names, shard_pattern
from recordfeed.storage.stores import stat, store_for
from recordfeed.storage.urls import PathLike, is_http, is_url, join, locate, redact, split_query

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_ABSENT = (FileNotFoundError, NotADirectoryError)


def list_all(source: Any, options: ReadOptions | None = None) -> list[Listing]:
    """What a path, glob, folder, `name@N.ext` or URL names; or what each in a list of them does."""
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
    return map_all(lambda item: Listing(item, options), items, _lookups(items[0]))


def list_files(source: Any, options: ReadOptions | None = None) -> list[File]:
    """The files of `list_all`, data or not."""
    return [file for listing in list_all(source, options) for file in listing.files]


def list_folder(
    path: PathLike, options: ReadOptions | None = None, most: float = math.inf
) -> tuple[list[File], list[str]] | None:
    """The files and the folders directly in a folder, hidden ones too; None if it is not one.

    Where there are more than `most`, it gives any that many.
    """
    folder, seen = locate(path), itertools.count()
    try:
        files, names = store_for(folder, options).children(folder, lambda *_: next(seen) < most)
    except _ABSENT:
        return None
    return _found(files, folder), [join(folder, name) for name in sorted(names)]


def find_file(location: str, options: ReadOptions | None) -> File | None:
    """A file that need not exist. S3 and its like answer 403 for one that does not."""
    with suppress(*_ABSENT, *_refusals(location)):
        return stat(location, options)
    return None


def _refusals(location: str) -> tuple[type[OSError], ...]:
    return (PermissionError,) if is_url(location) else ()


def _lookups(name: object) -> int:
    return costs_at(name).requests if isinstance(name, str) else 1


class Listing:
    """What one name stands for. A name that exists is never read as a pattern.

    Attributes:
        location: The name, with any credentials.
        files: Sorted by name. There is at least one.
        left_out: What a folder or a wildcard passed over for its name.
        subfolders: The names of all the folders in each folder that was listed, by its path with
            a final slash.
    """

    def __init__(self, item: PathLike | File, options: ReadOptions | None) -> None:
        self.left_out: list[LeftOut] = []
        self.subfolders: defaultdict[str, set[str]] = defaultdict(set)
        self.location = item.path if isinstance(item, File) else locate(item)
        self._store = store_for(self.location, options)
        self.files = [item] if isinstance(item, File) else self._expand(self.location)

    def _expand(self, location: str) -> list[File]:
        name = split_query(location)[0]
        try:
            files = self._literal(location)
        except _refusals(location):
            is_one = shard_names(name) == range_names(name) == [name]
            if is_one and not (_WILDCARD.search(name) or _BRACES.search(name)):
                raise
            files = None
        if files is None:
            return self._range(location) or self._shard_set(location) or self._matches(location)
        if not files:
            raise FileNotFoundError(
                f"The folder {redact(location)} holds no data files. Index files and names that "
                'start with "_" or "." are left out: name such a file to read it.'
            )
        return files

    def _literal(self, location: str) -> list[File] | None:
        try:
            file = self._store.stat(location)
        except IsADirectoryError:
            return self._glob(location, [])
        except _ABSENT:
            return None
        if file.remote and not file.size:  # consoles and Hadoop mark a folder with an empty object
            with suppress(*_ABSENT, PermissionError):
                return self._glob(location, []) or [file]
        return [file]

    def _range(self, location: str) -> list[File]:
        """Every name in a range must exist, or match something."""
        if (names := range_names(location)) == [location]:
            return []
        return [file for each in map_all(self._expand, names, _lookups(location)) for file in each]

    def _shard_set(self, location: str) -> list[File]:
        names = shard_names(location)
        if names == [location] or _WILDCARD.search(split_query(location)[0].rpartition("/")[2]):
            return []

        def stat_shard(name: str) -> File:
            try:
                return self._store.stat(name)
            except _ABSENT:
                message = f"{redact(name)} does not exist, and {redact(location)} includes it."
                raise FileNotFoundError(message) from None

        return map_all(stat_shard, names, _lookups(location))

    def _matches(self, location: str) -> list[File]:
        pattern, query = split_query(location)
        found: dict[str, File] = {}
        refusal = None
        for choice in _choices(pattern):
            parts, files = choice.split("/"), None
            fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), None)
            if fixed is not None:
                folder = "".join(part + "/" for part in parts[:fixed]) + query
                files = _found(self._glob(folder, [part for part in parts[fixed:] if part]))
            elif choice != pattern:
                try:
                    files = self._literal(choice + query)
                except _refusals(location) as error:
                    refusal = error
                    reason = "refused by the server, so either absent or forbidden"
                    self.left_out.append(LeftOut(redact(choice), reason, loud=True))
            found.update((file.path, file) for file in files or ())
        if found:
            return [found[path] for path in sorted(found)]
        if refusal:
            raise refusal
        if (shards := shard_pattern(pattern)) != pattern:
            return self._matches(shards + query)
        if not (_WILDCARD.search(pattern) or _BRACES.search(pattern)):
            raise FileNotFoundError(f"{redact(location) or 'An empty path'} does not exist.")
        hint = " HTTP cannot list files: give a list of URLs, or name@N." * is_http(location)
        raise FileNotFoundError(f"No file matches {redact(location)}.{hint}")

    def _glob(self, folder: str, parts: list[str]) -> list[File]:
        """The files under `folder` that the rest of a pattern matches, or that lie in a match."""
        if not parts:
            return _found(self._store.walk(folder, self._keeper(hidden)), folder)
        part, rest = parts[0], parts[1:]
        if not _WILDCARD.search(part):
            inner = join(folder, part)
            return self._glob(inner, rest) if rest else self._literal(inner) or []
        matches = _matcher(part)
        keep = self._keeper(
            lambda name, is_folder: hidden(name, is_folder, part),
            lambda name, is_folder: (is_folder or not rest) and matches(name),
        )
        try:
            if part == "**":
                return self._glob_any_depth(folder, rest or ["*"])
            files, names = self._store.children(folder, keep)
        except _ABSENT:
            return []
        below = map_all(lambda name: self._glob(join(folder, name), rest), names, _lookups(folder))
        return files + [file for group in below for file in group]

    def _glob_any_depth(self, folder: str, parts: list[str]) -> list[File]:
        """`folder/**/parts`, from one listing."""
        steps = [None if part == "**" else (part, _matcher(part)) for part in ["**", *parts]]

        def why_not(name: str, is_folder: bool) -> str | None:
            reason = hidden(name, is_folder)
            is_spelled = reason and any(_takes(step, name, is_folder) for step in steps if step)
            return None if is_spelled else reason

        files, skip = self._store.walk(folder, self._keeper(why_not)), len(redact(folder))
        return [file for file in files if _fits(file.path[skip:].strip("/").split("/"), steps)]

    def _keeper(
        self,
        why_not: Callable[[str, bool], str | None],
        matches: Callable[[str, bool], bool] | None = None,
    ) -> Keep:
        def keep(folder: str, name: str, is_folder: bool) -> bool:
            subfolders = self.subfolders[folder]
            if is_folder:
                subfolders.add(name)
            if matches and not matches(name, is_folder):
                return False
            if reason := why_not(name, is_folder):
                self.left_out.append(passed_over(folder + name, is_folder, reason))
            return not reason

        return keep


def _choices(pattern: str) -> list[str]:
    """`{a,b}` spelled out."""
    if not (braces := _BRACES.search(pattern)):
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [full for choice in braces[1].split(",") for full in _choices(before + choice + after)]


# One part of a pattern, and whether a name matches it. None stands for `**`.
_Step = tuple[str, Callable[[str], bool]] | None


def _matcher(part: str) -> Callable[[str], bool]:
    matches = re.compile(fnmatch.translate(part)).match
    return lambda name: name == part or matches(name) is not None


def _takes(step: _Step, name: str, is_folder: bool) -> bool:
    if step is None:
        return not hidden(name, is_folder)
    return step[1](name) and not hidden(name, is_folder, step[0])


def _fits(names: list[str], steps: list[_Step]) -> bool:
    """Whether a file's path matches, or lies in a folder that does."""
    if not names:
        return not any(steps)
    step = steps[0] if steps else None
    if steps and step is None and _fits(names, steps[1:]):
        return True
    return _takes(step, names[0], len(names) > 1) and _fits(names[1:], steps[1:] if step else steps)


def _found(files: list[File], folder: str | None = None) -> list[File]:
    root = None if folder is None else redact(folder)
    for file in files:
        file.listed = True
        file.root = root or file.root
    return sorted(files, key=lambda file: file.path)
