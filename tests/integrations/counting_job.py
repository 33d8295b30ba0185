"""A DDP job whose model has a weight for each record, which counts the times it was trained on.

Arguments: the data, the checkpoint to go on from and save to, and a step at which rank 1 dies.
"""

import os
import signal
import sys

import torch
import torch.distributed as dist

import recordfeed as rf

data, checkpoint, fatal_step = sys.argv[1:]
dist.init_process_group("gloo")
dataset = rf.open(data)
feed = dataset.feed(16, shuffle=True, tail="pad", output="torch", window_bytes=8_000)
counts = torch.nn.Embedding.from_pretrained(torch.zeros(len(dataset), 1), freeze=False)
if os.path.exists(checkpoint):
    saved = torch.load(checkpoint)
    counts.load_state_dict(saved["counts"])
    feed.load_state_dict(saved["feed"])
model = torch.nn.parallel.DistributedDataParallel(counts)


def save():
    if dist.get_rank() == 0:
        torch.save({"counts": counts.state_dict(), "feed": feed.state_dict()}, checkpoint)
    dist.barrier()


for step, batch in enumerate(feed, 1):
    model.zero_grad()
    (model(batch["id"])[:, 0] * batch["_valid"]).sum().backward()
    counts.weight.data += counts.weight.grad * dist.get_world_size()  # DDP took the mean
    if step % 5 == 0:
        save()
    if step == int(fatal_step) and dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
save()
dist.destroy_process_group()
