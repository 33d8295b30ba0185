"""Which of how many processes this one is. Trainers settle that late, so it is asked often."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from recordfeed.core.warn import warn

# Slurm's counts the tasks that srun started. SLURM_NTASKS is also set in a lone batch script.
_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


class Rank(NamedTuple):
    rank: int
    world_size: int

    def __str__(self) -> str:
        return f"{self.rank} of {self.world_size}"


class RankFinder:
    """Completes a given rank and world size from a process group, or else the environment."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank = 0 if rank is None and world_size == 1 else rank
        self._world_size = world_size
        self._inherited: Rank | None = None
        self._relied_on: Rank | None = None
        self._warned: set[str] = set()
        with suppress(ValueError):
            self._inherited = self._launched()

    def __getstate__(self) -> dict[str, Any]:
        # The process that gets this copy may have no process group to ask.
        with suppress(ValueError):
            return vars(self) | {"_inherited": self._launched()}
        return vars(self)

    def guess(self) -> Rank:
        """The rank as far as it can be told now. This never raises, and settles nothing."""
        try:
            return self._complete(self._launched())
        except ValueError:
            rank, stated = self._rank or 0, _number("WORLD_SIZE")
            return Rank(rank, self._world_size or max(stated, rank + 1))

    def rely(self) -> Rank:
        """A guess from which the caller works something out, so that a change needs a warning."""
        rank = self.guess()
        self._relied_on = self._relied_on or rank
        return rank

    def find(self) -> Rank:
        """The rank for an iterator that starts now."""
        launched = self._inherited = self._launched()
        rank = self._complete(launched)
        if not launched and not self._world_size and (variable := _other_launcher()):
            self._warn_once(
                "launcher",
                f"{variable} says that this process is one of several, but they may be separate "
                "jobs, so the feed gives it every record. To share the records out, start a "
                "process group first, or pass rank= and world_size=. Pass world_size=1 if each "
                "process should get them all.",
            )
        self._relied_on = self._relied_on or rank
        if rank != self._relied_on:
            self._warn_once(
                "change",
                f"The feed is now rank {rank}, but it gave its length or a batch as rank "
                f"{self._relied_on}. Whatever was worked out from those may be wrong. Start the "
                "process group before using the feed, or pass rank= and world_size=.",
            )
        return rank

    def _launched(self) -> Rank | None:
        if self._rank is not None and self._world_size:
            return None
        if found := torch_rank() or jax_rank():
            return found
        rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
        inherited = self._inherited
        if not rank and (not world_size or (inherited and world_size == str(inherited.world_size))):
            return inherited
        try:
            # With several ranks and no RANK, zero would give every process the same records.
            return Rank(int(rank or ("0" if world_size == "1" else "")), int(world_size or 1))
        except ValueError:
            raise ValueError(
                f"The environment has RANK={rank!r} and WORLD_SIZE={world_size!r}. "
                "Set both to whole numbers, or pass rank= and world_size=."
            ) from None

    def _complete(self, launched: Rank | None) -> Rank:
        rank, world_size = launched or Rank(0, 1)
        if self._rank is None and self._world_size not in (None, world_size):
            raise ValueError(
                f"world_size={self._world_size} needs a rank, and this process is not one of "
                f"{self._world_size} started by a launcher. Pass rank= as well."
            )
        return checked(rank if self._rank is None else self._rank, self._world_size or world_size)

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)


def has_peers() -> bool:
    """Whether this process is one of several ranks, as far as can be told now."""
    return RankFinder(None, None).guess().world_size > 1


def checked(rank: int, world_size: int) -> Rank:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank must be below world_size, which is {world_size}, not {rank}.")
    return Rank(rank, world_size)


def rank_in(group: Any) -> Rank:
    torch = sys.modules.get("torch.distributed")
    if not (torch and isinstance(group, torch.ProcessGroup)):
        raise TypeError(
            "group must be a PyTorch process group that this process belongs to, such as "
            f'mesh.get_group("dp"), not {group!r}.'
        )
    return Rank(group.rank(), group.size())


def torch_rank() -> Rank | None:
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return Rank(torch.get_rank(), torch.get_world_size())
    return None


def jax_rank() -> Rank | None:
    """Asking JAX starts its backends, after which it can join no cluster. So look first.

    Before JAX 0.5.1 only its private state tells whether it has joined one. A TPU pod need not
    join at all, and knows its processes once the backends run.
    """
    distributed = sys.modules.get("jax._src.distributed")
    bridge = sys.modules.get("jax._src.xla_bridge")
    if not (distributed and bridge):
        return None
    jax = sys.modules["jax"]
    joined = distributed.global_state.client is not None
    if joined or (bridge.backends_are_initialized() and jax.process_count() > 1):
        return Rank(jax.process_index(), jax.process_count())
    return None


def _other_launcher() -> str | None:
    """The variable, if any, by which Slurm, MPI or TensorFlow tell of several processes."""
    counts = {name: _number(name) for name in _TASK_COUNTS}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]
        counts["TF_CONFIG"] = sum(len(cluster.get(job, ())) for job in ("chief", "worker"))
    return next((name for name, count in counts.items() if count > 1), None)


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
