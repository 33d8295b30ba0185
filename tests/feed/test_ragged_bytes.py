"""`bytes_as="ragged"`: bytes and text with no Python object for each value."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import recordfeed as rf

WORDS = [b"a" * (n % 7) + bytes([n]) for n in range(100)]


def stored(tmp_path, name="a.parquet", **columns):
    rf.write(pa.table(columns), tmp_path / name)
    return rf.open(tmp_path / name)


def rows(ragged):
    return [row.tobytes() for row in ragged]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.parquet"])
@pytest.mark.parametrize("size", [1, 7, 100])
def test_it_gives_the_same_bytes_as_objects_do(tmp_path, name, size):
    ds = stored(tmp_path, name, id=range(100), raw=WORDS, text=[f"é{n}" for n in range(100)])
    batches = list(ds.feed(size, shuffle=True, bytes_as="ragged"))
    assert sorted(n for batch in batches for n in batch["id"]) == list(range(100))
    for batch in batches:
        assert rows(batch["raw"]) == [WORDS[n] for n in batch["id"]]
        assert rows(batch["text"]) == [f"é{n}".encode() for n in batch["id"]]
        values, offsets = batch["raw"].values, batch["raw"].offsets
        assert (values.dtype, offsets.dtype) == (np.uint8, np.int64)
        assert (offsets[0], offsets[-1]) == (0, len(values))


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.binary(2), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
def test_every_type_of_bytes_comes_so(tmp_path, kind):
    ds = stored(tmp_path, x=pa.array(["ab", "cd", "ab"]).cast(kind))
    assert [rows(b["x"]) for b in ds.feed(2, bytes_as="ragged")] == [[b"ab", b"cd"], [b"ab"]]


def test_bytes_in_lists_and_structs_gain_a_level(tmp_path):
    ds = stored(tmp_path, words=[["a", "bc"], []], who=[{"name": "x"}, {"name": "yz"}])
    (batch,) = ds.feed(2, bytes_as="ragged")
    assert batch["words"].tolist() == [[[97], [98, 99]], []]
    assert rows(batch["who"]["name"]) == [b"x", b"yz"]


def test_a_null_is_empty_unless_it_is_filled_and_a_mask_tells_it(tmp_path):
    ds = stored(tmp_path, x=["a", None, ""])
    (masked,) = ds.feed(3, bytes_as="ragged", mask=["x"])
    assert (rows(masked["x"]), masked["x_mask"].tolist()) == ([b"a", b"", b""], [True, False, True])
    (filled,) = ds.feed(3, bytes_as="ragged", fill={"x": "?"})
    assert rows(filled["x"]) == [b"a", b"?", b""]
    with pytest.raises(ValueError, match="bytes cannot hold 3"):
        ds.feed(3, bytes_as="ragged", fill={"x": 3})


def test_it_pads_to_a_tensor_of_bytes(tmp_path):
    ds = stored(tmp_path, x=["a", "bcd"])
    (batch,) = ds.feed(2, bytes_as="ragged", pad={"x": rf.Pad(0, 4)}, output="torch")
    assert batch["x"].dtype == torch.uint8
    assert batch["x"].tolist() == [[97, 0, 0, 0], [98, 99, 100, 0]]
    assert batch["x_length"].tolist() == [1, 3]


def test_a_decoder_still_gets_its_bytes(tmp_path):
    stored(tmp_path, x=[b"a", b"bcd"])
    (batch,) = rf.open(tmp_path, decode={"x": len}).feed(2, bytes_as="ragged")
    assert batch["x"].tolist() == [1, 3]


def test_an_unknown_choice_is_refused(tmp_path):
    with pytest.raises(ValueError, match="bytes_as"):
        stored(tmp_path, x=[b"a"]).feed(2, bytes_as="list")
