"""Damage: how it is described, and the log that decides whether reading goes on past it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from recordfeed.core.errors import CorruptRecordError, Error
from recordfeed.core.warn import warn

_REMEDY = 'Run "recordfeed verify" to see all damage, or open with on_damage="skip".'
_REPEATS = (
    "The records just before it may be repeats, since damage to compressed data can copy earlier "
    "ones. "
)
_MAX_WARNINGS = 20
# What makes a note the same: its file, its start, and its end or the column that does not decode.
_Key = tuple[str, int | None, int | str | None]


class Place(NamedTuple):
    """Where a record lies: its file and, where known, its first byte and its number there."""

    path: str
    offset: int | None = None
    number: int | None = None

    def __str__(self) -> str:
        record = "the record" if self.number is None else f"record {self.number}"
        byte = "" if self.offset is None else f" at byte {self.offset}"
        return f"{self.path}: {record}{byte}"


def corrupt(
    place: Place, end: int | None, reason: str, may_repeat: bool = False
) -> CorruptRecordError:
    """The error for damage from `place` to byte `end`; `reason` completes "record 5 ...".

    With `may_repeat`, the records before it were inflated, and no one looked for copies in them.
    """
    caveat = _REPEATS if may_repeat and place.offset else ""
    message = f"{place} {reason}. {caveat}{_REMEDY}"
    return CorruptRecordError(message, place.path, place.offset or 0, place.number, end, reason)


@dataclass(frozen=True)
class Damage:
    """A stretch of a file that was skipped, as `Dataset.damage` lists it.

    Attributes:
        path: The file.
        start: The stretch's first byte, counted in the uncompressed data.
        end: The byte after its last. It equals `start` for a value that does not decode.
        reason: What is wrong there.
        index: How many records come before it in the file, where known. Those with a bad payload
            count.
    """

    __module__ = "recordfeed"

    path: str
    start: int
    end: int
    reason: str
    index: int | None = None

    def __str__(self) -> str:
        has_bytes = self.end or not self.index  # a row of Parquet has only its number
        return f"{Place(self.path, self.start if has_bytes else None, self.index)} {self.reason}"


def damaged_value(place: Place, reason: str) -> Damage:
    """The note on a record whose bytes are intact, and so make no stretch."""
    return Damage(place.path, place.offset or 0, place.offset or 0, reason, place.number)


class DamageLog:
    """What one process has skipped in one data set. It pickles empty."""

    def __init__(self, skip: bool = False, limit: int | None = None, quiet: bool = False) -> None:
        self.skip = skip
        self.understates = False  # some compressed bytes were lost, whose size is in no note
        self._limit = limit
        self._quiet = quiet
        self._notes: dict[_Key, Damage] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return DamageLog, (self.skip, self._limit, self._quiet)

    @property
    def notes(self) -> list[Damage]:
        return list(self._notes.values())

    @property
    def paths(self) -> set[str]:
        """The files whose bytes are damaged, and not only some value in them."""
        return {path for path, _, end in list(self._notes) if not isinstance(end, str)}

    def report(self, error: Error) -> None:
        """Note damage that may be skipped, once however often it is met. Raise anything else."""
        if not (self.skip and isinstance(error, CorruptRecordError)):
            raise error
        self.understates |= error._understates
        end = error.offset if error.end is None else error.end
        note = Damage(error.path, error.offset, end, error.reason, error.index)
        skipped = f"Skipped {end - note.start} bytes"
        self._add((note.path, note.start, error.end), note, skipped, "verify")

    def skip_value(self, place: Place, column: str, reason: str) -> None:
        """Note a record that is skipped for a value that does not decode, once for each column."""
        note = damaged_value(place, reason)
        where = place.number if place.offset is None else place.offset
        self._add((place.path, where, column), note, "Skipped it", "verify --decode")

    def _add(self, key: _Key, note: Damage, skipped: str, command: str) -> None:
        is_new = self._notes.setdefault(key, note) is note
        if self._limit is not None and len(self._notes) > self._limit:
            message = (
                f"{note}, and that is more damage than max_damage={self._limit} allows. "
                f'Run "recordfeed {command}" to see all of it.'
            )
            place = note.path, note.start, note.index, note.end
            raise CorruptRecordError(message, *place, note.reason)
        if is_new and not self._quiet and len(self._notes) <= _MAX_WARNINGS:
            last = " Further damage is only noted." if len(self._notes) == _MAX_WARNINGS else ""
            message = f"{note}. {skipped}; see Dataset.damage.{last}"
            warn(message)
