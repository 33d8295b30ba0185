import re
import runpy
from pathlib import Path

import numpy as np
import PIL.ImageColor
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_classifier_learns_and_two_ranks_evaluate_it_as_one_does(launchers, tmp_path):
    def run(processes):
        script = EXAMPLES / "image_classifier.py"
        codes, output = launchers["torch"](script, tmp_path, processes=processes)
        assert set(codes) == {0}, output
        [result] = re.findall(r"(\d+) of (\d+) right, loss ([\d.]+)", output)
        return list(map(float, result))

    (right, count, loss), alone = run(2), run(1)
    assert count == 202  # of 203, one of which is no image
    assert right > 0.9 * count
    assert alone == pytest.approx([right, count, loss], abs=2e-6)


def test_moved_boxes_fit_the_moved_mask_and_that_the_image(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "detection.py"))
    colours = list(map(PIL.ImageColor.getrgb, example["COLOURS"]))
    flipped, whole, gone = 0, 0, 0
    for batch in example["feed_of"](tmp_path):
        flipped += (batch["crop"][:, 0] > batch["crop"][:, 2]).sum()
        for row, n in np.ndindex(batch["present"].shape):
            ys, xs = np.nonzero(batch["mask"][row] == n + 1)
            box = batch["boxes"][row, n] * 160
            assert batch["present"][row, n] or not len(xs)
            gone += not batch["present"][row, n]
            if len(xs):
                margins = (box - [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) * [-1, -1, 1, 1]
                assert margins.min() > -1
            if (
                box.min() > 0 and box.max() < 160
            ):  # of a shape that is cut, the box need not be tight
                assert len(xs) and margins.max() < 2.5
                assert np.median(batch["image"][row, ys, xs], 0) == pytest.approx(colours[n], abs=6)
                whole += 1
    assert (16 < flipped < 48, whole > 64, gone > 0) == (True, True, True)
