"""TensorFlow Datasets' row in the registry."""

from __future__ import annotations

import re
from typing import Any

from recordfeed.core.damage import DamageLog
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.format import Expected, FolderFormat, Inventory
from recordfeed.formats.tfds.folder import INFO
from recordfeed.formats.tfds.info import find_info
from recordfeed.formats.tfds.splits import parse_split
from recordfeed.source.protocol import Source
from recordfeed.storage.files import costs_at
from recordfeed.storage.leftovers import LeftOut
from recordfeed.storage.urls import join

_METADATA = re.compile(r"(dataset_info|features)\.json|.*\.labels\.txt")


class TFDS(FolderFormat):
    name, title, metadata = "tfds", "TFDS", (INFO, "features.json")

    def open(self, source: Any, options: ReadOptions, damage: DamageLog) -> Source | None:
        if not (info := find_info(source, options)):
            return None
        from recordfeed.formats.tfds.source import open_tfds

        return open_tfds(info, options, damage)

    def splits(self, source: Any, options: ReadOptions) -> list[str]:
        return list(info.shards) if (info := find_info(source, options)) else []

    def inventory(self, source: Any, options: ReadOptions) -> Inventory | None:
        if not (info := find_info(source, options)):
            return None
        folder, slices = info.folder, parse_split(options.split or "all", info.shards)
        counts = {shard.name: shard.records for shard in info.touched(slices)}
        found = Inventory(info.container.name, [])
        files = map_all(folder.file, list(counts), costs_at(folder.path).requests)
        for name, file in zip(counts, files, strict=True):
            if file is None:
                found.missing.append(join(folder.path, name))
            else:
                found.files.append(file)
                found.expected[file.path] = Expected(counts[name], INFO)
        shards = {info.shard_name(s, n) for s, of in info.shards.items() for n in range(len(of))}
        for name in folder.names():
            if name not in counts and not _METADATA.fullmatch(name):
                reason = "without a record of the split" if name in shards else f"not in {INFO}"
                found.left_out.append(LeftOut(join(folder.path, name), reason))
        return found
