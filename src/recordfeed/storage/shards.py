"""The names of shards: `train@8.tfrecord` is `train-00000-of-00008.tfrecord` and seven more."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable

from recordfeed.storage.urls import PathLike, redact, split_query

_SPEC = re.compile(r"(.*)@(\d+)(\.[^/@]*)?", re.DOTALL)
# Hugging Face puts a hash, different for each shard, between the count and the extension.
_SHARD = re.compile(r"(.*[-_.])(\d{1,6})-of-(\d{1,6})(-[0-9a-f]{8,})?((?:[^\d/][^/]*)?)", re.DOTALL)
_RANGE = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})\}")
_MAX_SHARDS = 999_999


def shard_names(name: PathLike) -> list[str]:
    """The files that `name@N.ext` stands for. Any other name stands for itself."""
    name = os.fsdecode(name)
    base, query = split_query(name)
    if not (spec := _SPEC.fullmatch(base)):
        return [name]
    count = int(spec[2])
    if not 1 <= count <= _MAX_SHARDS:
        raise ValueError(f"{redact(name)}: the number of shards must be 1 to {_MAX_SHARDS}.")
    return [f"{spec[1]}-{i:05d}-of-{count:05d}{spec[3] or ''}{query}" for i in range(count)]


def shard_pattern(name: str) -> str:
    """The glob that `name@*.ext` stands for. Any other name stands for itself."""
    return re.sub(r"@\*(?=(\.[^/@]*)?\Z)", "-?????-of-?????", name)


def range_names(name: str) -> list[str]:
    """The names that each `{000..146}` stands for, as a shell spells them out."""
    base, query = split_query(name)
    pieces, ranges = _RANGE.split(base), []
    for first, last in zip(pieces[1::3], pieces[2::3], strict=True):
        is_padded = any(len(end) > 1 and end[0] == "0" for end in (first, last))
        step = 1 if int(first) <= int(last) else -1
        width = max(len(first), len(last)) * is_padded
        ranges.append((range(int(first), int(last) + step, step), width))
    if math.prod(len(numbers) for numbers, _ in ranges) > _MAX_SHARDS:
        raise ValueError(f"{redact(name)}: the number of shards must be 1 to {_MAX_SHARDS}.")
    names = pieces[:1]
    for (numbers, width), after in zip(ranges, pieces[3::3], strict=True):
        names = [f"{before}{number:0{width}d}{after}" for before in names for number in numbers]
    return [each + query for each in names] if ranges else [name]


def rival_sets(paths: Iterable[str]) -> list[str]:
    """Patterns for sets of shards that share a name but not a count, as resharding leaves them."""
    counts: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    numbered = [path for path in paths if "-of-" in path]
    if len({path.rpartition("-of-")[2] for path in numbered}) < 2:
        return []  # the usual case, and far quicker to see
    for path in numbered:
        if shard := _SHARD.fullmatch(path):
            counts[shard[1], ("-*" if shard[4] else "") + shard[5]].add(shard[3])
    return [
        f"{stem}*-of-{count}{suffix}"
        for (stem, suffix), found in sorted(counts.items())
        if len(found) > 1
        for count in sorted(found)
    ]


def missing_shards(paths: Iterable[str]) -> list[str]:
    """The names that the `-00003-of-00008` sets among `paths` lack."""
    sets: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
    for path in paths:
        if "-of-" in path and (shard := _SHARD.fullmatch(path)):
            sets[shard[1], shard[3], ("-*" if shard[4] else "") + shard[5]].add(shard[2])
    missing = []
    for (stem, count, suffix), spelled in sorted(sets.items()):
        numbers = set(map(int, spelled))
        width = min(map(len, spelled))
        first = int(int(count) in numbers and 0 not in numbers)  # some writers count from one
        absent = (i for i in range(first, first + int(count)) if i not in numbers)
        missing += [f"{stem}{i:0{width}d}-of-{count}{suffix}" for i in absent]
    return missing
