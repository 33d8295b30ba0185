"""Telling the files' format, and which of them are something else, from their first bytes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.finding.found import Found
from recordfeed.formats.format import ReadFormat
from recordfeed.formats.registry import DEFAULT, READ, named_by
from recordfeed.storage.files import File
from recordfeed.storage.leftovers import LeftOut

# Names that people keep beside their data. Such a file still counts if its content is data.
_SIDE_NAME = re.compile(
    r"(?i)(readme|licen[cs]e|notice|copying|makefile|version|(md5|sha\d+)sums?|thumbs\.db|icon\r)"
    r"((?![a-z])(?!.*(record|\.tfr|parquet|-of-\d)).*)?$"
)
_SIDE_SUFFIX = re.compile(
    r"(?i)\.(txt|md|rst|html?|pdf|jsonl?|ya?ml|toml|ini|cfg|config|xml|csv|tsv|log|py|ipynb|sh|pb"
    r"|pbtxt|proto|vocab|model|pkl|np[yz]|png|jpe?g|svg|crc|md5|sha\d+|lock|dvc|zip"
    r"|gif|webp|bmp|tiff?|mp[34]|m4[av]|mkv|webm|avi|mov|wav|flac|ogg|identifier)(\.gz)?$"
)
_SHARD = re.compile(r"-\d+-of-\d+")
_MOST_LOOKS = 16
_ARCHIVES = {name: format for name, format in READ.items() if format.is_archive}


def choose(found: Found, options: ReadOptions) -> ReadFormat:
    """Leave out what is not data of one format, and give that format."""
    _leave_out(found, _side_files(found.files, options))
    _leave_out(found, _archives(found.files, options))
    format = READ[options.format] if options.format else _format_of_all(found.files)
    if options.format:
        _leave_out(found, _other_formats(found.files, format, options))
    if companions := format.companions(found.files):
        reason = f"read as a part of another {format.title} file"
        found.left_out += [LeftOut(f.path, reason) for f in found.files if f.path in companions]
        found.files = [file for file in found.files if file.path not in companions]
    return format


def _leave_out(found: Found, entries: dict[str, LeftOut]) -> None:
    """If no data would remain, all stays, so that the reader says what the files are instead."""
    if not all(file.listed and file.path in entries for file in found.files):
        found.leave_out(entries)


def _format_of(file: File) -> ReadFormat | None:
    head = file.head()
    return next((format for format in READ.values() if format.recognises(file, head)), None)


def _formats_of(files: Sequence[File], options: ReadOptions) -> list[ReadFormat | None]:
    return map_all(_format_of, files, files[0].costs.threads(options)) if files else []


def _format_of_all(files: Sequence[File]) -> ReadFormat:
    """The first that can be told. The format's own reader names any file that is not like it."""
    told = map(_format_of, [file for file in files if file.size][:_MOST_LOOKS] or files[:1])
    named = named_by(files[0].path, READ) if files[0].size else None
    return next(filter(None, told), named or DEFAULT)


def _family(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def _is_side_name(name: str) -> bool:
    return bool(_SIDE_NAME.match(name) or _SIDE_SUFFIX.search(name))


def _side_files(files: list[File], options: ReadOptions) -> dict[str, LeftOut]:
    suspects = [f for f in files if f.listed and _is_side_name(f.path.rpartition("/")[2])]
    if not suspects or len(files) == 1:
        return {}
    formats = _formats_of(suspects, options)
    side = {file.path for file, format in zip(suspects, formats, strict=True) if not format}
    # One that is named like a data file but for its number is a damaged shard, and must be loud.
    families = {_family(file.path) for file in files if file.path not in side}
    left = {p: LeftOut(p, "a side file, not data") for p in side if _family(p) not in families}
    for pointer in [path for path in left if path.endswith(".dvc")]:
        if not any(file.path.startswith(pointer[:-4]) for file in files if file.path != pointer):
            reason = 'a pointer to data that "dvc pull" has yet to fetch'
            left[pointer] = LeftOut(pointer, reason, loud=True)
    # Beam and Scio leave their statistics beside a set of shards, as TFRecord files of their own.
    odd = [f.path for f in suspects if f.path.endswith(".pb") and not _SHARD.search(f.path)]
    if odd and any(_SHARD.search(file.name) for file in files):
        reason = "it holds records, but is not one of the shards"
        left = {path: LeftOut(path, reason, loud=True) for path in odd} | left
    return left


def _archives(files: list[File], options: ReadOptions) -> dict[str, LeftOut]:
    """Beside other data, an archive is most often a backup, or what that data came from."""
    named = {f.path: format for f in files if f.listed and (format := named_by(f.path, _ARCHIVES))}
    if not named or options.format in _ARCHIVES:
        return {}
    others = [file for file in files if file.path not in named]
    told = (_format_of(file) or named_by(file.path, READ) for file in others[:_MOST_LOOKS])
    if not (options.format or any(format and not format.is_archive for format in told)):
        return {}
    suspects = [file for file in files if file.path in named]
    formats = zip(suspects, _formats_of(suspects, options), strict=True)
    left = {file.path for file, format in formats if not format or format.is_archive}
    # As with side files, one that is named like the data but for its number is a damaged shard.
    families = {_family(file.path) for file in files if file.path not in left}
    counts = Counter(map(_family, left))
    reason = 'an archive beside other data, which format="{}" reads instead'
    return {
        path: LeftOut(path, reason.format(named[path].name), loud=counts[_family(path)] > 1)
        for path in left
        if _family(path) not in families
    }


def _other_formats(
    files: list[File], format: ReadFormat, options: ReadOptions
) -> dict[str, LeftOut]:
    """One file of each suffix is looked at, and the rest only if that is of another format."""
    alike = defaultdict(list)
    for file in files:
        if file.listed and file.size:
            _, dot, suffix = file.name.rpartition(".")
            alike[_family(suffix) if dot else ""].append(file)
    groups = list(alike.values()) if len(alike) > 1 else []
    firsts = zip(groups, _formats_of([group[0] for group in groups], options), strict=True)
    suspects = [file for group, first in firsts if first not in (None, format) for file in group]
    return {
        file.path: LeftOut(file.path, f"{other.title}, where {format.title} was asked for")
        for file, other in zip(suspects, _formats_of(suspects, options), strict=True)
        if other and other is not format
    }
