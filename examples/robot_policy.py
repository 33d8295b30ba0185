"""Train one policy on two RLDS data sets with different features. It sees the last two frames, and
predicts the next eight actions. Stop it at any time, and run it again on any number of processes
that divides 48: it goes on with the same global batches.

    python examples/robot_data.py robots
    recordfeed stats robots/arm --json > robots/arm.json
    recordfeed stats robots/gantry --json > robots/gantry.json
    torchrun --standalone --nproc-per-node 2 examples/robot_policy.py robots checkpoint.pt
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import recordfeed as rf

# Each data set's camera and action.
ROBOTS = {
    "arm": ("steps/observation/image_0", "steps/action"),
    "gantry": ("steps/observation/camera", "steps/action/world_vector"),
}
WEIGHTS = {"arm": 0.6, "gantry": 0.4}
HISTORY, HORIZON, ACTIONS = 2, 8, 2
EPOCHS, GLOBAL_BATCH = 5, 48


def prepared(folder, name):
    """A robot's steps under the common names, with the 1% and 99% quantiles at -1 and 1."""
    camera, action = ROBOTS[name]
    stats = json.loads(Path(folder, f"{name}.json").read_text())
    places = next(each["places"] for each in stats["features"] if each["name"] == action)
    low, high = np.float32(places["q01"]), np.float32(places["q99"])

    def normalised(batch):
        return {"action": np.clip(2 * (batch["action"] - low) / (high - low) - 1, -1, 1)}

    episodes = rf.open(Path(folder, name), decode={camera: rf.Image(size=(8, 8), channels=1)})
    return (
        episodes.select([camera, action])
        .rename({camera: "steps/image", action: "steps/action"})
        .steps(offsets={"image": range(1 - HISTORY, 1), "action": range(HORIZON)})
        .map(normalised, columns=["action"])
    )


def make_policy():
    return nn.Sequential(
        nn.Conv2d(HISTORY, 32, 3, padding=1, padding_mode="circular"),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(32, HORIZON * ACTIONS),
        nn.Unflatten(1, (HORIZON, ACTIONS)),
    )


def train_step(policy, optimizer, batch):
    frames = batch["image"].squeeze(-1) / 255  # (batch, history, height, width)
    errors = (policy(frames) - batch["action"]).square().mean(-1)
    # Actions past an episode's end only repeat the last, as do rows that fill the last batch.
    loss = (errors * batch["action_mask"] * batch["_valid"][:, None]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def save(path, **parts):
    """The policy and the feed's position go into one file, so they can never disagree."""
    torch.save({name: part.state_dict() for name, part in parts.items()}, f"{path}.part")
    os.replace(f"{path}.part", path)


def main(folder, checkpoint):
    if shared := "RANK" in os.environ:
        dist.init_process_group("gloo")
    rank, world_size = (dist.get_rank(), dist.get_world_size()) if shared else (0, 1)
    mixed = rf.mix({name: prepared(folder, name).prepare() for name in ROBOTS}, WEIGHTS)
    feed = mixed.feed(GLOBAL_BATCH // world_size, shuffle=True, tail="pad", output="torch")

    torch.manual_seed(0)
    policy = make_policy()
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
    parts = {"policy": policy, "optimizer": optimizer, "feed": feed}
    if os.path.exists(checkpoint):
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    model = nn.parallel.DistributedDataParallel(policy) if shared else policy

    for step, batch in enumerate(feed.repeat(until_epoch=EPOCHS), 1):
        loss = train_step(model, optimizer, batch)
        if step % 10 == 0 and rank == 0:
            save(checkpoint, **parts)
            print(f"epoch {feed.epoch}: loss {loss:.3f}", flush=True)
    if shared:
        del model  # Gloo can hang if the model outlives the group
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
