"""LeRobot's row in the registry. What it opens is plain Parquet, with the same order and states."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.core.warn import warn
from recordfeed.formats.format import Expected, FolderFormat, Inventory
from recordfeed.source.protocol import Source
from recordfeed.storage.files import File
from recordfeed.storage.leftovers import LeftOut
from recordfeed.storage.patterns import find_file
from recordfeed.storage.urls import is_http, join, locate, split_query

if TYPE_CHECKING:
    from recordfeed.formats.lerobot.folder import Folder

# Looking inside each file's name or pattern would cost a store one more request.
_NO_FOLDER = re.compile(r"[*?]|(\.(parquet|tfrecords?|gz|bagz?|tar)|-of-\d+|@\d+(\.\w+)*)$")
_FRAMES = re.compile(r"(.*?/?)data/chunk-\d+/(episode_|file-)\d+\.parquet")


class LeRobot(FolderFormat):
    name, title, metadata = "lerobot", "LeRobot", ("meta/info.json",)

    def open(self, source: Any, options: ReadOptions, damage: DamageLog) -> Source | None:
        if not (folder := _find(source, options)):
            return None
        from recordfeed.formats.parquet.source import open_parquet

        frames = open_parquet(folder.frames, options, damage)
        frames.implied = folder.decoders()
        if videos := folder.videos():
            warn(
                f"{folder.path} keeps {', '.join(videos)} as video, which is not read. The frames "
                "have the other features."
            )
        if missing := folder.missing():
            more = f" and {len(missing) - 1:,} more files" if len(missing) > 1 else ""
            warn(f"{folder.path} is incomplete: it lacks {missing[0]}{more}.")
        for entry in [entry for entry in folder.left_out() if entry.loud][:1]:
            warn(f"{entry.path} is left out: {entry.reason}. If it is data, name it in a list.")
        return _split(frames, folder, options.split)

    def splits(self, source: Any, options: ReadOptions) -> list[str]:
        return list(folder.splits()) if (folder := _find(source, options)) else []

    def inventory(self, source: Any, options: ReadOptions) -> Inventory | None:
        if not (folder := _find(source, options)):
            return None
        expected = {p: Expected(n, "LeRobot's metadata") for p, n in folder.expected().items()}
        return Inventory(
            "parquet", folder.frames, folder.missing(), expected, {}, folder.left_out()
        )

    def side_files(self, files: Sequence[File]) -> dict[str, LeftOut]:
        matches = (_FRAMES.fullmatch(file.path) for file in files if "data/chunk-" in file.path)
        roots = {match[1] for match in matches if match}
        left: dict[str, LeftOut] = {}
        for part, what in (("meta/", "metadata"), ("videos/", "videos")) if roots else ():
            starts, reason = tuple(root + part for root in roots), f"LeRobot's {what}, not frames"
            paths = (file.path for file in files if file.path.startswith(starts))
            left |= {path: LeftOut(path, reason, loud=what == "videos") for path in paths}
        return left


def _find(source: Any, options: ReadOptions) -> Folder | None:
    if not isinstance(source, str | os.PathLike):
        return None
    location = locate(source)
    if options.format is None and (
        is_http(location) or _NO_FOLDER.search(split_query(location)[0])
    ):
        return None
    if not (file := find_file(join(location, "meta", "info.json"), options)):
        return None
    try:
        info = json.loads(bytes(file.read(0, file.size)))
        if info["codebase_version"].startswith(("v2", "v3")) and isinstance(info["features"], dict):
            from recordfeed.formats.lerobot.folder import Folder

            return Folder(location, info, options)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass  # other programs have files of this name too
    if options.format:
        raise FormatError(f"{file.path} is not as LeRobot v2 or v3 writes it. Leave format= out.")
    return None


def _split(frames: Source, folder: Folder, split: str | None) -> Source:
    splits = folder.splits()
    if split is None and len(splits) > 1:
        warn(
            f"{folder.path} holds the splits {', '.join(splits)}, and they are being read as one. "
            f'Choose with split="{next(iter(splits))}", or pass split="all".'
        )
    if split in (None, "all"):
        return frames
    import pyarrow.compute as pc

    from recordfeed.source.views.filter import Filter
    from recordfeed.source.views.predicate import ArrowPredicate

    episode, tests = pc.field("episode_index"), []
    for name in map(str.strip, str(split).split("+")):
        if name not in splits:
            known = ", ".join(splits) or "none"
            raise ValueError(f"There is no split {name!r}. The splits are: {known}.")
        tests.append((episode >= splits[name].start) & (episode < splits[name].stop))
    return Filter(frames, ArrowPredicate(reduce(or_, tests)))
