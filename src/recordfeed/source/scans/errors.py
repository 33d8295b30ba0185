"""Damage that a scan has met, as JSON. Whoever takes the scan's result is told of it again."""

from __future__ import annotations

from typing import Any

from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import CorruptRecordError


def error_to_json(error: CorruptRecordError) -> list[Any]:
    """Without its file's path, so that the data may move."""
    return [error.offset, error.end, error.index, error.reason]


def error_from_json(stored: list[Any], path: str) -> CorruptRecordError:
    start, end, number, reason = stored
    end, number = (None if each is None else int(each) for each in (end, number))
    return corrupt(Place(path, int(start), number), end, str(reason))
