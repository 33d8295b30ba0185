"""Makes view.png: `recordfeed view` on drawn shapes, as headless Chromium shows it."""

import io
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import recordfeed as rf
from recordfeed.cli.main import main

WIDTH, HEIGHT = 480, 300
SIDES = {"triangle": 3, "square": 4, "hexagon": 6, "circle": 60}
COLOURS = ["#f4b942", "#ef7b6b", "#6cc5a1", "#8fa8f0", "#c79be8"]
BACKGROUNDS = ["#1f2a44", "#26413c", "#3b2c45", "#2d3138"]


def scene(rng: np.random.Generator) -> dict[str, object]:
    image = Image.new("RGB", (WIDTH, HEIGHT), rng.choice(BACKGROUNDS))
    slots = rng.permutation(3)[: rng.integers(2, 4)]
    names = rng.choice(list(SIDES), len(slots), p=[0.4, 0.3, 0.2, 0.1]).tolist()
    boxes = []
    for slot, name in zip(slots, names, strict=True):
        centre = [85 + 155 * slot + rng.normal(0, 6), np.clip(rng.normal(165, 40), 105, 225)]
        angles = rng.uniform(0, 6) + np.linspace(0, 2 * np.pi, SIDES[name], endpoint=False)
        points = centre + rng.uniform(40, 68) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), rng.choice(COLOURS))
        boxes.append(np.append(points.min(0), points.max(0)) / [WIDTH, HEIGHT, WIDTH, HEIGHT])
    image.save(encoded := io.BytesIO(), "JPEG", quality=92)
    corners = zip(("xmin", "ymin", "xmax", "ymax"), np.float32(boxes).T, strict=True)
    return {
        "image/encoded": encoded.getvalue(),
        "image/object/class/text": names,
        **{f"image/object/bbox/{name}": values for name, values in corners},
        "camera": rng.choice(["front", "left", "right"], p=[0.6, 0.25, 0.15]).item(),
        "exposure": np.float32(rng.lognormal(2, 0.4)) if rng.random() < 0.9 else None,
    }


def draw(out: Path) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        rf.write([scene(rng) for _ in range(2000)], f"{folder}/shapes/train@4.tfrecord")
        main(["view", f"{folder}/shapes", "-n", "4", "--out", f"{folder}/page.html"])
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        window = ["--window-size=1400,780", "--hide-scrollbars", f"--screenshot={folder}/page.png"]
        browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={folder}/profile"]
        subprocess.run([*browser, *offline, *window, f"file://{folder}/page.html"], check=True)
        shot = Image.open(f"{folder}/page.png").convert("RGB")
        shot.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(
            out, optimize=True
        )


if __name__ == "__main__":
    draw(Path(__file__).with_suffix(".png"))
