"""Small numbered data sets for the tests of feeding."""

import gzip
import zlib
from itertools import pairwise

import numpy as np
import packers
import pyarrow as pa
import wire

import recordfeed as rf

UNEVEN = (61, 0, 7, 130, 1, 0, 52)


def payload(number):
    return wire.example({"id": number, "tokens": list(range(number, number + number % 5))})


def members(frames):
    """Gzip as recordfeed writes it, in members that end on records, but far shorter."""
    return b"".join(gzip.compress(b"".join(frames[n : n + 9])) for n in range(0, len(frames), 9))


CODECS = {
    "plain": b"".join,
    "gzip members": members,
    "gzip stream": lambda frames: gzip.compress(b"".join(frames)),
    "snappy": lambda frames: b"".join(packers.members("snappy", b"".join(frames), 500)),
    "zlib": lambda frames: zlib.compress(b"".join(frames)),
}


def write_shards(folder, counts=UNEVEN, codec="plain", first=0):
    """Files of `counts` records, whose ids run on from `first`. Returns the folder."""
    folder.mkdir(exist_ok=True)
    bounds = [first + sum(counts[:n]) for n in range(len(counts) + 1)]
    for shard, (start, stop) in enumerate(pairwise(bounds)):
        frames = [wire.frames(payload(number)) for number in range(start, stop)]
        (folder / f"part-{shard:03}").write_bytes(CODECS[codec](frames))
    return folder


def numbered(folder, count, first=0, **options):
    return rf.open(write_shards(folder, [count], first=first), **options)


def arrow_bytes():
    """What Arrow holds now. Row groups that are kept whole are in the system's pool."""
    pools = {
        pool.backend_name: pool for pool in (pa.default_memory_pool(), pa.system_memory_pool())
    }
    return sum(pool.bytes_allocated() for pool in pools.values())


def ids(batches):
    """The ids of the valid rows, in order."""
    kept = (b["id"][b["_valid"]] if "_valid" in b else b["id"] for b in batches)
    return [number for part in kept for number in part.tolist()]


def add_noise(batch, rng):
    return {**batch, "noise": rng.random(2)}


def counted(loader):
    """Takes `len(loader)` batches and never asks for another, as Lightning does."""
    batches = iter(loader)
    return [next(batches) for _ in range(len(loader))]


class Draw(rf.Decoder):
    """Decodes a value to its random key. It fails on b"bad"."""

    dtype, shape = np.dtype("uint64"), ()

    def __init__(self, random_key=""):
        self.random_key = random_key

    def __call__(self, data):
        raise AssertionError("decode_into takes its place")

    def decode_into(self, values, out, keys):
        out[:] = keys
        return {n: ValueError("bad") for n, v in enumerate(values.to_pylist()) if v == b"bad"}
