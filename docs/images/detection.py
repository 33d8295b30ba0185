"""Makes detection.png: a batch from examples/detection.py, with its moved boxes and its masks."""

import runpy
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

EXAMPLE = Path(__file__).parents[2] / "examples" / "detection.py"
SHOWN, GAP = 6, 6
GREYS = np.uint8([235, 150, 100, 50])


def draw(out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        batch = next(iter(runpy.run_path(str(EXAMPLE))["feed_of"](Path(folder))))
    side = batch["image"].shape[1]
    sheet = Image.new("RGB", (SHOWN * (side + GAP) - GAP, 2 * side + GAP), "white")
    for n in range(SHOWN):
        layers = (batch["image"][n], "white"), (GREYS[batch["mask"][n]], "#d6336c")
        for row, (pixels, ink) in enumerate(layers):
            tile = Image.fromarray(pixels).convert("RGB")
            for box in batch["boxes"][n][batch["present"][n]]:
                ImageDraw.Draw(tile).rectangle((box * (side - 1)).round().tolist(), outline=ink)
            sheet.paste(tile, (n * (side + GAP), row * (side + GAP)))
    sheet.quantize(64, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(
        out, optimize=True
    )


if __name__ == "__main__":
    draw(Path(__file__).with_suffix(".png"))
