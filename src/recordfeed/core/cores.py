"""How many cores this process should count on. It may share its host with other ranks."""

from __future__ import annotations

import functools
import math
import os
import re
from contextlib import suppress
from pathlib import Path

from recordfeed.core.rank import torch_rank

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# The ranks on this host, as told by torchrun and DeepSpeed, and by Open MPI, MPICH and srun.
_LAUNCHERS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE")
_SCHEDULERS = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")


def usable_cores() -> int:
    """The smaller of this process's affinity, and its part of the host's or cgroup's cores."""
    shared = min(os.cpu_count() or 1, _cgroup_cores(_CGROUPS, _MEMBERSHIP))
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else shared
    return int(max(1, min(own, shared // local_ranks())))


def local_ranks() -> int:
    # A launcher comes first, since a scheduler may have started it as a single task.
    return _count(*_LAUNCHERS) or _loopback_ranks() or _count(*_SCHEDULERS) or 1


def _loopback_ranks() -> int:
    """The world size, if the ranks meet at the address that Lightning's launcher uses on one host.

    "localhost" does not count: Kubeflow has given that name to the first of several hosts.
    """
    if os.environ.get("MASTER_ADDR") != "127.0.0.1" or "LOCAL_RANK" not in os.environ:
        return 0
    rank = torch_rank()  # forked and spawned ranks get no WORLD_SIZE
    return rank.world_size if rank else _count("WORLD_SIZE")


def _count(*variables: str) -> int:
    for name in variables:
        # Slurm's is a list such as "4(x2),3", which starts with the fullest node.
        if count := re.match(r"[1-9]\d*", os.environ.get(name, "")):
            return int(count[0])
    return 0


@functools.cache
def _cgroup_cores(root: Path, membership: Path) -> float:
    """The least that the quota or the cpuset of this cgroup, or of one above it, allows."""
    limits = [math.inf]
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        # A container sees its own cgroup as the root, though `path` may still be the host's.
        own = Path(path.lstrip("/"))
        for folder in (root / controllers / each for each in (own, *own.parents)):
            with suppress(ValueError):  # there is no such file, or it says "max"
                version_1 = (_text(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
                quota, period = map(int, _text(folder / "cpu.max").split() or version_1)
                limits += [math.ceil(quota / period)] if quota > 0 else []
            cpus = _text(folder / "cpuset.cpus.effective") or _text(folder / "cpuset.cpus")
            if spans := re.findall(r"(\d+)-?(\d*)", cpus):
                limits.append(sum(int(last or start) - int(start) + 1 for start, last in spans))
    return min(limits)


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
