"""Hive partitions: columns whose values are spelled in folder names, as `key=value`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias
from urllib.parse import unquote

import pyarrow as pa

from recordfeed.storage.files import File

Values: TypeAlias = Mapping[str, str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PAIR = re.compile(r"([^=]+)=(.*)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # "007" is a code, and stays text


def base_folder(file: File) -> str:
    """The folder above the `key=value` folders that lead to a file, with a final slash."""
    folders = file.path.split("/")[:-1]
    while folders and _PAIR.fullmatch(folders[-1]):
        folders.pop()
    return "".join(f"{folder}/" for folder in folders)


def partition_values(files: Sequence[File], root: str | None) -> list[Values]:
    """Each file's values: from the folders below `root` or, with no root, just above it."""
    found: list[Values] = []
    for file in files:
        top = root if root is not None and file.path.startswith(root) else base_folder(file)
        matches = map(_PAIR.fullmatch, file.path[len(top) :].split("/")[:-1])
        found.append(
            {unquote(m[1]): None if m[2] == _NULL else unquote(m[2]) for m in matches if m}
        )
    return found


def partition_schema(values: Sequence[Values]) -> pa.Schema:
    """A key is int64 if all its values are plain integers, and otherwise a string."""
    seen: dict[str, set[str]] = {}
    for pairs in values:
        for key, value in pairs.items():
            seen.setdefault(key, set()).update(() if value is None else (value,))
    return pa.schema(
        (key, pa.int64() if texts and all(map(_is_integer, texts)) else pa.string())
        for key, texts in seen.items()
    )


def _is_integer(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63
