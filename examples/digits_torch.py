"""Train a digit classifier with PyTorch DDP. Stop it at any time, and run it again on any number
of processes that divides 60: it goes on with the same global batches.

    python examples/digits_data.py digits
    torchrun --standalone --nproc-per-node 2 examples/digits_torch.py digits checkpoint.pt
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

import recordfeed as rf

EPOCHS = 8
GLOBAL_BATCH = 60


def save(path, **parts):
    """The model and the feed's position go into one file, so they can never disagree."""
    torch.save({name: part.state_dict() for name, part in parts.items()}, f"{path}.part")
    os.replace(f"{path}.part", path)


def accuracy(model, dataset):
    counts = torch.zeros(2)
    with torch.no_grad():
        for batch in dataset.feed(256, output="torch", tail="keep"):
            right = model(batch["pixels"]).argmax(1) == batch["label"]
            counts += torch.tensor([right.sum(), len(right)])
    dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def main(data, checkpoint):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    train, test = rf.open(data).prepare().random_split([0.8, 0.2], seed=0)
    # The feed takes its rank and world size from the process group.
    size = GLOBAL_BATCH // dist.get_world_size()
    feed = train.feed(size, shuffle=True, tail="pad", output="torch")

    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "feed": feed}
    if os.path.exists(checkpoint):
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    shared = nn.parallel.DistributedDataParallel(model)

    for epoch in range(feed.epoch, EPOCHS):
        for step, batch in enumerate(feed, 1):
            scores = shared(batch["pixels"])
            losses = nn.functional.cross_entropy(scores, batch["label"], reduction="none")
            optimizer.zero_grad()
            (losses * batch["_valid"]).mean().backward()  # repeats in the last step weigh nothing
            optimizer.step()
            if step % 8 == 0 and dist.get_rank() == 0:
                save(checkpoint, **parts)
        score = accuracy(model, test)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: accuracy {score:.3f}", flush=True)
    del shared  # Gloo can hang if the model outlives the group
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
