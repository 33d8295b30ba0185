"""TFDS's split expressions, such as `train[:90%]+test`. Pure arithmetic."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_BOUND = r"(?:(-?[\d_.]+)(%|shard)?)?"
_TERM = re.compile(rf"([\w-]+)(?:\[{_BOUND}(:)?{_BOUND}\])?")
_FORMS = '"train", "train[100:]", "train[:90%]", "train[2shard]", "train+test" or "all"'


class Slice(NamedTuple):
    """The records of one split from `start` to `stop`."""

    split: str
    start: int
    stop: int


def parse_split(expression: str | None, shards: Mapping[str, Sequence[int]]) -> list[Slice]:
    """What an expression selects, given the record count of each shard of each split."""
    if expression is None:
        if len(shards) != 1:
            raise ValueError(f'Choose a split with split=, or "all". {_choices(shards)}')
        (expression,) = shards
    if not isinstance(expression, str):
        raise TypeError(f"split must be one string, such as {_FORMS}, not {expression!r}.")
    slices = []
    for term in map(str.strip, expression.split("+")):
        if term == "all":
            slices += [Slice(name, 0, sum(counts)) for name, counts in shards.items()]
        else:
            slices.append(_parse_term(term, shards))
    return slices


def _parse_term(term: str, shards: Mapping[str, Sequence[int]]) -> Slice:
    malformed = ValueError(f"{term!r} is not a split. Write it as in {_FORMS}.")
    if not (match := _TERM.fullmatch(term)):
        raise malformed
    name, first, first_unit, colon, last, last_unit = match.groups()
    if name not in shards:
        raise ValueError(f"There is no split {name!r}. {_choices(shards)}")
    counts, unit = shards[name], first_unit or last_unit
    is_one_shard = not colon and unit == "shard" and last is None
    if (term != name and not colon and not is_one_shard) or last_unit not in (None, unit):
        raise malformed
    try:
        number = float if unit == "%" else int
        bounds = [None if bound is None else number(bound) for bound in (first, last)]
    except ValueError:
        raise malformed from None
    limit = {"%": 100, "shard": len(counts), None: sum(counts)}[unit]
    # TFDS lets a slice of shards, and nothing else, run past the end.
    is_outside = any(abs(bound or 0) > limit for bound in bounds)
    if (is_outside and unit != "shard") or (is_one_shard and not -limit <= int(first) < limit):
        size = f"{sum(counts):,} records in {len(counts):,} shards"
        raise ValueError(f"{term!r} is out of range: {name!r} has {size}.")
    if is_one_shard:
        bounds[1] = int(first) + 1 or None
    start, stop = (_record(bound, unit, counts) for bound in bounds)
    start = start or 0
    return Slice(name, start, max(start, sum(counts) if stop is None else stop))


def _record(bound: float | None, unit: str | None, counts: Sequence[int]) -> int | None:
    if bound is None:
        return None
    if unit == "shard":
        return sum(counts[: int(bound)])
    record = round(bound * sum(counts) / 100) if unit == "%" else int(bound)  # half goes to even
    return record + sum(counts) if record < 0 else record


def _choices(shards: Mapping[str, Sequence[int]]) -> str:
    listed = ", ".join(f"{name!r} ({sum(counts):,} records)" for name, counts in shards.items())
    return f"The splits are: {listed or 'none'}."
