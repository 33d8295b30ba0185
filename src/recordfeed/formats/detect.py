"""From what the user named to a `Source`: which files are data, and in which format."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from typing import Any

from recordfeed.core.bulk import in_bulk
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import DataWarning, FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.records.part import Part
from recordfeed.formats.records.source import RecordSource
from recordfeed.formats.tfrecord import content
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
    from recordfeed.formats.tfds.source import open_tfds

    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    damage = damage or DamageLog(options.skip, options.max_damage)
    if options.format in (None, "tfds") and (found := open_tfds(source, options, damage)):
        return found
    if options.format == "tfds" or options.split is not None:
        raise FormatError(
            "This is not a TensorFlow Datasets folder, as it has no dataset_info.json. "
            "Name the files of a split with a pattern, and leave split= and format= out."
        )
    listed = list_files(source, options)
    if options.format is None:
        _warn_of_tfds(listed)
    files = _without_side_files(listed, options)
    if (options.format or _format_of_all(files)) == "parquet":
        from recordfeed.formats.parquet.source import open_parquet

        if options.index:
            raise FormatError("Parquet has no index, as its footers stand in. Leave index= out.")
        if files[0].root and isinstance(source, str | os.PathLike):
            _warn_of_table(source, options)
        return open_parquet(files, options, damage)
    with in_bulk():
        return RecordSource([Part(file) for file in files], options, damage)


def _warn_of_tfds(files: Sequence[File]) -> None:
    """A TFDS folder among other things is read as mere shards, with test data among the rest."""
    paths = {file.path for file in files if file.root}
    for path in sorted(path for path in paths if path.endswith("/features.json")):
        folder = os.path.dirname(path)
        if f"{folder}/dataset_info.json" in paths:
            message = (
                f"{folder} is a TFDS folder, but is being read as plain shards, with all its "
                "splits together. Open it by itself, or name the shards that you mean."
            )
            warnings.warn(message, DataWarning, stacklevel=4)
            return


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


def _format_of(file: File) -> str | None:
    head = content.read_head(file)
    if content.starts_with_header(head):
        return "tfrecord"
    if head.startswith(b"PAR1"):
        return "parquet"
    return "tfrecord" if content.starts_with_header(content.inflate_head(head) or b"") else None


def _format_of_all(files: Sequence[File]) -> str:
    """The first that can be told. The format's own reader names any file that is not like it."""
    told = map(_format_of, [file for file in files if file.size][:_MOST_LOOKS])
    by_name = "parquet" if files[0].path.endswith(".parquet") and files[0].size else "tfrecord"
    return next(filter(None, told), by_name)


def _family(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def _without_side_files(files: list[File], options: ReadOptions) -> list[File]:
    suspects = [f for f in files if f.listed and _SIDE_FILE.search(os.path.basename(f.path))]
    if not suspects or len(suspects) == len(files) == 1:
        return files
    formats = map_all(_format_of, suspects, suspects[0].costs.threads(options))
    side = {file.path for file, found in zip(suspects, formats, strict=True) if not found}
    # One that is named like a data file but for its number is a damaged shard, and must be loud.
    families = {_family(file.path) for file in files if file.path not in side}
    side = {path for path in side if _family(path) not in families}
    # Beam and Scio leave their statistics beside a set of shards, as TFRecord files of their own.
    odd = [f.path for f in suspects if f.path.endswith(".pb") and not _SHARD.search(f.path)]
    if any(_SHARD.search(os.path.basename(file.path)) for file in files):
        for path in sorted(set(odd) - side):
            message = f"{path} is left out: it holds records, but is not one of the shards."
            warnings.warn(f"{message} Name it in a list to read it.", DataWarning, stacklevel=4)
            side.add(path)
    return [file for file in files if file.path not in side] or files
