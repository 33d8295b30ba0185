"""Which files a job's input paths name, by the rules of Hadoop's FileInputFormat."""

from __future__ import annotations

import os
import re

from recordfeed.compat.hadoop._conf import INPUT, Conf, flag
from recordfeed.core.options import ReadOptions
from recordfeed.formats.finding.rule import find_files_by_name
from recordfeed.storage.files import File
from recordfeed.storage.patterns import list_folder
from recordfeed.storage.urls import redact

# A comma ends a path unless it is escaped or lies between braces.
_PATH = re.compile(r"(?:\\.|\{(?:[^{}]|\{[^{}]*\})*\}|[^,])+", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_GLOB = re.compile(r"[*?\[{]")


def input_files(conf: Conf, options: ReadOptions) -> list[File]:
    given = conf.get(INPUT + "inputdir") or ""
    if isinstance(given, str | os.PathLike):
        given = _PATH.findall(os.fspath(given))
    if not given:
        raise OSError(f"No input paths specified in job. Set {INPUT}inputdir.")
    files = [file for path in given for file in _matches(os.fspath(path), options)]
    if flag(conf, INPUT + "input.dir.recursive", False):
        return files
    nested = next(filter(_is_nested, files), None)
    if nested and not flag(conf, INPUT + "input.dir.nonrecursive.ignore.subdirs", False):
        raise IsADirectoryError(
            f"Not a file: {os.path.dirname(nested.path)}. "
            f"Set {INPUT}input.dir.recursive to true to read subfolders."
        )
    return [file for file in files if not _is_nested(file)]


def _matches(path: str, options: ReadOptions) -> list[File]:
    pattern = _ESCAPE.sub(lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], path)
    try:
        files = find_files_by_name(pattern.replace("[^", "[!"), options)
    except FileNotFoundError:
        if list_folder(pattern, options) is not None:
            return []
        files = []
    if files := [file for file in files if not any(map(_is_hidden, _names(file)))]:
        return files
    if _GLOB.search(path):
        raise FileNotFoundError(f"Input Pattern {redact(path)} matches 0 files")
    hint = ' (names that start with "_" or "." are hidden)' if _is_hidden(path) else ""
    raise FileNotFoundError(f"Input path does not exist: {redact(path)}{hint}")


def _names(file: File) -> list[str]:
    """What matched, and each name below it. To Hadoop, a folder such as `_day=1` is hidden too."""
    matched = file.root or file.path
    return [matched, *file.path.removeprefix(matched).split("/")]


def _is_hidden(path: str) -> bool:
    name = os.path.basename(path.rstrip("/"))
    return name.startswith(("_", ".")) and name not in (".", "..")


def _is_nested(file: File) -> bool:
    return file.root is not None and "/" in file.path.removeprefix(file.root).strip("/")
