"""The options of `Dataset.feed`, checked once and carried as one value."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from recordfeed.collate.ragged import Pad
from recordfeed.core.options import check_choice, check_count

_COUNTS = {"batch_size": 1, "seed": 0, "window_bytes": 1}
_OPTIONAL_COUNTS = {"rank": 0, "world_size": 1, "lanes": 1}


class Seat(NamedTuple):
    """Which of how many processes this one is."""

    rank: int
    world_size: int


@dataclass(frozen=True)
class FeedOptions:
    """See `Dataset.feed` for the meaning of each field."""

    batch_size: int
    shuffle: bool | Literal["global"] = False
    seed: int = 0
    rank: int | None = None
    world_size: int | None = None
    tail: str | None = None
    output: str = "numpy"
    fill: Mapping[str, Any] | None = None
    mask: Sequence[str] | None = None
    pad: Mapping[str, Pad] | None = None
    transform: Callable[[Any], Any] | None = None
    random_transform: Callable[[Any, np.random.Generator], Any] | None = None
    lanes: int | None = None
    window_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        for name, least in (_COUNTS | _OPTIONAL_COUNTS).items():
            value = getattr(self, name)
            if value is not None or name in _COUNTS:
                check_count(name, value, least)
                # A NumPy integer would reach the state, which must be JSON.
                object.__setattr__(self, name, operator.index(value))
        check_choice("shuffle", self.shuffle, (False, True, "global"))
        if self.shuffle != "global":
            object.__setattr__(self, "shuffle", bool(self.shuffle))
        check_choice("tail", self.tail, (None, "keep", "pad", "drop"))
        for name in ("transform", "random_transform"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise TypeError(f"{name} must be callable, not {value!r}.")

    def seat(self) -> Seat:
        """The rank and world size that were given, completed from this process's launcher."""
        rank, world_size = self.rank, self.world_size
        if rank is None and world_size == 1:
            rank = 0
        if rank is None or world_size is None:
            launched = _launched()
            if world_size not in (None, launched.world_size):
                raise ValueError(
                    f"world_size={world_size} needs a rank, and this process is not one of "
                    f"{world_size} started by a launcher. Pass rank= as well."
                )
            rank = launched.rank if rank is None else rank
            world_size = launched.world_size
        if not 0 <= rank < world_size:
            raise ValueError(f"rank must be below world_size, which is {world_size}, not {rank}.")
        return Seat(rank, world_size)


def _launched() -> Seat:
    """Looks only at frameworks that are already imported and initialised."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return Seat(torch.get_rank(), torch.get_world_size())
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return Seat(jax.process_index(), jax.process_count())
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE") or "1"
    try:
        # With several ranks and no RANK, guessing zero would give every process the same records.
        return Seat(int(rank or ("0" if world_size == "1" else "")), int(world_size))
    except ValueError:
        raise ValueError(
            f"The environment has RANK={rank!r} and WORLD_SIZE={world_size!r}. "
            "Set both to whole numbers, or pass rank= and world_size=."
        ) from None
