"""What `verify --deep` adds: parsing every payload as an Example."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Damage
from recordfeed.formats.example.decode import not_an_example
from recordfeed.formats.example.survey import Survey
from recordfeed.formats.frames import Frames, Piece

# Where most of a block is something else than Examples, it gets one note, not one a record.
_LISTED_SINGLY = 64


@dataclass
class Parsed:
    """What some records hold. The `strangers` are damage only if the rest are Examples."""

    survey: Survey = field(default_factory=Survey)
    strangers: list[Damage] = field(default_factory=list)

    @classmethod
    def of(cls, frames: Frames, check_crc: bool) -> Parsed:
        parsed = cls()
        for piece in frames.pieces:
            if piece.error is None:
                survey, _ = Survey.of(piece, check_crc)
                parsed.merge(cls(survey, _strangers(piece, survey, check_crc)))
        return parsed

    def merge(self, other: Parsed) -> None:
        self.survey.merge(other.survey)
        self.strangers += other.strangers


def _strangers(piece: Piece, survey: Survey, check_crc: bool) -> list[Damage]:
    if survey.foreign > max(survey.examples, _LISTED_SINGLY):
        first, last = piece.damage(0), piece.damage(len(piece.starts) - 1)
        reason = f"starts a stretch in which {survey.foreign:,} records are not valid Examples"
        return [Damage(piece.path, first.offset, last.end or last.offset, reason, first.index)]
    rows = _foreign_rows(piece, np.arange(len(piece.starts))) if survey.foreign else []
    errors = (piece.damage(row, not_an_example(check_crc)) for row in rows)
    return [Damage(e.path, e.offset, e.end or e.offset, e.reason, e.index) for e in errors]


def _foreign_rows(piece: Piece, rows: Ints) -> list[int]:
    _, _, foreign, _ = _native.survey([piece.data], piece.starts[rows], True)
    if foreign in (0, len(rows)):
        return list(rows[:foreign].tolist())
    return [row for half in np.array_split(rows, 2) for row in _foreign_rows(piece, half)]
