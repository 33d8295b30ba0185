"""Messages among the processes of a job, through PyTorch or JAX."""

from __future__ import annotations

import pickle
import sys
from typing import Any, Protocol

import numpy as np

from recordfeed.core.rank import Rank, jax_rank, rank_in, torch_rank


class Collective(Protocol):
    """Every process must make the same calls in the same order."""

    rank: Rank

    def gather(self, mine: Any) -> list[Any]:
        """Each process's value, in the order of their ranks."""

    def broadcast(self, data: bytes, root: int) -> bytes:
        """The `data` of process `root`. That of the others only has its length."""


def collective(group: Any = None) -> Collective:
    """Over a PyTorch process group, or the whole job."""
    if rank := torch_rank() if group is None else rank_in(group):
        return _Torch(rank, group)
    return _Jax(rank) if (rank := jax_rank()) else Alone()


class Alone:
    """A process that has no process group."""

    rank = Rank(0, 1)

    def gather(self, mine: Any) -> list[Any]:
        return [mine]

    def broadcast(self, data: bytes, root: int) -> bytes:
        return data


class _Torch:
    def __init__(self, rank: Rank, group: Any) -> None:
        self.rank, self._group = rank, group
        self._torch = sys.modules["torch.distributed"]

    def gather(self, mine: Any) -> list[Any]:
        gathered: list[Any] = [None] * self.rank.world_size
        self._torch.all_gather_object(gathered, mine, self._group)
        return gathered

    def broadcast(self, data: bytes, root: int) -> bytes:
        source = root if self._group is None else self._torch.get_global_rank(self._group, root)
        self._torch.broadcast_object_list(held := [data], source, self._group)
        return held[0]


class _Jax:
    def __init__(self, rank: Rank) -> None:
        from jax.experimental import multihost_utils

        self.rank, self._jax = rank, multihost_utils

    def gather(self, mine: Any) -> list[Any]:
        message = pickle.dumps(mine)
        longest = int(self._jax.process_allgather(np.int32(len(message))).max())
        rows = self._jax.process_allgather(_padded(message, longest))
        return [pickle.loads(row.tobytes()) for row in np.reshape(rows, (self.rank.world_size, -1))]

    def broadcast(self, data: bytes, root: int) -> bytes:
        sent = self._jax.broadcast_one_to_all(_padded(data, len(data)), self.rank.rank == root)
        return np.asarray(sent, np.uint8).tobytes()[: len(data)]


def _padded(data: bytes, length: int) -> Any:
    """JAX sends only arrays of one shape, and compiles anew for each shape."""
    return np.frombuffer(data.ljust(max(1024, 1 << length.bit_length()), b"\0"), np.uint8)
