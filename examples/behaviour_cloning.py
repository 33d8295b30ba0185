"""Behaviour cloning in PyTorch over windows of RLDS episodes.

    python examples/behaviour_cloning.py path/to/bridge_dataset --image image_0

The policy sees the last two camera frames and learns the action that was taken at the last.
"""

import argparse

import torch
from torch import nn

import recordfeed as rf

HISTORY = 2


def make_policy(actions: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3 * HISTORY, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.LazyLinear(actions),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", help="a TFDS folder of RLDS episodes, local or remote")
    parser.add_argument("--image", default="image", help="the camera, under steps/observation")
    parser.add_argument("--split", default="train")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    camera = f"steps/observation/{args.image}"
    small = rf.Image(channels=3, size=(32, 32))
    episodes = rf.open(args.folder, split=args.split, decode={camera: small})
    windows = episodes.select([camera, "steps/action"]).steps(HISTORY, pad="start")
    feed = windows.feed(32, shuffle=True, output="torch")

    torch.manual_seed(0)
    policy = make_policy(len(windows[0]["action"][-1]))
    optimizer = torch.optim.Adam(policy.parameters(), 3e-3)
    for epoch in range(args.epochs):
        total = 0.0
        for batch in feed:
            frames = batch["observation"][args.image]  # (batch, history, height, width, colour)
            inputs = frames.permute(0, 1, 4, 2, 3).flatten(1, 2) / 255
            loss = nn.functional.mse_loss(policy(inputs), batch["action"][:, -1].float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(feed):.5f}")


if __name__ == "__main__":
    main()
