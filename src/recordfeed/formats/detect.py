"""From what the user named to a `Source`: a folder with its own metadata, or plain files."""

from __future__ import annotations

from typing import Any

from recordfeed.core.damage import DamageLog
from recordfeed.core.options import ReadOptions, check_choice
from recordfeed.formats.finding.rule import find_files
from recordfeed.formats.format import FolderFormat
from recordfeed.formats.registry import FOLDERS, OPENED
from recordfeed.source.protocol import Source
from recordfeed.storage.codecs import check_compression


def open_source(source: Any, options: ReadOptions, damage: DamageLog | None = None) -> Source:
    check_choice("format", options.format, (None, *OPENED))
    check_compression(options.compression)
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    damage = damage or DamageLog(options.skip, options.max_damage)
    for folder_format in folder_formats(options):
        if opened := folder_format.open(source, options, damage):
            return opened
    format, found = find_files(source, options)
    return format.open(found.files, options, damage)


def folder_formats(options: ReadOptions) -> list[FolderFormat]:
    return [format for name, format in FOLDERS.items() if options.format in (None, name)]
