"""The ImageNet recipe on an installed package. The argument says how it must decode."""

import io
import sys
import tempfile

import numpy as np
import PIL.Image

import recordfeed as rf
from recordfeed import _native

library = _native.jpeg_library()
assert ("fast" if library else "whole") == sys.argv[1], library

jpegs = []
for noise in np.random.default_rng(0).integers(256, size=(64, 12, 12, 3), dtype=np.uint8):
    PIL.Image.fromarray(noise).resize((96, 96)).save(jpeg := io.BytesIO(), "JPEG")
    jpegs.append(jpeg.getvalue())

with tempfile.TemporaryDirectory() as folder:
    rf.write(({"image": jpeg, "id": n} for n, jpeg in enumerate(jpegs)), f"{folder}/d@2.tfrecord")

    def feed(**recipe):
        decoder = rf.Image(size=(48, 48), channels=3, **recipe)
        return rf.open(folder, decode={"image": decoder}).feed(16, shuffle=True)

    ids = [n for batch in feed(crop=rf.RandomCrop(), flip=0.5) for n in batch["id"]]
    assert sorted(ids) == list(range(64))
    for batch in feed(crop=rf.CenterCrop(0.5)):
        whole = np.stack([PIL.Image.open(io.BytesIO(jpegs[n])) for n in batch["id"]])
        np.testing.assert_array_equal(batch["image"], whole[:, 24:72, 24:72])

print(f"Fed {len(ids)} images, cropped by {library or 'a whole decode'}, with Pillow's pixels.")
