"""The options of `Dataset.feed`, checked once and carried as one value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any, Literal

import numpy as np

from recordfeed.collate.options import CollateOptions
from recordfeed.core.options import check_choice, check_count
from recordfeed.core.rank import checked, rank_in
from recordfeed.feed.order import VERSIONS

_COUNTS = {"batch_size": 1, "seed": 0, "window_bytes": 1, "prefetch_bytes": 0, "order": 1}
_OPTIONAL_COUNTS = {"rank": 0, "world_size": 1, "lanes": 1}


@dataclass(frozen=True)
class FeedOptions(CollateOptions):
    """See `Dataset.feed` for the meaning of each field."""

    batch_size: int
    shuffle: bool | Literal["global"] = False
    seed: int = 0
    rank: int | None = None
    world_size: int | None = None
    tail: str | None = None
    transform: Callable[[Any], Any] | None = None
    random_transform: Callable[[Any, np.random.Generator], Any] | None = None
    lanes: int | None = None
    window_bytes: int = 256 << 20
    prefetch_bytes: int = 512 << 20
    order: int = 1
    # A process group does not pickle, so only this process's place in it is kept.
    group: InitVar[Any] = None

    def __post_init__(self, group: Any) -> None:
        super().__post_init__()
        if group is not None:
            if self.rank is not None or self.world_size is not None:
                raise ValueError("group= gives the rank and the world size. Pass it, or them.")
            vars(self).update(rank_in(group)._asdict())
        for name, least in (_COUNTS | _OPTIONAL_COUNTS).items():
            value = getattr(self, name)
            if value is not None or name in _COUNTS:
                check_count(name, value, least)
                # A NumPy integer would reach the state, which must be JSON.
                object.__setattr__(self, name, operator.index(value))
        if self.rank is not None and self.world_size:
            checked(self.rank, self.world_size)
        check_choice("shuffle", self.shuffle, (False, True, "global"))
        if self.shuffle != "global":
            object.__setattr__(self, "shuffle", bool(self.shuffle))
        check_choice("order", self.order, VERSIONS)
        check_choice("tail", self.tail, (None, "keep", "pad", "drop"))
        for name in ("transform", "random_transform"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise TypeError(f"{name} must be callable, not {value!r}.")

    @property
    def transforms(self) -> bool:
        return bool(self.transform or self.random_transform)

    def tail_for(self, world_size: int) -> str:
        return self.tail or ("keep" if world_size == 1 else "pad")
