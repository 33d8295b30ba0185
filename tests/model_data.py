"""Random data sets of a few megabytes, and what a plain reading of their damage says survives."""

import gzip
import zlib
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tfds_data

import recordfeed as rf

KIB = 1 << 10
SECTOR = 512
SIZES = {
    "tiny": lambda _: [1] * 20_000,
    "alike": lambda _: [20] * 12_000,
    "even": lambda _: [1500] * 3000,
    "skewed": lambda draw: [min(int(draw.paretovariate(0.9) * 250), 24 * KIB) for _ in range(3000)],
    "sorted": lambda _: [1] * 8000 + [16 * KIB] * 300,
}
CODECS = {
    "plain": lambda data: [data],
    "gzip": lambda data: [gzip.compress(data, 6, mtime=0)],
    "zlib": lambda data: [zlib.compress(data, 1)],
    "members": lambda data: [
        gzip.compress(data[at : at + 40_000], 1, mtime=0) for at in range(0, len(data), 40_000)
    ],
}


@dataclass
class Shard:
    """`extents` has each record's bytes, where the file stores frames as they are."""

    path: Path
    ids: range
    doubtful: set[int] = field(default_factory=set)
    extents: list[tuple[int, int]] | None = None
    is_damaged: bool = False


def values_of(draw, kind):
    """Stretches of noise. If they are alike, damage to a codec's references copies records."""
    noise, sizes = draw.randbytes(1024 * KIB), SIZES[kind](draw)
    if kind == "alike":
        return [noise[:size] for size in sizes]
    starts = accumulate(sizes, lambda at, size: (at + size) % (1000 * KIB), initial=0)
    return [noise[at : at + size] for at, size in zip(starts, sizes, strict=False)]


def spoil(draw, shard, damage, stop):
    """Damage the file somewhere before `stop`. Returns the bytes that were hit."""
    data, at = bytearray(shard.path.read_bytes()), draw.randrange(32, stop)
    if damage == "flip":
        data[at] ^= 1 << draw.randrange(8)
        hit = range(at, at + 1)
    elif damage == "zeros":
        hit = range(at, min(at + SECTOR * draw.choice([1, 8]), stop))
        data[hit.start : hit.stop] = bytes(len(hit))
    else:
        at += any(at == start for start, _ in shard.extents or ())  # no reader could tell
        hit, data = range(at, len(data)), data[:at]
    shard.path.write_bytes(data)
    shard.is_damaged = True
    return hit


def touched(ids, extents, hit):
    return {n for n, (a, b) in zip(ids, extents, strict=True) if a < hit.stop and hit.start < b}


def write_frames(draw, shard, table, codec, damage):
    rf.write(table, shard.path, format="tfrecord")
    data, bounds = shard.path.read_bytes(), [0]
    while (at := bounds[-1]) < len(data):
        bounds.append(at + int.from_bytes(data[at : at + 8], "little") + 16)
    extents, members = list(pairwise(bounds)), CODECS[codec](data)
    size = shard.path.write_bytes(b"".join(members))
    shard.extents = extents if codec == "plain" else None
    if not damage:
        return
    hit = spoil(draw, shard, damage, size)
    if codec == "plain":
        shard.doubtful = touched(shard.ids, extents, hit)
        return
    # A member is sound up to the damage, and the next that was not hit is sound again.
    packed = unpacked = 0
    for member in members:
        end = unpacked + len(zlib.decompress(member, 47))
        if packed < hit.stop and hit.start < packed + len(member):
            sound = zlib.decompressobj(47).decompress(member[: max(hit.start - packed, 0)])
            shard.doubtful |= touched(shard.ids, extents, range(unpacked + len(sound), end))
        packed, unpacked = packed + len(member), end


def write_parquet(draw, shard, table, damage):
    pages = {"data_page_size": 4 * KIB, "write_batch_size": 4, "write_page_checksum": True}
    rows = -(-len(table) // draw.choice([1, 3, 12]))
    pq.write_table(table, shard.path, rows, use_dictionary=False, write_statistics=["id"], **pages)
    if damage:
        footer = pq.read_metadata(shard.path)
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        sizes = (
            g.column(0).total_compressed_size + g.column(1).total_compressed_size for g in groups
        )
        extents = list(pairwise(accumulate(sizes, initial=4)))
        hit = spoil(draw, shard, damage, extents[-1][1])  # a footer has no checksum
        lost = touched(range(len(groups)), extents, hit)
        is_lost = [damage == "cut" or at // rows in lost for at in range(len(table))]
        shard.doubtful = set(np.compress(is_lost, shard.ids).tolist())


def write_bagz(draw, shard, table, damage):
    rf.write(table, shard.path, format="bagz")
    if damage:  # nothing but a cut can be noticed without checksums
        spoil(draw, shard, "cut", shard.path.stat().st_size)
        shard.doubtful = set(shard.ids)


def write(draw, folder, case, values):
    """Uneven shards whose records are `{"data": values[n], "id": n}`. The first stays sound."""
    weights = list(accumulate((draw.randint(1, 3) for _ in range(case.shards)), initial=0))
    runs = [range(*ends) for ends in pairwise(len(values) * w // weights[-1] for w in weights)]
    folder.mkdir()
    if case.format == "tfds":
        tree = tfds_data.features(id=tfds_data.tensor("int64"), data=tfds_data.tensor("string"))
        split = {"name": "train", "shardLengths": [str(len(run)) for run in runs]}
        paths = tfds_data.write(folder, tree, [[]] * len(runs), splits=[split])
    else:
        suffix = draw.choice(["bag", "bagz"]) if case.format == "bagz" else case.format
        paths = [folder / f"{n:02}.{suffix}" for n in range(len(runs))]
    shards = [Shard(*each) for each in zip(paths, runs, strict=True)]
    for number, shard in enumerate(shards):
        shard.path.unlink(missing_ok=True)
        table = pa.table({"data": values[shard.ids.start : shard.ids.stop], "id": shard.ids})
        damage = case.damage if number else None
        if case.format in ("tfrecord", "tfds"):
            write_frames(draw, shard, table, case.codec, damage)
        else:
            write_whole = write_parquet if case.format == "parquet" else write_bagz
            write_whole(draw, shard, table, damage if number % 2 else None)
    return shards
