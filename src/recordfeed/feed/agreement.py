"""`Feed.check_ranks`: every process learns what the others' feeds would do, and compares."""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np

from recordfeed.core.errors import StateError
from recordfeed.core.rank import Rank, jax_rank, torch_rank

_MESSAGE_BYTES = 1024  # JAX gathers only arrays of one shape


def check(rank: Rank, facts: dict[str, Any]) -> None:
    """Raise, in every process, unless all have these facts and every rank is among them."""
    gathered = _from_all({"rank": rank.rank, "world_size": rank.world_size, **facts})
    if gathered is None and rank.world_size > 1:
        raise RuntimeError(
            f"The feed is rank {rank}, but there is no process group through which to ask the "
            "others. Start torch.distributed or jax.distributed before check_ranks()."
        )
    first, *others = gathered = gathered or [{"rank": 0}]
    for process, theirs in enumerate(others, 1):
        for name, value in first.items():
            if name != "rank" and theirs.get(name) != value:
                raise StateError(
                    f"The feeds disagree on {name}: process 0 has {value!r}, and process {process} "
                    f"has {theirs.get(name)!r}. Records would be lost or repeated. Give every "
                    "process the same data, options and state."
                )
    if missing := sorted({*range(rank.world_size)} - {each["rank"] for each in gathered}):
        raise StateError(
            f"No process feeds rank {missing[0]} of {rank.world_size}, so its records would be "
            "lost. Pass the data-parallel group=, or that group's rank= and world_size=."
        )


def _from_all(mine: dict[str, Any]) -> list[dict[str, Any]] | None:
    if process := torch_rank():
        gathered: list[Any] = [None] * process.world_size
        sys.modules["torch.distributed"].all_gather_object(gathered, mine)
        return gathered
    if jax_rank():
        from jax.experimental.multihost_utils import process_allgather

        message = np.frombuffer(json.dumps(mine).encode().ljust(_MESSAGE_BYTES), np.uint8)
        rows = np.reshape(process_allgather(message), (-1, _MESSAGE_BYTES))
        return [json.loads(row.tobytes()) for row in rows]
    return None
