"""`dataset_info.json`: a data set's name, its splits, and the shards that hold them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.formats.records.container import Container
from recordfeed.formats.riegeli.format import ArrayRecord
from recordfeed.formats.tfds.folder import INFO, Folder, find_folder
from recordfeed.formats.tfds.parquet import ParquetExamples
from recordfeed.formats.tfds.splits import Slice
from recordfeed.formats.tfrecord.format import TFRecord

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# Where a data set is in several, the first of these is read.
_CONTAINERS = TFRecord(), ArrayRecord(), ParquetExamples()


class Shard(NamedTuple):
    """`first` is the number in the split of its first record. `taken` counts from that one."""

    name: str
    split: str
    first: int
    records: int
    taken: range


@dataclass(frozen=True)
class Info:
    """`shards` has the record count of each shard of each split, and `templates` their names."""

    folder: Folder
    container: Container
    name: str
    config: str | None
    version: str | None
    description: str
    shards: dict[str, tuple[int, ...]]
    templates: dict[str, str]

    def touched(self, slices: list[Slice]) -> Iterator[Shard]:
        """Each shard of which the slices take a record."""
        for split, start, stop in slices:
            first = 0
            for number, count in enumerate(self.shards[split]):
                if taken := range(max(start - first, 0), min(stop - first, count)):
                    yield Shard(self.shard_name(split, number), split, first, count, taken)
                first += count

    def shard_name(self, split: str, number: int) -> str:
        total = len(self.shards[split])
        index, count = (str(n).zfill(max(5, len(str(total)))) for n in (number, total))
        values = {"DATASET": self.name, "SPLIT": split, "FILEFORMAT": self.container.name}
        values |= {"SHARD_INDEX": index, "NUM_SHARDS": count, "SHARD_X_OF_Y": f"{index}-of-{count}"}
        name = re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), self.templates[split])
        if {"", ".."} & set(name.split("/")):
            raise FormatError(f"{INFO} names a shard outside its own folder: {name!r}.")
        return name


def find_info(source: Any, options: ReadOptions) -> Info | None:
    """None if there is no such file, or it is the one of that name that Hugging Face writes."""
    if not (folder := find_folder(source, options)):
        return None
    stored = folder.json(INFO)
    if not isinstance(stored, dict) or "name" not in stored or "features" in stored:
        return None
    try:
        container = _container(stored, folder)
        splits = {str(split["name"]): split for split in stored.get("splits", [])}
        return Info(
            folder,
            container,
            str(stored["name"]),
            stored.get("configName"),
            stored.get("version"),
            str(stored.get("description", "")),
            {name: _counts(split) for name, split in splits.items()},
            {name: str(s.get("filepathTemplate") or _TEMPLATE) for name, s in splits.items()},
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise folder.malformed(INFO, error) from None


def _counts(split: dict[str, Any]) -> tuple[int, ...]:
    # An empty split has no shards; one from before 2020 has shards but does not count them.
    stored = split["shardLengths"] if "numShards" in split else split.get("shardLengths", [])
    counts = tuple(map(int, stored))
    if not all(0 <= count < 2**48 for count in counts):
        raise ValueError(f"split {split['name']!r} has an impossible shard length")
    return counts


def _container(stored: dict[str, Any], folder: Folder) -> Container:
    kind = stored.get("fileFormat") or "tfrecord"
    for container in _CONTAINERS:
        if container.name in (kind, *stored.get("alternativeFileFormats", ())):
            return container
    raise FormatError(
        f"{folder.path} is a TFDS data set in the {kind!r} file format, and recordfeed reads those "
        'in TFRecord, ArrayRecord and Parquet. Prepare it with file_format="array_record".'
    )
