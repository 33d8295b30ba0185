"""What a set of records holds, and the schema that follows from it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place
from recordfeed.core.errors import SchemaError
from recordfeed.core.options import ReadOptions
from recordfeed.core.types import in_conflict
from recordfeed.formats.example.schema import ColumnSpec, Kind
from recordfeed.formats.frames import Piece
from recordfeed.source.metadata import FEATURE_KEY
from recordfeed.source.protocol import PAYLOAD_SCHEMA

KINDS: tuple[Kind, ...] = ("bytes", "float", "int64")


@dataclass(slots=True)
class Feature:
    """One feature or feature list. `kinds` gives the first place at which each kind occurs."""

    name: str
    is_list: bool
    kinds: dict[Kind, Place]
    present: int
    least: int
    most: int
    text: bool

    def merge(self, other: Feature) -> None:
        if other.present:
            self.least = min(self.least, other.least) if self.present else other.least
            self.most = max(self.most, other.most) if self.present else other.most
        self.kinds = other.kinds | self.kinds
        self.present += other.present
        self.text &= other.text

    def conflict(self) -> str | None:
        """The sentence for a feature that has two kinds."""
        if len(self.kinds) < 2:
            return None
        (one, here), (other, there) = list(self.kinds.items())[:2]
        remedy = "To read the rest, leave it out with select()."
        if "bytes" not in self.kinds:
            remedy += " In Python, a cast() or schema= that gives it a float type reads both."
        return (
            f"The feature {self.name!r} has two kinds: {one} ({here}) and {other} ({there}). "
            + remedy
        )

    def column(self, records: int) -> ColumnSpec:
        kind: Kind = next(iter(self.kinds), "none")
        if self.is_list:
            return ColumnSpec(self.name, kind, "steps")
        if kind == "none" or self.least == self.most == 1:
            return ColumnSpec(self.name, kind, "scalar")
        if self.least == self.most > 1 and self.present == records:
            return ColumnSpec(self.name, kind, "fixed", self.least)
        return ColumnSpec(self.name, kind, "list")


@dataclass
class Survey:
    """Counts over the records whose checksums hold. See `_native.survey` for the terms.

    `files` names one file that holds Examples and one that holds something else, where met.
    """

    records: int = 0
    examples: int = 0
    foreign: int = 0
    features: dict[tuple[str, bool], Feature] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, piece: Piece, check_crc: bool) -> tuple[Survey, Ints]:
        """The survey of a piece, and its rows that fail their checksums."""
        found, examples, foreign, bad = _native.survey([piece.data], piece.starts, check_crc)
        survey = cls(len(piece.starts) - len(bad), examples, foreign)
        places: dict[int, Place] = {}
        for name, is_list, rows, *counts in found:
            kinds = {}
            for kind, row in zip(KINDS, rows, strict=True):
                if row >= 0:
                    if row not in places:
                        places[row] = piece.place(row)._replace(path=os.path.basename(piece.path))
                    kinds[kind] = places[row]
            survey.features[name, is_list] = Feature(name, is_list, kinds, *counts)  # type: ignore[arg-type]
        return survey, bad

    def merge(self, other: Survey) -> None:
        self.records += other.records
        self.examples += other.examples
        self.foreign += other.foreign
        self.files = other.files | self.files
        for key, feature in other.features.items():
            if key in self.features:
                self.features[key].merge(feature)
            elif len(self.features) <= _native.MAX_FEATURES:
                self.features[key] = replace(feature)

    def sign(self, name: str) -> None:
        """Note that this is the survey of one file."""
        if self.examples or self.foreign:
            self.files = {"examples" if self.holds_examples else "other": name}

    @property
    def holds_examples(self) -> bool:
        # A vote, since another message can parse as an Example by chance, and the reverse.
        return self.examples >= self.foreign and bool(self.features or not self.records)

    def schema(self, options: ReadOptions) -> pa.Schema:
        if len(self.files) > 1 and not options.skip:
            raise SchemaError(
                f"{self.files['examples']} holds Examples, but {self.files['other']} holds other "
                "records. Name only one sort of file, or read the payloads with records()."
            )
        if len(self.features) > _native.MAX_FEATURES:
            raise SchemaError(
                f"The records have more than {_native.MAX_FEATURES:,} different features, which "
                "is the limit for inference. Pass a schema with the ones that you need."
            )
        if not self.holds_examples:
            _check_strings(options, ["record"])
            as_text = options.strings == ("record",)
            return pa.schema([("record", pa.large_string())]) if as_text else PAYLOAD_SCHEMA
        fields = [self._field(feature, options) for feature in self.features.values()]
        if self.records:
            may_be_text = (f for f in self.features.values() if f.kinds.keys() <= {"bytes"})
            _check_strings(options, [feature.name for feature in may_be_text])
        return pa.schema(sorted(fields, key=lambda field: field.name))

    def _field(self, feature: Feature, options: ReadOptions) -> pa.Field:
        is_second = feature.is_list and (feature.name, False) in self.features
        name = f"{feature.name}[]" if is_second else feature.name
        if conflict := feature.conflict():
            return in_conflict(name, conflict)
        column = feature.column(self.records)
        wanted = feature.text if options.strings == "auto" else feature.name in options.strings
        type_ = column.type(text=wanted and column.kind == "bytes")
        return pa.field(name, type_, metadata={FEATURE_KEY: feature.name} if is_second else None)

    def has_all(self, names: Iterable[str]) -> bool:
        known = {name for name, _ in self.features}
        return not self.holds_examples or known.issuperset(names)

    def is_ever_absent(self, column: ColumnSpec) -> bool:
        feature = self.features.get((column.feature, column.shape == "steps"))
        return (feature.present if feature else 0) < self.records - self.foreign

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"features": [asdict(f) for f in self.features.values()]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Survey:
        features = [Feature(**feature) for feature in stored["features"]]
        for feature in features:
            feature.kinds = {kind: Place(*place) for kind, place in feature.kinds.items()}
        stored["features"] = {(feature.name, feature.is_list): feature for feature in features}
        return cls(**stored)


def _check_strings(options: ReadOptions, candidates: list[str]) -> None:
    if options.strings != "auto" and (unknown := set(options.strings) - set(candidates)):
        raise SchemaError(
            f"strings= names {min(unknown)!r}, which is not a bytes feature of this data. "
            f"Those are: {', '.join(map(repr, sorted(candidates)[:50])) or 'none'}."
        )
