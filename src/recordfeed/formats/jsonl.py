"""JSON Lines, which is written but not read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa

from recordfeed.collate.json import json_line, json_lines
from recordfeed.core.arrays import bounds_of
from recordfeed.core.arrow import binary_array
from recordfeed.formats.format import Item, WriteOptions
from recordfeed.formats.writer import SLICE_BYTES, StreamFormat, slices


class JsonLines(StreamFormat):
    name, title, suffixes = "jsonl", "JSON Lines", ("jsonl", "ndjson")

    def encode(self, items: Iterator[Item], options: WriteOptions) -> Iterator[pa.LargeBinaryArray]:
        lines: list[str] = []
        size = 0
        for item in items:
            if isinstance(item, pa.RecordBatch):
                groups: Iterable[list[str]] = map(json_lines, slices(item))
            else:
                groups = [[json_line({"record": item} if isinstance(item, bytes) else item)]]
            for group in groups:
                lines += group
                size += sum(map(len, group))
                if size >= SLICE_BYTES:
                    yield _as_array(lines)
                    lines, size = [], 0
        yield _as_array(lines)


def _as_array(lines: list[str]) -> pa.LargeBinaryArray:
    encoded = [f"{line}\n".encode() for line in lines]
    return binary_array(b"".join(encoded), bounds_of(list(map(len, encoded))))
