"""Train a digit classifier with JAX.

python examples/digits_data.py digits
python examples/digits_jax.py digits
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import recordfeed as rf

EPOCHS = 8


def scores(params, pixels):
    return jax.nn.relu(pixels @ params["hidden"]) @ params["out"]


def loss(params, batch):
    chances = jax.nn.log_softmax(scores(params, batch["pixels"]))
    return -jnp.mean(chances[jnp.arange(len(chances)), batch["label"]] * batch["_valid"])


@jax.jit
def update(params, batch):
    return jax.tree.map(lambda p, slope: p - 0.5 * slope, params, jax.grad(loss)(params, batch))


def add_noise(batch, rng):
    batch["pixels"] += 0.05 * rng.standard_normal(batch["pixels"].shape, np.float32)
    return batch


def main(data):
    train, test = rf.open(data).random_split([0.8, 0.2], seed=0)
    # With tail="pad" every batch has one shape, so `update` is compiled once.
    feed = train.feed(32, shuffle=True, tail="pad", random_transform=add_noise)
    keys = jax.random.split(jax.random.key(0))
    params = {
        "hidden": jax.random.normal(keys[0], (64, 64)) / 8,
        "out": jax.random.normal(keys[1], (64, 10)) / 8,
    }
    for epoch in range(EPOCHS):
        for batch in feed:
            params = update(params, batch)
        right = [scores(params, b["pixels"]).argmax(1) == b["label"] for b in test.feed(512)]
        print(f"epoch {epoch}: accuracy {np.concatenate(right).mean():.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
