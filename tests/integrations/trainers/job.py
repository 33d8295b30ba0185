"""What the four jobs share: their options, their feeds, and the log of the ids that they saw."""

import json
import os
import signal
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import recordfeed as rf


@dataclass
class Job:
    """A run that goes on from the checkpoint in `folder`, if there is one.

    It dies once it has saved a checkpoint after `kill_at_step` steps or `kill_at_epoch` epochs.
    """

    data: str
    folder: str
    processes: int
    global_batch: int
    epochs: int | None
    max_steps: int = -1
    kill_at_step: int | None = None
    kill_at_epoch: int | None = None
    lanes: int | None = None
    strategy: str = "auto"
    limit: int | None = None
    accumulate: int = 1

    def feeds(self, **options):
        """The feeds for training and evaluation. Neither is told its rank."""
        size = self.global_batch // self.processes // self.accumulate
        train, held_out = (rf.open(f"{self.data}/{name}") for name in ("train", "held-out"))
        feed = train.select(["id"]).feed(size, shuffle=True, lanes=self.lanes, **options)
        return feed, held_out.select(["id"]).feed(size, **options)

    def log(self, kind, step, rank, ids, valid=None):
        kept = ids if valid is None else ids[valid]
        with Path(self.folder, "log").open("a") as log:
            log.write(json.dumps([kind, step, rank, kept.tolist()]) + "\n")


def from_command_line():
    warnings.simplefilter("error", rf.DataWarning)
    return Job(**json.loads(sys.argv[1]))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def join_jax():
    import jax

    if "RANK" in os.environ:
        address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
        # Taken out, so that a feed can learn its rank only from JAX.
        count, rank = int(os.environ.pop("WORLD_SIZE")), int(os.environ.pop("RANK"))
        jax.distributed.initialize(
            address,
            count,
            rank,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
