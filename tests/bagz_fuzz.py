"""Bagz files that are wrong in any way, and a plain reader to hold ours against."""

import struct
import tempfile
import warnings
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow as pa
from hypothesis import strategies as st

import recordfeed as rf

payloads = st.binary(max_size=20) | st.integers(0, 70_000).map(bytes)


@st.composite
def mutated_bags(draw):
    """The files by their names: the records, and perhaps their limits apart."""
    name, records = draw(st.sampled_from(["a.bag", "a.bagz"])), draw(st.lists(payloads, max_size=6))
    if name == "a.bagz":
        records = [record and pa.compress(record, "zstd", asbytes=True) for record in records]
    limits = list(accumulate(map(len, records)))
    if limits and draw(st.booleans()):
        wrong = st.integers(0, limits[-1] + 9) | st.integers(0, 2**64 - 1) | st.sampled_from(limits)
        limits[draw(st.integers(0, len(limits) - 1))] = draw(wrong)
    body, table = b"".join(records), struct.pack(f"<{len(limits)}Q", *limits)
    files = {name: body, f"limits.{name}": table} if draw(st.booleans()) else {name: body + table}
    for _ in range(draw(st.integers(0, 3))):
        data = files[victim := draw(st.sampled_from(sorted(files)))]
        at, new = draw(st.integers(0, len(data))), draw(st.binary(max_size=9))
        files[victim] = data[:at] + new + data[at + draw(st.just(len(new)) | st.integers(0, 99)) :]
    return files


def plainly(files):
    """Each record by its number, or None where it does not unpack."""
    name = min(files)
    data = files[name]
    table = files.get(f"limits.{name}", data[int.from_bytes(data[-8:], "little") :])
    limits = struct.unpack(f"<{len(table) // 8}Q", table[: len(table) // 8 * 8])
    for start, stop in pairwise((0, *limits)):
        try:
            codec = "zstd" if name == "a.bagz" and start < stop else None
            yield pa.input_stream(pa.py_buffer(data[start:stop]), codec).read()
        except OSError:
            yield None


def check_bag(files):
    """Every record comes as it is stored, or a note says which did not."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        dataset = rf.open(Path(folder, min(files)), format="bagz", on_damage="skip")
        found, notes = list(dataset.records()), dataset.damage
    if any("cannot be found" in note.reason for note in notes):
        assert not found
    else:
        lost = {note.index for note in notes}
        assert found == [record for n, record in enumerate(plainly(files)) if n not in lost]
