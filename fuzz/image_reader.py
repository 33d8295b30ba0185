"""Fuzz the reader of image headers, and rf.Image, for FUZZ_SECONDS (default 600).

`python fuzz/image_reader.py FOLDER` writes the first inputs of the native JPEG fuzzer instead.
"""

import io
import logging
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import PIL.Image
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import recordfeed as rf
from recordfeed.decoders.image.header import read_header

ROUND = 1000
PIXELS = PIL.Image.fromarray(np.random.default_rng(0).integers(256, size=(35, 41, 3), dtype="u1"))
IMAGE = rf.Image(size=(5, 7), channels=3, crop=rf.RandomCrop(), max_bytes=1 << 20)


def saved(mode, format, **options):
    PIXELS.convert(mode).save(buffer := io.BytesIO(), format, quality=20, **options)
    return buffer.getvalue()


JPEGS = [
    saved(mode, "JPEG", subsampling=subsampling, **options)
    for mode, subsampling in [("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2), ("CMYK", 0)]
    for options in ({}, {"progressive": True}, {"restart_marker_blocks": 2})
]
OTHERS = [saved(mode, format) for mode in ("RGB", "P") for format in ("PNG", "GIF", "BMP", "WEBP")]


@st.composite
def mutated(draw):
    data = draw(st.sampled_from(JPEGS + OTHERS))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)) | st.integers(0, 200))
        data = data[:at] + draw(st.binary(max_size=4)) + data[at + draw(st.integers(0, 4)) :]
    return data[: draw(st.none() | st.integers(0, len(data)))]


@settings(max_examples=ROUND, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(mutated())
def fuzz(data):
    start, header = time.process_time(), read_header(data)
    assert header is None or min(header[:2]) >= 0
    try:
        pixels = IMAGE(data)
    except (ValueError, OSError, RuntimeError, SyntaxError, PIL.Image.DecompressionBombError):
        pass  # what we and the libraries raise for a bad file
    else:
        assert pixels.shape == (5, 7, 3)
    assert time.process_time() - start < 1


if __name__ == "__main__" and sys.argv[1:]:
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(JPEGS):
        Path(sys.argv[1], f"seed-{number}").write_bytes(bytes([number, 4, 0, number]) + seed)
elif __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    IMAGE(OTHERS[1])  # imports the libraries before any input is timed
    end, rounds = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 600)), 0
    while time.monotonic() < end:
        fuzz()
        rounds += 1
    print(f"image reader: {rounds * ROUND} inputs, no failure")
