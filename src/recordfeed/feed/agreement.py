"""`Feed.check_ranks`: every process learns what the others' feeds would do, and compares."""

from __future__ import annotations

from typing import Any

from recordfeed.core.errors import StateError
from recordfeed.core.rank import Rank
from recordfeed.feed.collective import Alone, collective


def check(rank: Rank, facts: dict[str, Any]) -> None:
    """Raise, in every process, unless all have these facts and every rank is among them."""
    processes = collective()
    if isinstance(processes, Alone) and rank.world_size > 1:
        raise RuntimeError(
            f"The feed is rank {rank}, but there is no process group through which to ask the "
            "others. Start torch.distributed or jax.distributed before check_ranks()."
        )
    first, *others = gathered = processes.gather(
        {"rank": rank.rank, "world_size": rank.world_size, **facts}
    )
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
