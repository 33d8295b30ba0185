"""Mutated files of every codec, and what must hold of reading them."""

import tempfile
from pathlib import Path

import packers
from hypothesis import strategies as st
from wire import example, frames

from recordfeed.storage.codecs import CODECS
from recordfeed.storage.compression import Inflater
from recordfeed.storage.packed import BrokenStream
from recordfeed.storage.stores import stat

PLAIN = frames(*(example({"id": n}) for n in range(40)))
PARTS = packers.cut(PLAIN, 450)
SKIPPABLE = b"\x50\x2a\x4d\x18\x02\0\0\0.."
SEEDS = [(name, list(map(pack, PARTS))) for name, pack in packers.MEMBERS.items()] + [
    ("hadoop-snappy", [packers.hadoop_block("snappy", part, 200) + bytes(4) for part in PARTS]),
    ("hadoop-lz4", [packers.hadoop_block("lz4_raw", part, 200) + bytes(4) for part in PARTS]),
    ("zstd", [SKIPPABLE + packers.streamed_zstd(part) for part in PARTS]),
    ("zstd", list(map(CODECS["zstd"].compress, PARTS))),
]
_WORDS = st.sampled_from([bytes(4), b"\xff" * 4, b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff\x07"])


@st.composite
def mutated_files(draw):
    """A codec, a sound member, and the damaged members that follow it."""
    codec, (first, *rest) = draw(st.sampled_from(SEEDS))
    data = bytearray(b"".join(rest))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, 16) | st.integers(0, len(data)))
        new = draw(st.binary(max_size=6) | _WORDS | st.just(first[:12]))
        data[at : at + draw(st.sampled_from([len(new), len(new), 0, 1000]))] = new
    return codec, first, bytes(data)


def inflate(file, codec, step):
    """All the output, resuming at each break; the breaks' offsets in it; and the members."""
    stream, view, data, breaks = Inflater(file, codec, threads=2), bytearray(step), b"", []
    while True:
        try:
            while count := stream.readinto(view):
                data += view[:count]
        except BrokenStream:
            breaks.append(stream.position)
            if stream.resume():
                continue
        return data, breaks, stream.members


def check_file(case):
    """It ends, keeps what came before the damage, and gives the same by every path."""
    codec, sound, damaged = case
    for row in CODECS.values():
        row.sniff(damaged)
    with tempfile.NamedTemporaryFile() as temporary:
        Path(temporary.name).write_bytes(sound + damaged)
        stepwise, whole, batched = (
            inflate(stat(temporary.name), codec, step) for step in (97, 4096, 1 << 20)
        )
    assert stepwise[0].startswith(PARTS[0])
    assert stepwise == whole == batched
