"""The data source's options, which Spark hands over as text."""

from __future__ import annotations

import json
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from recordfeed.compat.hadoop._conf import codec, flag, mapping, size
from recordfeed.core.options import ReadOptions, check_choice, check_count, with_retry_seconds
from recordfeed.formats.registry import DEFAULT, READ
from recordfeed.storage.urls import anchored

BYTE_ARRAY = "ByteArray"
# Messages name options as Python spells them, and Spark ignores an option that nobody asks for.
_PYTHON_NAMES = {
    "on_damage": "onDamage",
    "check_crc": "checkCrc",
    "retry_seconds": "retrySeconds",
    "storage_options": "storageOptions",
}


@dataclass(frozen=True)
class SparkOptions:
    paths: tuple[str, ...]
    record_type: str | None
    codec: str
    partition_bytes: int | None
    exact: bool
    columns: tuple[str, ...] | None
    reading: ReadOptions

    def __post_init__(self) -> None:
        if not self.paths or not all(self.paths):
            raise ValueError("Give load() or save() a path.")
        containers = (name for name, format in READ.items() if format.holds_records)
        check_choice("container", self.reading.format, (None, *containers))
        kinds = (None, "Example", "SequenceExample", BYTE_ARRAY)
        check_choice("recordType", self.record_type, kinds)
        if self.partition_bytes is not None:
            check_count("partitionBytes", self.partition_bytes)

    @classmethod
    def of(cls, given: Mapping[str, str]) -> Self:
        """`given` ignores the case of its keys."""
        respelled = {ours: given[name] for name, ours in _PYTHON_NAMES.items() if name in given}
        given = ChainMap(respelled, given)  # type: ignore[arg-type]
        paths = [given["path"]] if "path" in given else []
        paths += json.loads(given.get("paths", "[]"))
        check_choice("schema", given.get("schema"), (None, "exact"))
        strings, container = given.get("strings", ""), given.get("container")
        seconds = float(given["retrySeconds"]) if "retrySeconds" in given else None
        reading = ReadOptions(
            schema="exact" if "schema" in given else None,
            strings="auto" if strings == "auto" else _names(strings),
            split=given.get("split"),
            format=container,
            index=given.get("index"),
            on_damage=given.get("onDamage", "raise"),
            check_crc=flag(given, "checkCrc", True),
            storage_options=with_retry_seconds(mapping(given, "storageOptions"), seconds),
        )
        named = given.get("codec") or given.get("compression") or "none"
        return cls(
            paths=tuple(path and anchored(path) for path in paths),
            record_type=given.get("recordType"),
            codec=codec(named) if container in (None, DEFAULT.name) else named,
            partition_bytes=size(given, "partitionBytes", 0) if "partitionBytes" in given else None,
            exact=flag(given, "exact", True),
            columns=_names(given.get("columns", "")) or None,
            reading=reading,
        )


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
