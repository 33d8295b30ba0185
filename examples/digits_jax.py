"""Train a digit classifier with JAX and Orbax. Stop it at any time, and run it again on any number
of devices that divides 32: it goes on with the same global batches.

    python examples/digits_data.py digits
    python examples/digits_jax.py digits checkpoints

On several hosts, call jax.distributed.initialize() first. Nothing else changes.
"""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import recordfeed as rf
from recordfeed.integrations.jax import to_device

EPOCHS = 8
GLOBAL_BATCH = 32


def scores(params, pixels):
    return jax.nn.relu(pixels @ params["hidden"]) @ params["out"]


def loss(params, batch):
    chances = jax.nn.log_softmax(scores(params, batch["pixels"]))
    return -jnp.mean(chances[jnp.arange(len(chances)), batch["label"]] * batch["_valid"])


@jax.jit
def update(params, batch):
    return jax.tree.map(lambda p, slope: p - 0.5 * slope, params, jax.grad(loss)(params, batch))


@jax.jit
def count_right(params, batch):
    return jnp.sum((scores(params, batch["pixels"]).argmax(1) == batch["label"]) & batch["_valid"])


def add_noise(batch, rng):
    batch["pixels"] += 0.05 * rng.standard_normal(batch["pixels"].shape, np.float32)
    return batch


def main(data, folder):
    mesh = Mesh(jax.devices(), "data")
    by_rows, copied = (
        NamedSharding(mesh, PartitionSpec("data")),
        NamedSharding(mesh, PartitionSpec()),
    )
    train, test = rf.open(data).prepare().random_split([0.8, 0.2], seed=0)
    size = GLOBAL_BATCH // jax.process_count()
    # With tail="pad" every batch has one shape, so each function is compiled once.
    feed = to_device(
        train.feed(size, shuffle=True, tail="pad", random_transform=add_noise), by_rows
    )
    test_feed = to_device(test.feed(size, tail="pad"), by_rows)

    normal = np.random.default_rng(0).standard_normal
    params = jax.device_put({"hidden": normal((64, 64)) / 8, "out": normal((64, 10)) / 8}, copied)
    with ocp.CheckpointManager(os.path.abspath(folder)) as manager:
        if step := manager.latest_step() or 0:
            parts = {"params": ocp.args.StandardRestore(params), "feed": ocp.args.JsonRestore()}
            saved = manager.restore(step, args=ocp.args.Composite(**parts))
            params = saved["params"]
            feed.load_state_dict(saved["feed"])
        for epoch in range(feed.epoch, EPOCHS):
            for batch in feed:
                params, step = update(params, batch), step + 1
                if step % 100 == 0:
                    state = ocp.args.JsonSave(feed.state_dict())
                    parts = {"params": ocp.args.StandardSave(params), "feed": state}
                    manager.save(step, args=ocp.args.Composite(**parts))
            right = sum(int(count_right(params, batch)) for batch in test_feed)
            print(f"epoch {epoch}: accuracy {right / len(test):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
