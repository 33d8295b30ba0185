"""From what the user named to a `Source`: which files are data, and in which format."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from typing import Any

from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import DataWarning, FormatError
from recordfeed.core.options import ReadOptions, check_choice
from recordfeed.core.pool import map_all
from recordfeed.formats.format import FolderFormat, ReadFormat
from recordfeed.formats.registry import DEFAULT, FOLDERS, OPENED, READ, named_by
from recordfeed.source.protocol import Source
from recordfeed.storage.files import File
from recordfeed.storage.patterns import list_files, list_folder
from recordfeed.storage.urls import PathLike, locate, redact

# Names that people keep beside their data. Such a file still counts if its content is data.
_SIDE_FILE = re.compile(
    r"(?i)(^(readme|licen[cs]e|notice|copying|makefile|version|(md5|sha\d+)sums?|thumbs\.db)"
    r"((?![a-z])(?!.*(record|\.tfr|parquet|-of-\d)).*)?"
    r"|\.(txt|md|rst|html?|pdf|jsonl?|ya?ml|toml|ini|cfg|config|xml|csv|tsv|log|py|ipynb|sh|pb"
    r"|pbtxt|proto|vocab|model|pkl|np[yz]|png|jpe?g|svg|crc|md5|sha\d+|lock|dvc|zip|tar)(\.gz)?)$"
)
_SHARD = re.compile(r"-\d+-of-\d+")
_MOST_LOOKS = 16
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def open_source(source: Any, options: ReadOptions, damage: DamageLog | None = None) -> Source:
    check_choice("format", options.format, (None, *OPENED))
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    damage = damage or DamageLog(options.skip, options.max_damage)
    for folder_format in folder_formats(options):
        if found := folder_format.open(source, options, damage):
            return found
    if options.format in FOLDERS or options.split is not None:
        raise FormatError(
            "This is not a TensorFlow Datasets folder, as it has no dataset_info.json. "
            "Name the files of a split with a pattern, and leave split= and format= out."
        )
    format, files = find_files(source, options)
    if not format.holds_records and files[0].root and isinstance(source, str | os.PathLike):
        _warn_of_table(source, options)
    return format.open(files, options, damage)


def folder_formats(options: ReadOptions) -> list[FolderFormat]:
    return [format for name, format in FOLDERS.items() if options.format in (None, name)]


def find_files(source: Any, options: ReadOptions) -> tuple[ReadFormat, list[File]]:
    """The data files that `source` names, and their format."""
    listed = list_files(source, options)
    if options.format is None:
        _warn_of_folders(listed)
    files = _without_side_files(listed, options)
    return READ[options.format] if options.format else _format_of_all(files), files


def _warn_of_folders(files: Sequence[File]) -> None:
    """A described folder among other things is read as mere shards, test data among the rest."""
    paths = {file.path for file in files if file.root}
    for format in FOLDERS.values():
        marked = (path for path in paths if path.endswith(f"/{format.metadata[0]}"))
        for folder in sorted(map(os.path.dirname, marked)):
            if all(f"{folder}/{name}" in paths for name in format.metadata):
                message = (
                    f"{folder} is a {format.title} folder, but is being read as plain shards, with "
                    "all its splits together. Open it by itself, or name the shards that you mean."
                )
                return warnings.warn(message, DataWarning, stacklevel=5)


def _warn_of_table(source: PathLike, options: ReadOptions) -> None:
    """A table format keeps superseded files beside the current ones, and only its log tells."""
    listing = list_folder(source, options)
    for folder in listing[1] if listing else ():
        if kind := _TABLE_LOGS.get(os.path.basename(redact(folder))):
            message = (
                f"{redact(locate(source))} is a {kind} table, and recordfeed does not follow its "
                "log: deleted rows and old versions are read too. Pass a list of its current files."
            )
            warnings.warn(message, DataWarning, stacklevel=4)


def _format_of(file: File) -> ReadFormat | None:
    head = file.head()
    return next((format for format in READ.values() if format.recognises(file, head)), None)


def _format_of_all(files: Sequence[File]) -> ReadFormat:
    """The first that can be told. The format's own reader names any file that is not like it."""
    told = map(_format_of, [file for file in files if file.size][:_MOST_LOOKS] or files[:1])
    named = named_by(files[0].path, READ) if files[0].size else None
    return next(filter(None, told), named or DEFAULT)


def _family(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def _without_side_files(files: list[File], options: ReadOptions) -> list[File]:
    suspects = [f for f in files if f.listed and _SIDE_FILE.search(f.name)]
    if not suspects or len(suspects) == len(files) == 1:
        return files
    formats = map_all(_format_of, suspects, suspects[0].costs.threads(options))
    side = {file.path for file, found in zip(suspects, formats, strict=True) if not found}
    # One that is named like a data file but for its number is a damaged shard, and must be loud.
    families = {_family(file.path) for file in files if file.path not in side}
    side = {path for path in side if _family(path) not in families}
    # Beam and Scio leave their statistics beside a set of shards, as TFRecord files of their own.
    odd = [f.path for f in suspects if f.path.endswith(".pb") and not _SHARD.search(f.path)]
    if any(_SHARD.search(file.name) for file in files):
        for path in sorted(set(odd) - side):
            message = f"{path} is left out: it holds records, but is not one of the shards."
            warnings.warn(f"{message} Name it in a list to read it.", DataWarning, stacklevel=4)
            side.add(path)
    return [file for file in files if file.path not in side] or files
