"""Writes a native fuzzer's first inputs: `python fuzz/seeds.py NAME FOLDER`."""

import random
import struct
import sys
import tarfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from tar_data import archive, member
from wire import example, feature, field, frames, header, varint

RANDOM = random.Random(0)
GROUP = b"\x23\x08\x01\x2b\x2c\x24"


def integers(count, bits):
    return [RANDOM.getrandbits(RANDOM.randint(1, bits)) for _ in range(count)]


def framing():
    yield frames(b"", b"foo", bytes(100))
    yield frames(*(RANDOM.randbytes(size) for size in range(0, 120, 8)))
    yield frames(frames(b"inner", b"frames"), RANDOM.randbytes(3000))
    yield b"junk" + frames(b"a") + header(2**31) + header(2**62) + frames(b"b")[:-1]
    for bits in (7, 14, 28, 64):
        yield b"".join(map(varint, integers(100, bits)))


def payloads():
    yield example({"int": 300, "float": 1.5, "bytes": b"text"})
    yield example({"ints": integers(80, 28), "fixed": integers(64, 14), "int": -1})
    yield example({"bytes": b"x" * 200, "floats": [0.5] * 40, "many": [b"a", b"", b"\xff"]})
    yield example({"a/name/of/over/sixteen/bytes": 1, "é": [], "kindless": None, "": 2})
    yield example({"int": 1}, {"steps": [[1, 2], None, []], "words": [b"a", b"b"], "none": []})
    yield example({"int": b"replaced", "ints": [1]}) + example({"int": 2, "ints": None}) + GROUP
    yield b"\x23" * 99 + b"\x24" * 99
    for value in (
        field(3, b"\x08\x01\x08\x82\x80\x00" + field(1, b"\x03\x04") + GROUP),
        field(2, b"\x0d" + struct.pack("<f", 2) + field(1, bytes(8))),
        feature(b"first") + feature([1]) + feature([2]),
    ):
        yield field(1, field(1, field(2, value) + field(1, b"ints") + field(2, value) + GROUP))


def decoder():
    for payload in payloads():
        for _ in range(4):
            yield RANDOM.randbytes(2) + payload


def tensor():
    shape = field(2, field(2, b"\x08\x02") + field(2, b"\x08\x04"))
    yield b"\x08\x03" + shape + field(4, bytes(32))
    yield b"\x08\x01" + field(2, b"\x18\x01") + b"\x2d" + bytes(4) + GROUP
    packed = b"".join(map(varint, integers(40, 64)))
    fields = {1: 5, 2: 6, 3: 7, 7: 8, 8: 9, 9: 10, 10: 11, 18: 12, 19: 13, 22: 16, 23: 17}
    for dtype, number in fields.items():
        values = RANDOM.randbytes(16) if number in (5, 6, 9, 12) else packed
        yield bytes([8, dtype]) + shape + field(number, values)


def tar():
    names = ["a.X", "d/._a.y", "a.y", "none", "é/" + "long" * 30 + ".z", "b.x", "b.X"]
    for format in tarfile.PAX_FORMAT, tarfile.GNU_FORMAT:
        for first in range(len(names)):
            members = [member(name, b"content") for name in names[first:][:3]]
            yield archive(members, format=format).rstrip(b"\0") + bytes(505)
    yield archive([member("a.x", pax_headers={"size": "0", "GNU.sparse.name": "b.x"})])[:2048]
    yield member("a.x", size=2**40, type=tarfile.GNUTYPE_SPARSE)[0].tobuf(tarfile.GNU_FORMAT)


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(
        {"framing": framing, "decoder": decoder, "tensor": tensor, "tar": tar}[name]()
    ):
        (folder / f"seed-{number}").write_bytes(seed)
