"""Saving every whole record of damaged files."""

from __future__ import annotations

from dataclasses import replace

from recordfeed.core.damage import DamageLog
from recordfeed.core.options import ReadOptions
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.target import Target
from recordfeed.dataset.write import Written
from recordfeed.formats.detect import open_source
from recordfeed.formats.registry import WRITTEN
from recordfeed.storage.urls import redact
from recordfeed.tools.convert import Job, convert


def repair(
    source: str | list[str], target: Target, options: ReadOptions
) -> tuple[Written, DamageLog]:
    """Copy the records that pass their checksums, unchanged, and say what was lost.

    Of Parquet it copies the rows that can still be read. A format that cannot be written is
    saved in any that can.
    """
    damage = DamageLog(skip=True, limit=options.max_damage, quiet=True)
    # An index from before the damage would refuse the very files that are to be saved.
    opened = open_source(source, replace(options, on_damage="skip", index=None), damage)
    if (stored := WRITTEN.get(opened.stored_as)) and target.file_format is not stored:
        raise ValueError(
            f"A repair keeps the format: end {redact(target.path)} in .{stored.suffixes[0]}, "
            'or use "recordfeed convert --on-damage skip".'
        )
    return convert(Job(Dataset(opened), target)), damage
