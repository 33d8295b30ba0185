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


def chunks():
    def chunk(is_transposed, count, size, codec, first, rest, large_at=0):
        kind = is_transposed | large_at << 1
        head = struct.pack("<BBHH", kind, RANDOM.randrange(90), count, size)
        return head + codec + varint(len(first)) + first + rest

    yield chunk(False, 3, 6, b"\0", b"\1\2\3", b"abbccc")
    yield chunk(False, 1, 300, b"z", b"\2ab", varint(300) + b"abc")
    yield chunk(False, 2, 4, b"b", b"\2\2\2", b"\4abcd")
    yield chunk(False, 1, 4, b"s", b"\1\1\4", b"\4\4abcd")
    yield chunk(False, 1, 8194, b"\0", b"", b"ab", large_at=2)
    raw_blocks = bytes.fromhex("28b52ffd 60021f 000001 110000")
    yield chunk(False, 1, 8194, b"z", b"", varint(8194) + raw_blocks + b"ab", large_at=14)
    about, entry = field(1, b"\x08\1\x10\1\x18\2"), b"\x08\x40\x10\5\x18\2"
    yield chunk(False, 2, 14, b"\0", bytes([8, 6]), about + entry)
    # A record that is no message, and one with a message of each wire type but groups inside it.
    tags = bytes([1, 14, 8, 16, 25, 37, 42, 2, 3])
    nexts = bytes([*range(10, 18), 0])
    states = bytes([9]) + tags + nexts + bytes([1, 12]) + bytes(5) + b"\0"
    buffers = b"raw" + b"\1\1" + bytes(12) + b"\2ab" + b"\3"
    yield chunk(True, 2, 28, b"\0", bytes([1, 2, 21, 20, 1]) + states, buffers)
    yield bytes.fromhex("83af70d10d884a3f" + "00" * 8 + "40" + "00" * 7 + "91bac23c9287e1a9") + (
        bytes.fromhex("00" * 8 + "e19f13c0e9b1c372" + "73" + "00" * 15)
    )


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
        {"chunks": chunks, "framing": framing, "decoder": decoder, "tensor": tensor, "tar": tar}[
            name
        ]()
    ):
        (folder / f"seed-{number}").write_bytes(seed)
