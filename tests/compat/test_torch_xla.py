"""`TfRecordReader` gives the tensors and errors that torch_xla's did."""

import gzip
import zlib

import pytest
import torch
import wire

import recordfeed as rf
from recordfeed.compat.torch_xla import TfRecordReader

FEATURES = {
    "i": 7,
    "f": [0.5, 1.5],
    "none": [],
    "b": b"\xff\0",
    "bs": [b"a", b""],
    "big": bytes(999),
}


@pytest.fixture
def open_reader(tmp_path):
    def open_reader(data, *args, **options):
        (tmp_path / "a").write_bytes(data)
        return TfRecordReader(str(tmp_path / "a"), *args, **options)

    return open_reader


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else (value.dtype, value.tolist())


def numbered(count):
    return [wire.example({"i": i}) for i in range(count)]


@pytest.mark.parametrize(
    "others", [[], [FEATURES] * 300, [{"other": 1}]], ids=["alone", "alike", "unlike"]
)
def test_tensors_have_the_originals_types(open_reader, others):
    reader = open_reader(wire.frames(*map(wire.example, [FEATURES, *others])))
    assert plain(reader.read_example()) == {
        "i": (torch.int64, [7]),
        "f": (torch.float32, [0.5, 1.5]),
        "none": (torch.int64, []),
        "b": (torch.int8, [-1, 0]),
        "bs": [(torch.int8, [97]), (torch.int8, [])],
        "big": (torch.int8, [0] * 999),
    }
    assert len(list(reader)) == len(others)
    assert reader.read_example() is None and reader.read_record() is None


def test_bytes_come_as_a_list_unless_there_is_one(tmp_path):
    rf.write({"b": [[], [b"a"], [b"a", b"b"]]}, tmp_path / "a")
    a, b = (torch.int8, [97]), (torch.int8, [98])
    assert [plain(example["b"]) for example in TfRecordReader(tmp_path / "a")] == [[], a, [a, b]]


def test_changing_one_tensor_affects_no_other(open_reader):
    first, second = open_reader(wire.frames(*[wire.example({"f": 1.0})] * 2))
    weight = torch.ones(1, requires_grad=True)
    loss = (weight * second["f"]).sum()
    first["f"] += 1
    loss.backward()  # autograd refuses if the two share a version counter
    assert (first["f"].item(), second["f"].item(), weight.grad.item()) == (2, 1, 1)
    assert first["f"].untyped_storage().nbytes() == 4


def test_records_and_examples_share_one_cursor(open_reader):
    payloads = numbered(2500)
    reader = open_reader(wire.frames(*payloads))
    for i, payload in enumerate(payloads):
        assert (
            reader.read_example()["i"].item() == i
            if i % 3 == 1
            else reader.read_record() == payload
        )


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (wire.example({"i": 1, "x": None}), "Unknown data type from .*a"),
        (b"\x0a\xff", "Unable to parse TF example from .*a"),
    ],
)
def test_bad_example_raises_in_its_turn_and_is_consumed(open_reader, payload, message):
    first, last = numbered(2)
    reader = open_reader(wire.frames(first, payload, last))
    assert reader.read_example()["i"].item() == 0
    with pytest.raises(RuntimeError, match=message):
        reader.read_example()
    assert reader.read_example()["i"].item() == 1


@pytest.mark.parametrize(
    "tail", [b"\1\2\3", wire.frames(b"abc")[:-1] + b"?"], ids=["cut", "checksum"]
)
def test_damage_comes_after_the_good_records_and_repeats(open_reader, tail):
    good = wire.frames(*numbered(3))
    reader = open_reader(good + tail)
    assert [reader.read_example()["i"].item() for _ in range(3)] == [0, 1, 2]
    for read in (reader.read_example, reader.read_record, reader.read_example):
        with pytest.raises(RuntimeError, match=f"a offset {len(good)}"):
            read()


def test_missing_file_raises_in_the_constructor(tmp_path):
    with pytest.raises(RuntimeError, match="missing"):
        TfRecordReader(tmp_path / "missing")


@pytest.mark.parametrize(
    ("compression", "pack"),
    [("GZIP", gzip.compress), ("ZLIB", zlib.compress), ("", gzip.compress), ("other", bytes)],
)
def test_compression(open_reader, compression, pack):
    assert open_reader(pack(wire.frames(b"x")), compression, 1024).read_record() == b"x"


def test_empty_and_sequence_examples(open_reader):
    sequence = wire.example({"i": 1}, {"steps": [[1]]})
    assert list(map(plain, open_reader(wire.frames(b"", sequence)))) == [
        {},
        {"i": (torch.int64, [1])},
    ]


def test_transforms(open_reader):
    data = wire.frames(wire.example({"s": "é".encode(), "i": 2, "ss": [b"a", b"b"]}), *numbered(1))
    transforms = {"s": "STR", "ss": "STR", "i": int, "absent": "never met"}
    assert list(open_reader(data, transforms=transforms)) == [
        {"s": "é", "i": 2, "ss": ["a", "b"]},
        {"i": 0},
    ]
    with pytest.raises(RuntimeError, match="Invalid transform: str"):
        open_reader(data, transforms={"s": "str"}).read_example()
