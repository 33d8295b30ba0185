"""The robot example, noting each step's rows and loss. It is killed after a given step."""

import json
import os
import signal
import sys
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))

import robot_policy

folder, checkpoint, log, last = sys.argv[1:]
train_step, steps = robot_policy.train_step, 0


def noted_step(policy, optimizer, batch):
    global steps
    loss, steps = train_step(policy, optimizer, batch), steps + 1
    rows = [
        zlib.crc32(b"".join(values.numpy().tobytes() for values in row))
        for row in zip(*batch.values(), strict=True)
    ]
    with open(log, "a") as file:
        file.write(json.dumps([steps, os.environ.get("RANK"), rows, loss]) + "\n")
    if steps == int(last):
        os.kill(os.getpid(), signal.SIGKILL)
    return loss


robot_policy.train_step = noted_step
robot_policy.main(folder, checkpoint)
