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
from recordfeed.formats.detect import folder_formats
from recordfeed.formats.finding.doubts import MissingFilesWarning
from recordfeed.formats.finding.rule import find_files
from recordfeed.formats.format import Inventory
from recordfeed.formats.registry import READ
from recordfeed.formats.verify import Check, FileReport, Report, check_file
from recordfeed.storage.files import File, costs_at
from recordfeed.storage.patterns import find_file
from recordfeed.storage.shards import missing_shards, shard_names
from recordfeed.storage.urls import locate, redact


def verify(
    sources: Sequence[str], options: ReadOptions, deep: bool = False, run: Map | None = None
) -> Report:
    """Find all damage, missing shards, and counts that differ from an index or TFDS metadata.

    `run` maps `check_file` over the files; by default that is done on threads.
    """
    options = replace(options, on_damage="skip", max_damage=None, check_crc=True, cache_bytes=None)
    found = inventory(sources, replace(options, split=options.split or "all"))
    format = READ[found.format]
    if options.index:
        format.compare_with_index(found, options.index, options)
    options = replace(options, index=None, schema=None, strings=())
    checks = [Check(f, format, options, deep, found.expected.get(f.path)) for f in found.files]
    return Report.of(format, found, run(check_file, checks) if run else _on_threads(checks), deep)


def inventory(sources: Sequence[str], options: ReadOptions) -> Inventory:
    """The files to read and those left out. A missing one is listed, not raised."""
    for folder_format in folder_formats(options) if len(sources) == 1 else ():
        if described := folder_format.inventory(sources[0], options):
            return described
    named = [name for source in sources for name in _present(source, options)]
    with warnings.catch_warnings(action="ignore", category=MissingFilesWarning):
        format, found = find_files(named, options)
    format.open(found.files, options, DamageLog(skip=True, quiet=True))  # for what it warns of
    # One shard that was named by itself is not a claim that the set is there.
    if len(found.files) > 1 or found.files[0].path != redact(locate(sources[0])):
        found.missing += missing_shards(file.path for file in found.files)
    return Inventory(format.name, found.files, found.missing, left_out=found.left_out)


def _present(source: str, options: ReadOptions) -> Sequence[str | File]:
    """The shards of `name@N` that exist; any other source as it is."""
    names = shard_names(source)
    if len(names) == 1 or os.path.exists(source):
        return [source]
    files = map_all(lambda name: find_file(name, options), names, costs_at(source).requests)
    return list(filter(None, files)) or [source]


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
