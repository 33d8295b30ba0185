"""Finding the TFDS folder that a path means, and the files in it."""

from __future__ import annotations

import io
import json
import os
import re
from collections import deque
from typing import Any

from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.storage.files import File
from recordfeed.storage.patterns import find_file, list_folder
from recordfeed.storage.urls import is_http, join, locate, redact, split_query

INFO = "dataset_info.json"

_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)")
# What lies between a data directory and its data sets without being data.
_NOTES = re.compile(r"[._].*|README.*|LICENSE.*|.*\.(md|txt|json|py|lock)", re.IGNORECASE)
_SCRATCH = re.compile(r"[._].*|downloads|manual|.*incomplete.*")
# <data directory>/<name>/<config>, and then a version.
_MAX_DEPTH = 2
_MAX_LISTINGS = 32
# A folder with this many entries is looked at in full only if it is a data set itself.
_MAX_ENTRIES = 4096


class Folder:
    """A folder of a TFDS data set. `files` is None where it cannot be listed."""

    def __init__(self, location: str, files: list[File] | None, options: ReadOptions) -> None:
        self.path = redact(location)
        self._location = location
        self._files = None if files is None else {_name(file.path): file for file in files}
        self._options = options

    def file(self, name: str) -> File | None:
        if self._files is not None and "/" not in name:
            return self._files.get(name)
        return find_file(join(self._location, *name.split("/")), self._options)

    def names(self) -> list[str]:
        return sorted(self._files or ())

    def text(self, name: str) -> str | None:
        if not (file := self.file(name)):
            return None
        return io.TextIOWrapper(io.BytesIO(file.read(0, file.size)), "utf-8-sig", "replace").read()

    def json(self, name: str) -> Any:
        """A JSON file's value, or None if there is no such file."""
        try:
            return None if (text := self.text(name)) is None else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self.malformed(name, error) from None

    def malformed(self, name: str, error: Exception) -> FormatError:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        return FormatError(
            f"{join(self.path, name)} is not as TFDS writes it ({cause}). Fetch it again, or "
            'read the shards as plain TFRecord with a pattern such as "*.tfrecord-*".'
        )


def find_folder(source: Any, options: ReadOptions) -> Folder | None:
    """The folder with `dataset_info.json` that `source` is, or lies above.

    The search ends at the first sign of other data, so that it costs other formats little.
    """
    if not isinstance(source, str | os.PathLike):
        return None
    location = locate(source)
    path, query = split_query(location)
    if _name(path) == INFO:
        location = (path.removesuffix(INFO) or ".") + query
    is_meant = options.format == "tfds" or options.split is not None or _name(path) == INFO
    is_likely = is_meant or path.endswith("/") or _VERSION.fullmatch(_name(path))
    unlisted = Folder(location, None, options) if is_likely else None
    if is_http(location):
        return unlisted
    try:
        found, is_complete = _search(location, options)
    except PermissionError:  # a file may be readable where nothing can be listed
        return unlisted
    if len(found) > 1 or (found and not is_complete):
        choices = ", ".join(folder.path for folder in found) + ("" if is_complete else ", ...")
        raise FormatError(
            f"{redact(location)} holds more than one data set. Open one of: {choices}"
        )
    return found[0] if found else None


def _search(root: str, options: ReadOptions) -> tuple[list[Folder], bool]:
    """The newest version of each data set under `root`, and whether nothing else may be there."""
    found: list[Folder] = []
    waiting = deque([(root, 0)])
    for _ in range(_MAX_LISTINGS):
        if not waiting:
            break
        location, depth = waiting.popleft()
        files, folders = list_folder(location, options, _MAX_ENTRIES) or ([], [])
        if len(files) + len(folders) == _MAX_ENTRIES:
            if not Folder(location, None, options).file(INFO):
                return found, False
            files, folders = list_folder(location, options) or ([], [])
        names = [_name(file.path) for file in files]
        if INFO in names:
            found.append(Folder(location, files, options))
        elif not all(map(_NOTES.fullmatch, names)):
            return found, False
        elif newest := _newest(folders, options):
            found.append(newest)
        else:
            below = [folder for folder in folders if not _SCRATCH.fullmatch(_name(folder))]
            if below and (depth == _MAX_DEPTH or any("=" in _name(folder) for folder in below)):
                return found, False
            waiting.extendleft((folder, depth + 1) for folder in reversed(below))
    return found, not waiting


def _newest(folders: list[str], options: ReadOptions) -> Folder | None:
    matches = ((_VERSION.fullmatch(_name(folder)), folder) for folder in folders)
    versions = [(tuple(map(int, match.groups())), folder) for match, folder in matches if match]
    for _, location in sorted(versions, reverse=True)[:_MAX_LISTINGS]:
        folder = Folder(location, (list_folder(location, options) or ([], []))[0], options)
        if folder.file(INFO):
            return folder
    return None


def _name(location: str) -> str:
    return os.path.basename(split_query(location)[0].rstrip("/"))
