"""Write two small RLDS data sets with different features and units, for robot_policy.py.

    python examples/robot_data.py robots

In each episode a dot glides over a table, and the action at each step is its velocity. The two
"robots" name their cameras differently, film at other sizes, and measure in metres and millimetres.
"""

import json
import sys
from pathlib import Path

import imagecodecs
import numpy as np

import recordfeed as rf

EPISODES, CELLS = 48, 8


def node(kind, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **content}


def group(**features):
    return node("FeaturesDict", featuresDict={"features": features})


def vector(size):
    return node("Tensor", tensor={"dtype": "float32", "shape": {"dimensions": [str(size)]}})


def picture(side):
    shape = {"dimensions": [str(side), str(side), "3"]}
    return node("Image", image={"dtype": "uint8", "shape": shape})


def glide(rng, side):
    """One episode: its frames as PNG, and the dot's velocity at each step, in cells."""
    steps, velocity = rng.integers(8, 16), rng.integers(-1, 2, 2)
    places = (rng.integers(0, CELLS, 2) + np.arange(steps)[:, None] * velocity) % CELLS
    frames = np.zeros((steps, CELLS, CELLS, 3), np.uint8)
    frames[np.arange(steps), places[:, 0], places[:, 1]] = 255
    frames = frames.repeat(side // CELLS, 1).repeat(side // CELLS, 2)
    return list(map(imagecodecs.png_encode, frames)), np.tile(np.float32(velocity), (steps, 1))


def write(folder, step, episodes):
    with rf.Writer(folder / f"{folder.name}-train.tfrecord-00000-of-00001") as writer:
        for episode in episodes:
            writer.write({f"steps/{name}": values for name, values in episode.items()})
    steps = node("Dataset", sequence={"feature": step, "length": "-1"})
    info = {"name": folder.name, "splits": [{"name": "train", "shardLengths": [str(EPISODES)]}]}
    (folder / "features.json").write_text(json.dumps(group(steps=steps)))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def main(folder):
    rng = np.random.default_rng(0)
    write(
        Path(folder, "arm"),
        group(observation=group(image_0=picture(16)), action=vector(2)),
        [
            {"observation/image_0": frames, "action": 0.01 * velocity.ravel()}
            for frames, velocity in (glide(rng, 16) for _ in range(EPISODES))
        ],
    )
    write(
        Path(folder, "gantry"),
        group(
            observation=group(camera=picture(32)),
            action=group(world_vector=vector(2), gripper=vector(1)),
        ),
        [
            {
                "observation/camera": frames,
                "action/world_vector": 40.0 * velocity.ravel() + 5,
                "action/gripper": rng.random(len(frames), np.float32),
            }
            for frames, velocity in (glide(rng, 32) for _ in range(EPISODES))
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
