"""Checking every byte of every file. It never trusts a cached index or cached bytes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from recordfeed.core.damage import DamageLog
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map, map_all, ordered_map
from recordfeed.core.progress import progress
from recordfeed.formats.detect import folder_formats, open_source
from recordfeed.formats.format import Inventory
from recordfeed.formats.registry import READ
from recordfeed.formats.verify import Check, FileReport, Report, check_file
from recordfeed.storage.files import File, costs_at
from recordfeed.storage.patterns import MissingShardsWarning
from recordfeed.storage.shards import missing_shards, shard_names
from recordfeed.storage.stores import stat
from recordfeed.storage.urls import locate, redact


def verify(
    sources: Sequence[str], options: ReadOptions, deep: bool = False, run: Map | None = None
) -> Report:
    """Find all damage, missing shards, and counts that differ from an index or TFDS metadata.

    `run` maps `check_file` over the files; by default that is done on threads.
    """
    options = replace(options, on_damage="skip", max_damage=None, check_crc=True, cache_bytes=None)
    found = _inventory(sources, options)
    format = READ[found.format]
    if options.index:
        format.compare_with_index(found, options.index, options)
    options = replace(options, index=None, schema=None, strings=())
    checks = [Check(f, format, options, deep, found.expected.get(f.path)) for f in found.files]
    return Report.of(format, found, run(check_file, checks) if run else _on_threads(checks), deep)


def _inventory(sources: Sequence[str], options: ReadOptions) -> Inventory:
    """A missing shard is listed, not raised, so that the others still get checked."""
    for format in folder_formats(options) if len(sources) == 1 else ():
        if found := format.inventory(sources[0], options):
            return found
    named = [name for source in sources for name in _present(source, options)]
    with warnings.catch_warnings(action="ignore", category=MissingShardsWarning):
        opened = open_source(named, options, DamageLog(skip=True, quiet=True))
    found = Inventory(opened.stored_as, list(opened.files))
    # One shard that was named by itself is not a claim that the set is there.
    if len(found.files) > 1 or found.files[0].path != redact(locate(sources[0])):
        found.missing = missing_shards(file.path for file in found.files)
    return found


def _present(source: str, options: ReadOptions) -> Sequence[str | File]:
    """The shards of `name@N` that exist; any other source as it is."""

    def look(name: str) -> File | None:
        try:
            return stat(name, options)
        except FileNotFoundError:
            return None

    names = shard_names(source)
    if len(names) == 1 or os.path.exists(source):
        return [source]
    return [file for file in map_all(look, names, costs_at(source).requests) if file] or [source]


def _on_threads(checks: list[Check]) -> Iterator[FileReport]:
    """Several files at once, each with its share of the threads by size."""
    if not checks:
        return
    options, total = checks[0].options, sum(check.file.size for check in checks)
    shares = (max(round(options.workers * check.file.size / max(total, 1)), 1) for check in checks)
    shared = [
        replace(c, options=replace(options, threads=n)) for c, n in zip(checks, shares, strict=True)
    ]
    threads = checks[0].file.costs.threads(options)
    with progress("Verifying", total) as advance:
        yield from ordered_map(partial(check_file, advance=advance), shared, threads, len(checks))
