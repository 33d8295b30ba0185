"""Runs on two processes with two devices each, over the ids 0 to 15."""

import sys

import jax
import numpy as np
import pytest
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from job import join_jax

import recordfeed as rf
from recordfeed.integrations.jax import to_device

join_jax()
ds, grid = rf.open(sys.argv[1]), np.reshape(jax.devices(), (2, 2))
padded = {"tokens": rf.Pad(0, length=4)}


def whole(devices, *spec, pad=padded, **options):
    sharding = NamedSharding(Mesh(devices, ("data", "model")), PartitionSpec(*spec))
    (batch,) = to_device(ds.feed(16 // options.get("world_size", 2), pad=pad, **options), sharding)
    return process_allgather(batch, tiled=True)


def assert_each_row_once(batch):
    assert sorted(batch["id"]) == list(range(16))
    assert batch["tokens"][batch["id"] == 4].tolist() == [[4, 5, 6, 7]]


assert_each_row_once(whole(grid, "data", "model"))
assert_each_row_once(whole(grid[::-1], "data"))
assert_each_row_once(whole(grid.T, ("data", "model")))  # the processes' rows alternate

# The model's axis runs across the processes, so both need every row.
assert_each_row_once(whole(grid.T, "data", "model", world_size=1))
with pytest.raises(ValueError, match="give the feed rank=0, world_size=1"):
    whole(grid.T, "data", "model")
with pytest.raises(ValueError, match=f"rank={jax.process_index()}, world_size=2"):
    whole(grid, "data", world_size=1)

with pytest.raises(ValueError, match=r"batch\['tokens'\] has rows of differing lengths.* pad="):
    whole(grid, "data", pad=None)
with pytest.raises(ValueError, match=r"pad 'tokens' to a length of its own"):
    whole(grid, "data", pad={"tokens": rf.Pad(0)})

ds.feed(8).check_ranks()
with pytest.raises(rf.StateError, match="disagree on seed"):
    ds.feed(8, seed=jax.process_index()).check_ranks()
jax.distributed.shutdown()
