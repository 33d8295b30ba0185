"""Cutting parts, and grouping the cuts so that each group has about `limit` bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.formats.records.container import Container, Part
from recordfeed.formats.records.index import Index
from recordfeed.source.partitions import pack


def by_index(
    container: Container, parts: Sequence[Part], index: Index, limit: int
) -> list[list[Part]]:
    def cut(number: int) -> list[tuple[Part, int]]:
        records = index.entries[number].records
        part = replace(parts[number], count=records)
        if part.size <= limit or records < 2 or part.searches:
            return [(part, part.size)]
        return list(container.cut(part, index, number, limit))

    # The marks of a large shared index are fetched a file at a time, and it lies with the data.
    cuts = map_all(cut, range(len(parts)), parts[0].file.costs.requests)
    return list(pack(chain.from_iterable(cuts), limit))


def by_search(
    container: Container, parts: Sequence[Part], options: ReadOptions, limit: int
) -> list[list[Part]]:
    def cut(part: Part) -> list[Part]:
        return container.cut_by_search(part, options, limit) if part.size > limit else [part]

    cuts = map_all(cut, list(parts), parts[0].file.costs.threads(options))
    return uncut(list(chain.from_iterable(cuts)), limit)


def uncut(parts: Sequence[Part], limit: int) -> list[list[Part]]:
    return list(pack(((part, part.size) for part in parts), limit))
