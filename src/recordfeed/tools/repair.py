"""Saving every whole record of damaged files."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from recordfeed.core.damage import DamageLog
from recordfeed.core.options import ReadOptions
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.target import Target
from recordfeed.formats.detect import open_source
from recordfeed.storage.urls import redact
from recordfeed.tools.convert import Job, Outcome, convert


def repair(source: Any, target: Target, options: ReadOptions) -> Outcome:
    """Copy the records that pass their checksums, unchanged, and say what was lost.

    Of Parquet it copies the rows that can still be read.
    """
    damage = DamageLog(skip=True, limit=options.max_damage, quiet=True)
    opened = open_source(source, replace(options, on_damage="skip"), damage)
    stored = "parquet" if opened.format == "parquet" else "tfrecord"
    if target.file_format != stored:
        raise ValueError(
            f"A repair keeps the format: end {redact(target.path)} in .{stored}, or use "
            '"recordfeed convert --on-damage skip".'
        )
    return Outcome(convert(Job(Dataset(opened), target)), damage.notes)
