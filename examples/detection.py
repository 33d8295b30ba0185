"""Crop and flip images for detection, and move their boxes and their mask with them.

    python examples/detection.py scenes

It draws its own data. A box is x0, y0, x1, y1 as fractions of its image. A mask is a palette PNG
in which the pixels of box n have the number n + 1.
"""

import io
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

import recordfeed as rf

# One crop and one flip serve both columns, since they have the same options and the same key.
GEOMETRY = {"size": (160, 160), "crop": rf.RandomCrop(scale=(0.4, 1.0)), "flip": 0.5}
DECODE = {
    "image": rf.Image(channels=3, crop_column="crop", **GEOMETRY),
    "mask": rf.Image(resample="nearest", palette="indices", **GEOMETRY),
}
COLOURS = ["#f4b942", "#ef7b6b", "#6cc5a1"]


def scene(number):
    """A triangle, a square and a pentagon from left to right, on a picture of any size."""
    rng = np.random.default_rng(number)
    size = rng.integers([300, 220], [400, 300])
    image, mask = PIL.Image.new("RGB", tuple(size), "#1f2a44"), PIL.Image.new("P", tuple(size))
    mask.putpalette(np.repeat([0, 80, 160, 240], 3).tolist())
    boxes = []
    for n, colour in enumerate(COLOURS):
        centre = size * [0.2 + 0.3 * n, rng.uniform(0.25, 0.75)]
        angles = rng.uniform(0, 6) + np.linspace(0, 2 * np.pi, n + 3, endpoint=False)
        points = (centre + rng.uniform(28, 42) * np.c_[np.cos(angles), np.sin(angles)]).round()
        PIL.ImageDraw.Draw(image).polygon(points.ravel().tolist(), colour)
        PIL.ImageDraw.Draw(mask).polygon(points.ravel().tolist(), n + 1)
        boxes.append([*points.min(0) / size, *(points.max(0) + 1) / size])
    image.save(jpeg := io.BytesIO(), "JPEG", quality=92)
    mask.save(png := io.BytesIO(), "PNG")
    return {"image": jpeg.getvalue(), "mask": png.getvalue(), "boxes": np.float32(boxes)}


def move_boxes(batch):
    """`boxes` as (batch, box, 4) in the cropped image, and `present` for those that it shows."""
    corners = batch["boxes"].reshape(len(batch["crop"]), -1, 2, 2)
    start, end = batch["crop"][:, None, None, :2], batch["crop"][:, None, None, 2:]
    moved = np.sort((corners - start) / (end - start), axis=2).clip(0, 1)  # a flip swaps x0 and x1
    has_area = (moved[:, :, 1] > moved[:, :, 0]).all(axis=2)
    is_real = 4 * np.arange(moved.shape[1]) < batch["boxes_length"][:, None]
    return batch | {"boxes": moved.reshape(*has_area.shape, 4), "present": has_area & is_real}


def feed_of(folder, count=64):
    rf.write(map(scene, range(count)), path := folder / "scenes.tfrecord")
    # An Example stores the boxes as one flat list, and real images have different numbers of them.
    dataset = rf.open(path, decode=DECODE)
    return dataset.feed(8, shuffle=True, pad={"boxes": rf.Pad(0)}, transform=move_boxes)


if __name__ == "__main__":
    for batch in feed_of(Path(sys.argv[1])):
        print(f"{batch['present'].sum()} of {batch['present'].size} boxes are inside their crops")
