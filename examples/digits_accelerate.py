"""Train a digit classifier with Accelerate. Stop it, and run it again on any number of processes
that divides 60: it goes on with the same global batches.

    python examples/digits_data.py digits
    accelerate launch examples/digits_accelerate.py digits checkpoint
"""

import os
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import nn

import recordfeed as rf

EPOCHS = 8
GLOBAL_BATCH = 60


@torch.no_grad()
def accuracy(accelerator, model, feed):
    rights = []
    for batch in feed:
        batch = send_to_device(batch, accelerator.device)
        right = model(batch["pixels"]).argmax(1) == batch["label"]
        right, valid = accelerator.gather((right, batch["_valid"]))
        rights.append(right[valid])
    return float(torch.cat(rights).float().mean())


def main(data, checkpoint):
    accelerator = Accelerator()
    torch.manual_seed(0)
    train, test = rf.open(data).random_split([0.8, 0.2], seed=0)
    size = GLOBAL_BATCH // accelerator.num_processes
    feed = train.feed(size, shuffle=True, tail="pad", output="torch")
    test_feed = test.feed(256, tail="pad", output="torch")

    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))
    accelerator.register_for_checkpointing(feed)
    if os.path.exists(checkpoint):
        accelerator.load_state(checkpoint)

    for epoch in range(feed.epoch, EPOCHS):
        for step, batch in enumerate(feed, 1):
            batch = send_to_device(batch, accelerator.device)
            scores = model(batch["pixels"])
            losses = nn.functional.cross_entropy(scores, batch["label"], reduction="none")
            optimizer.zero_grad()
            accelerator.backward((losses * batch["_valid"]).mean())  # repeats weigh nothing
            optimizer.step()
            if step % 10 == 0:
                accelerator.save_state(checkpoint)
        accelerator.print(f"epoch {epoch}: accuracy {accuracy(accelerator, model, test_feed):.3f}")
    (model,) = accelerator.free_memory(model)  # Gloo can hang if the model outlives the group
    accelerator.end_training()


if __name__ == "__main__":
    main(*sys.argv[1:])
