"""Train a small classifier with the ImageNet recipe, and evaluate it on each image exactly once.

    torchrun --standalone --nproc-per-node 2 examples/image_classifier.py fabrics

The first run draws its own data and trains. A later one, on any number of processes, evaluates the
saved model and prints the same result. For ImageNet, use SIZE = (224, 224) and a real network.
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import torch.distributed as dist
from torch import nn

import recordfeed as rf

EPOCHS, SIZE = 4, (32, 32)
TENSOR = {
    "size": SIZE,
    "channels": 3,
    "layout": "CHW",
    "dtype": "float32",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
TRAIN = rf.Image(crop=rf.RandomCrop(), flip=0.5, **TENSOR)
VALIDATION = rf.Image(crop=rf.CenterCrop(0.875), **TENSOR)


def fabrics(count, rng):
    """JPEGs of upright stripes, level stripes and checks. As in real data, one is no image."""
    for number in range(count):
        y, x = np.indices(rng.integers(48, 96, 2)) // rng.integers(4, 8)
        label = number % 3
        colours = rng.integers(0, 120, (2, 3)) + np.array([[0], [130]])
        pixels = colours[(x, y, x + y)[label] % 2].astype(np.uint8)
        PIL.Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG")
        yield {"image": b"404 Not Found" if number == 7 else jpeg.getvalue(), "label": label}


def batches(path, decoder, **options):
    dataset = rf.open(path, decode={"image": decoder}, on_decode_error="skip")
    return dataset.feed(32, output="torch", **options)


def losses(scores, batch):
    """`_valid` is false for a row that only pads the last step, or stands in for a bad image."""
    return nn.functional.cross_entropy(scores, batch["label"], reduction="none") * batch["_valid"]


def train(model, feed):
    shared = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for batch in feed.repeat(until_epoch=EPOCHS):
        optimizer.zero_grad()
        losses(shared(batch["image"]), batch).mean().backward()
        optimizer.step()


@torch.no_grad()
def evaluate(model, feed):
    sums = torch.zeros(3, dtype=torch.float64)
    for batch in feed:
        scores, valid = model(batch["image"]), batch["_valid"]
        right = (scores.argmax(1) == batch["label"]) & valid
        sums += torch.tensor([right.sum(), valid.sum(), losses(scores, batch).sum()])
    if dist.is_initialized():
        dist.all_reduce(sums)
    right, count, loss = sums.tolist()
    return f"{right:.0f} of {count:.0f} right, loss {loss / count:.6f}"


def main(folder):
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    is_first, saved = int(os.environ.get("RANK", 0)) == 0, folder / "model.pt"
    is_trained = saved.exists()
    if is_first and not is_trained:
        rf.write(fabrics(600, np.random.default_rng(0)), folder / "train@4.tfrecord")
        rf.write(fabrics(203, np.random.default_rng(1)), folder / "validation.tfrecord")
    if dist.is_initialized():
        dist.barrier()

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 3))
    if is_trained:
        model.load_state_dict(torch.load(saved))
    else:
        train(model, batches(folder / "train-*", TRAIN, shuffle=True))
    result = evaluate(model.eval(), batches(folder / "validation.tfrecord", VALIDATION))
    if is_first:
        torch.save(model.state_dict(), saved)
        print(result, flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
