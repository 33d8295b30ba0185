import runpy
import sys
from pathlib import Path

import imagecodecs
import numpy as np
from tfds_data import features, image, sequence, tensor, write

EXAMPLE = Path(__file__).parents[2] / "examples" / "behaviour_cloning.py"


def test_the_behaviour_cloning_example_learns(tmp_path, monkeypatch, capsys):
    """The action is where a dot lies in its own frame, so only aligned windows can teach it."""
    episodes = []
    for dots in np.random.default_rng(0).integers(0, 4, (16, 10, 2)):
        frames = np.zeros((10, 4, 4, 3), np.uint8)
        frames[np.arange(10), dots[:, 0], dots[:, 1]] = 255
        images = [imagecodecs.png_encode(frame) for frame in frames]
        actions = (dots - 1.5).ravel().tolist()
        episodes.append({"steps/observation/image": images, "steps/action": actions})
    step = features(observation=features(image=image(4, 4, 3)), action=tensor("float32", 2))
    write(tmp_path, features(steps=sequence(step)), [episodes])

    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(tmp_path), "--epochs", "8"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 0.1  # guessing gives 1.25
