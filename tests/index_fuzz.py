"""Indexes that are wrong in any way, with their checksums made to hold again."""

import copy
import json
import struct
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import recordfeed as rf
from recordfeed import _native

FIXTURE = Path(__file__).parent / "fixtures" / "index-v1"
STORED = (FIXTURE / "index").read_bytes()
_LENGTH = struct.unpack("<Q", STORED[-12:-4])[0]
SUMMARY = json.loads(zlib.decompress(STORED[-12 - _LENGTH : -12]))
_SPLIT = 12 + SUMMARY["files"][0][-2]
MARKS = [STORED[12:_SPLIT], STORED[_SPLIT : -12 - _LENGTH]]

numbers = st.integers(-2, 5000) | st.integers(-(2**63), 2**63 - 1)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def mutated_indexes(draw):
    summary, marks = copy.deepcopy(SUMMARY), list(MARKS)
    if draw(st.booleans()):
        file = draw(st.integers(0, 1))
        words = np.frombuffer(zlib.decompress(marks[file]), "<i8").copy()
        words[draw(st.integers(0, len(words) - 1))] = draw(numbers)
        marks[file] = zlib.compress(words.tobytes())
        summary["files"][file][-2:] = len(marks[file]), _native.crc32c(marks[file])
    else:
        node = summary
        while True:
            key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
            if not (isinstance(node[key], dict | list) and node[key] and draw(st.integers(0, 7))):
                break
            node = node[key]
        node[key] = draw(values)
    packed = zlib.compress(json.dumps(summary).encode())
    tail = struct.pack("<QI", len(packed), _native.crc32c(packed))
    return STORED[:12] + b"".join(marks) + packed + tail


def check_index(stored):
    """Reading raises one of our errors, or gives records that the data really holds."""
    real = set(rf.open(FIXTURE / "data").records())
    with tempfile.NamedTemporaryFile() as file, suppress(rf.Error):
        file.write(stored)
        file.flush()
        ds = rf.open(FIXTURE / "data", index=file.name)
        assert set(ds[:].records()) <= real
        assert ds.to_arrow().num_rows == len(real)
