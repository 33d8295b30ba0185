"""Windows of consecutive rows."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField, resolve_fields

__all__ = ["NGram"]


class NGram:
    """Pass as `schema_fields`, and `make_reader` gives `{offset: namedtuple}` for each window.

    A window is consecutive rows of one row group, taken after predicates and the transform.

    Args:
        fields: For each offset, the fields or regexes wanted from the row there.
        delta_threshold: A window is dropped if two neighbours' timestamps differ by more.
        timestamp_field: A field or regex. Its values must not fall within a row group.
        timestamp_overlap: If false, a window starts later than the one before it ended.

    >>> pairs = NGram({0: ["time", "image"], 1: ["image"]}, 10, "time")
    """

    fields: dict[int, list[Any]]
    delta_threshold: Any

    def __init__(
        self,
        fields: Mapping[int, Sequence[UnischemaField | str]],
        delta_threshold: Any,
        timestamp_field: UnischemaField | str,
        timestamp_overlap: bool = True,
    ) -> None:
        if not (isinstance(fields, Mapping) and fields and all(map(_is_step, fields.items()))):
            raise ValueError(f"fields must map offsets to lists of fields or regexes: {fields!r}.")
        if not isinstance(delta_threshold, numbers.Number | datetime.timedelta):
            raise ValueError(f"delta_threshold is a number or timedelta, not {delta_threshold!r}.")
        if not isinstance(timestamp_field, UnischemaField | str):
            raise ValueError(f"timestamp_field is a field or a regex, not {timestamp_field!r}.")
        if not isinstance(timestamp_overlap, bool):
            raise ValueError(f"timestamp_overlap is True or False, not {timestamp_overlap!r}.")
        self.fields = {key: list(value) for key, value in fields.items()}
        self.delta_threshold = delta_threshold
        self._timestamp: Any = timestamp_field
        self.timestamp_overlap = timestamp_overlap

    @property
    def length(self) -> int:
        """The number of rows in a window, with those at offsets that `fields` skips."""
        return len(self._offsets)

    @property
    def _offsets(self) -> range:
        return range(min(self.fields), max(self.fields) + 1)

    def resolve_regex_field_names(self, schema: Unischema) -> None:
        """Replace regexes with the fields of `schema` that they match. Readers call this."""
        matches = resolve_fields(schema, [self._timestamp])
        if len(matches) != 1:
            names = [field.name for field in matches]
            raise ValueError(f"timestamp_field {self._timestamp!r} matches {names}, not one field.")
        self._timestamp = matches[0]
        self.fields = {key: resolve_fields(schema, step) for key, step in self.fields.items()}

    def get_field_names_at_timestep(self, timestep: int) -> list[str]:
        return [field.name for field in self.fields.get(timestep, ())]

    def get_field_names_at_all_timesteps(self) -> list[UnischemaField]:
        """The fields (not their names) that some offset asks for."""
        return list(dict.fromkeys(field for step in self.fields.values() for field in step))

    def get_schema_at_timestep(self, schema: Unischema, timestep: int) -> Unischema:
        """The part of `schema` that is given at this offset."""
        names = set(self.get_field_names_at_timestep(timestep))
        return schema.create_schema_view([f for f in schema.fields.values() if f.name in names])

    def _starts(self, times: Sequence[Any]) -> list[int]:
        """The first row of each window, given the timestamps of consecutive rows."""
        name, length = self._timestamp.name, self.length
        if any(time is None for time in times):
            raise ValueError(f"NGram's timestamp {name!r} is null. Drop such rows by a predicate.")
        for before, after in pairwise(times if length > 1 else ()):
            if not before <= after:
                raise NotImplementedError(
                    f"NGram needs each row group sorted by {name!r}, but {after} follows {before}."
                )
        starts: list[int] = []
        unbroken_from = 0
        for last, time in enumerate(times):
            if last and length > 1 and time - times[last - 1] > self.delta_threshold:
                unbroken_from = last
            first = last - length + 1
            if first >= unbroken_from and (
                self.timestamp_overlap
                or not starts
                or times[first] > times[starts[-1] + length - 1]
            ):
                starts.append(first)
        return starts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NGram) and self._sets() == other._sets()

    def _sets(self) -> dict[int, set[Any]]:
        return {key: set(step) for key, step in self.fields.items()}


def _is_step(entry: tuple[Any, Any]) -> bool:
    offset, fields = entry
    return (
        isinstance(offset, numbers.Integral)
        and isinstance(fields, list)
        and all(isinstance(field, UnischemaField | str) for field in fields)
    )
