"""The files that a split of a TFDS folder needs, and what happens where one is missing."""

from __future__ import annotations

from typing import NoReturn

from recordfeed.core.damage import DamageLog, Place, corrupt
from recordfeed.core.pool import map_all
from recordfeed.formats.records.container import Part
from recordfeed.formats.tfds.folder import INFO
from recordfeed.formats.tfds.info import Info, Shard
from recordfeed.formats.tfds.splits import Slice
from recordfeed.storage.files import Buffer, File, costs_at
from recordfeed.storage.urls import join

_MOST_TERMS = 8


def find_shards(
    info: Info, slices: list[Slice], damage: DamageLog
) -> tuple[list[Part], list[range]]:
    """The shards that the slices touch, and the slices as records of those shards end to end."""
    folder, shards = info.folder, list(info.touched(slices))
    files = map_all(folder.file, [shard.name for shard in shards], costs_at(folder.path).requests)
    present = [shard for shard, file in zip(shards, files, strict=True) if file]
    if len(present) < len(shards) and not (damage.skip and present):
        raise _incomplete(
            folder.path, shards[files.index(None)], len(shards) - len(present), present
        )
    parts: list[Part] = []
    ranges: list[range] = []
    total = 0
    for shard, file in zip(shards, files, strict=True):
        if file is None:
            file = _Absent(join(folder.path, shard.name), 0)
            reason = f"is missing: the shard does not exist, and {INFO} lists {shard.records:,}"
            damage.report(corrupt(Place(file.path, 0, 0), 0, reason))
        parts.append(Part(file, count=shard.records))
        start, stop = total + shard.taken.start, total + shard.taken.stop
        joins = bool(ranges) and ranges[-1].stop == start
        ranges.append(range(ranges.pop().start if joins else start, stop))
        total += shard.records
    return parts, ranges


def _incomplete(folder: str, first: Shard, count: int, present: list[Shard]) -> FileNotFoundError:
    runs: list[Slice] = []
    for shard in present:
        start, stop = shard.first + shard.taken.start, shard.first + shard.taken.stop
        joins = bool(runs) and (runs[-1].split, runs[-1].stop) == (shard.split, start)
        runs.append(Slice(shard.split, runs.pop().start if joins else start, stop))
    more = f" and {count - 1:,} more of its shards" if count > 1 else ""
    remedy = ', or open with on_damage="skip"' if runs else ""
    if 0 < len(runs) <= _MOST_TERMS:
        terms = "+".join(f"{split}[{start}:{stop}]" for split, start, stop in runs)
        remedy += f'. What is there is split="{terms}"'
    return FileNotFoundError(
        f"{folder} lacks {first.name}{more}, which {INFO} lists. Finish the download{remedy}."
    )


class _Absent(File):
    """Reads as an empty shard, so that its records are lost and the others keep their numbers."""

    __slots__ = ()
    version = "absent"
    position = 0

    @property
    def key(self) -> str:
        return f"{self.path}|absent"

    def read(self, start: int, stop: int) -> bytes:
        return b""

    def stream(self, start: int = 0, stop: int | None = None) -> _Absent:
        return self

    def readinto(self, view: Buffer) -> int:
        return 0

    def _nothing(self, *_: object, **__: object) -> None:
        pass

    read_into = forget = close = _nothing

    def _stat(self, name: str) -> NoReturn:
        raise FileNotFoundError(f"{self.path} does not exist.")
