"""A reader's saved state: a position, and what must be the same for it to mean the same."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordfeed.compat.petastorm._options import ReaderOptions
from recordfeed.compat.petastorm._pipeline import Position
from recordfeed.core.errors import StateError

VERSION = 1


def settings_of(options: ReaderOptions, data: str, selection: str) -> dict[str, Any]:
    ngram = options.ngram
    return {
        "data": data,
        "cur_shard": int(options.cur_shard or 0),
        "shard_count": int(options.shard_count or 1),
        "selection": selection,
        "batched": options.is_batched_reader,
        "shuffle_row_groups": bool(options.shuffle_row_groups),
        "shuffle_rows": bool(options.shuffle_rows),
        "shuffle_row_drop_partitions": int(options.shuffle_row_drop_partitions),
        "ngram": ngram and [ngram.length, str(ngram.delta_threshold), ngram.timestamp_overlap],
    }


def save(position: Position, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": VERSION, **position._asdict(), "settings": dict(settings)}


def check_version(state: Any, *keys: str) -> None:
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError("This is not what a reader's state_dict() returns.")
    if state["version"] != VERSION:
        raise StateError(
            f"The state has version {state['version']!r}, and this recordfeed reads {VERSION}. "
            "Load it with the release that saved it."
        )
    if absent := [key for key in keys if key not in state]:
        raise StateError(f"The state lacks {absent}: it is damaged, or another kind of reader's.")


def load(state: Any, settings: Mapping[str, Any], seed: int | None) -> Position:
    """The saved position. A reader with no `seed` of its own takes the saved one."""
    check_version(state, "settings", *Position._fields)
    position = Position(*(state[key] for key in Position._fields))
    numbers = all(isinstance(part, int) for part in position) and min(position[1:]) >= 0
    if not (numbers and isinstance(state["settings"], Mapping)):
        raise StateError("The state is damaged.")
    saved = {**state["settings"], "seed": position.seed}
    for name, value in {**settings, "seed": position.seed if seed is None else seed}.items():
        if saved.get(name) != value:
            what = _OPAQUE.get(name, f"{name}={saved.get(name)!r}, not {value!r}")
            raise StateError(f"The state was saved with {what}. Make the reader as it was then.")
    return position


_OPAQUE = {"data": "other data", "selection": "another predicate, selector or filters"}
