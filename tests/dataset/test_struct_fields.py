"""A struct's field, named as "a/b"."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import recordfeed as rf
from recordfeed.collate.batches import Collator
from recordfeed.collate.options import CollateOptions


def row(n):
    inner = {"raw": b"x" * n, "m": n}
    return {
        "id": n,
        "a": None if n == 3 else {"n": None if n == 1 else n, "ids": [n] * n, "in": inner},
        "many": [{"raw": b"y" * k, "n": k or None} for k in range(n)],
    }


ROWS = list(map(row, range(6)))


@pytest.fixture
def path(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet", row_group_size=4)
    return tmp_path / "a.parquet"


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds,
        lambda ds: ds[:],
        lambda ds: ds.select(["a/in", "a/n", "many"]),
        lambda ds: ds.filter(pc.field("a", "n").is_valid() | (pc.field("id") >= 0)),
        lambda ds: ds.rename({"a": "b"}).rename({"b": "a"}),
        lambda ds: ds.map(copy.copy, input="arrow"),
        lambda ds: ds.steps(offsets={"id": [0]}, episode="id"),
    ],
)
def test_select_keeps_the_fields_in_their_structs(path, view):
    chosen = pickle.loads(pickle.dumps(view(rf.open(path)).select(["many/raw", "a/in/m"])))
    expected = [
        {"many": [{"raw": b"y" * k} for k in range(n)], "a": None if n == 3 else {"in": {"m": n}}}
        for n in range(6)
    ]
    assert list(chosen) == chosen.to_arrow().to_pylist() == expected
    assert chosen.take([5, 0]).to_pylist() == [expected[5], expected[0]]
    assert [each for part in chosen.partitions(1) for each in part] == expected


def test_the_whole_struct_wins_over_its_field(path):
    assert rf.open(path).select(["a/n", "a"]).to_arrow() == pq.read_table(path, columns=["a"])


def test_the_other_fields_are_not_read(path):
    footer, data = pq.read_metadata(path), bytearray(path.read_bytes())
    for chunk in (footer.row_group(0).column(leaf) for leaf in range(footer.num_columns)):
        if chunk.path_in_schema not in ("id", "a.in.m"):
            start = chunk.dictionary_page_offset
            data[start : start + chunk.total_compressed_size] = bytes(chunk.total_compressed_size)
    path.write_bytes(data)
    with pytest.raises(rf.CorruptRecordError):
        rf.open(path).select(["a"]).to_arrow()
    dataset = rf.open(path).rename({"a": "b"}).filter(pc.field("id") < 3).select(["b/in/m"])
    assert next(iter(dataset.feed(3)))["b"]["in"]["m"].tolist() == [0, 1, 2]


def test_a_file_that_lacks_the_field_gives_nulls(tmp_path):
    rf.write({"a": pa.array([{"x": 1}, None])}, tmp_path / "0.parquet")
    rf.write({"a": pa.array([{"x": 2, "y": 3}])}, tmp_path / "1.parquet")
    found = rf.open(tmp_path).select(["a/y"]).to_arrow()["a"].to_pylist()
    assert found == [{"y": None}, None, {"y": 3}]


def test_a_field_of_long_repeated_values_is_read_alone(tmp_path):
    kind = pa.struct([pa.field("n", pa.int8(), False), pa.field("text", pa.binary())])
    values = [{"n": 0, "text": bytes(30_000) if n == 5 else b""} for n in range(20_000)]
    pq.write_table(pa.table({"a": pa.array(values, kind)}), path := tmp_path / "a.parquet")
    assert rf.open(path).select(["a/text"])[5] == {"a": {"text": bytes(30_000)}}


def test_a_stored_column_of_that_name_wins(tmp_path):
    columns = {"a": pa.array([{"b": b"field"}] * 2), "a/b": [b"column", None]}
    rf.write(columns, path := tmp_path / "a.parquet")
    assert rf.open(path).select(["a/b"])[0] == {"a/b": b"column"}
    [batch] = rf.open(path, decode={"a/b": len}).feed(2, fill={"a/b": -1}, mask=["a/b"])
    assert (batch["a/b"].tolist(), batch["a/b_mask"].tolist()) == ([6, -1], [True, False])
    assert batch["a"]["b"].tolist() == [b"field"] * 2
    with pytest.raises(rf.SchemaError, match="Two columns are named 'a/b'"):
        rf.write(columns, tmp_path / "a.tfrecord")


def test_a_wrong_field_is_named(path):
    for wrong in (
        lambda: rf.open(path).select(["a/idz"]),
        lambda: rf.open(path, decode={"a/idz": len}),
    ):
        with pytest.raises(rf.SchemaError, match=r"no column 'a/idz'\. Did you mean 'a/ids'"):
            wrong()
    with pytest.raises(ValueError, match="fill names 'a/ids'"):
        rf.open(path).select(["a/n"]).feed(2, fill={"a/ids": 0})
    with pytest.raises(ValueError, match="both 'a/in' and its field 'a/in/raw'"):
        rf.open(path, decode={"a/in": len, "a/in/raw": len})
    with pytest.raises(ValueError, match="'many/n' lies in a list"):
        rf.open(path).feed(2, mask=["many/n"])


def test_fields_are_decoded_in_place_and_follow_views(path):
    plus_id = rf.Apply(lambda data, number: len(data) + 10 * number, needs=["id"])
    dataset = rf.open(path, decode={"a/in/raw": plus_id, "many/raw": len})
    assert dataset.to_arrow() == rf.open(path).to_arrow()
    assert (dataset[2]["a"]["in"], dataset[3]["a"]) == ({"raw": 22, "m": 2}, None)
    assert dataset[2]["many"] == [{"raw": 0, "n": None}, {"raw": 1, "n": 1}]
    view = dataset[:3].rename({"a": "b", "id": "number"}).select(["b/in", "many/raw"])
    [batch] = view.feed(3)
    assert batch["b"]["in"]["raw"].tolist() == [0, 11, 22]
    assert batch["many"].values["raw"].tolist() == [0, 0, 1]
    assert dataset.select(["a/n"])[2] == {"a": {"n": 2}}
    pairs = dataset[:3].select(["many/raw"]).map(lambda b: {"n": np.diff(b["many"].offsets)})
    assert [each["n"] for each in pairs] == [0, 1, 2]


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_fill_mask_and_pad_reach_a_field(path, output):
    dataset = rf.open(path, decode={"a/in/raw": len})[:4]
    options = {"mask": ["a/n"], "pad": {"a/ids": rf.Pad(9)}, "output": output}
    [batch] = dataset.feed(4, fill={"a": -1, "a/n": 7, "many/n": -2}, **options)
    inner = batch["a"].pop("in")
    assert {name: values.tolist() for name, values in (batch["a"] | inner).items()} == {
        "n": [0, 7, 2, 7],
        "n_mask": [True, False, True, False],
        "ids": [[9, 9], [1, 9], [2, 2], [9, 9]],
        "ids_length": [0, 1, 2, 0],
        "raw": [0, 1, 2, -1],
        "m": [0, 1, 2, -1],
    }
    assert batch["many"].values["n"].tolist() == [-2, -2, 1, -2, 1, 2]


def test_specs_have_a_decoded_field_in_its_place(path):
    decode = {"a/in/raw": rf.Apply(len, dtype="int64", shape=())}
    dataset = rf.open(path, decode=decode).select(["a/in"])
    options = CollateOptions(mask=["a"])
    specs = Collator(dataset.schema, ["a"], dataset._decoders, options).specs()
    number, flag = (np.int64, (None,)), (bool, (None,))
    assert specs == {"a": {"in": {"raw": number, "m": number, "raw_mask": flag}}, "a_mask": flag}


def test_a_null_in_a_field_that_is_left_out_does_not_count(path, tmp_path):
    rf.write(rf.open(path)[:3], short := tmp_path / "b.parquet")
    with pytest.raises(rf.SchemaError, match="no value for 'a'"):
        rf.open(short).select(["a/n"]).feed(3)
    assert len(list(rf.open(short).select(["a/in"]).feed(3))) == 1


def test_a_record_whose_field_does_not_decode_can_be_skipped(path):
    decode = {"a/in/raw": lambda data: 10 // (len(data) - 1)}
    dataset = rf.open(path, decode=decode, on_decode_error="skip")[:3].select(["id", "a/in"])
    with pytest.warns(rf.DataWarning, match="record 1 .*'a/in/raw'"):
        batches = list(dataset.feed(1))
    assert [bool(batch["_valid"][0]) for batch in batches] == [True, False, True]
    assert batches[1]["a"]["in"]["raw"][0] in (-10, 10)


def test_a_mask_or_a_length_goes_beside_its_own_field_and_replaces_none(tmp_path):
    struct = {"n": 1, "n_mask": 7, "ids": [1], "ids_length": 7, "n_more": {"m": 2}}
    pq.write_table(pa.table({"a": [struct]}), tmp_path / "a.parquet")
    dataset = rf.open(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="adds 'a/n_mask', which is already"):
        dataset.feed(1, mask=["a/n"])
    with pytest.raises(ValueError, match="adds 'a/ids_length', which is already"):
        dataset.feed(1, pad={"a/ids": rf.Pad(0)})
    [batch] = dataset.select(["a/n", "a/n_more"]).feed(1, mask=["a/n", "a/n_more/m"])
    assert batch["a"].keys() == {"n", "n_mask", "n_more"}
    assert batch["a"]["n_more"].keys() == {"m", "m_mask"}


def test_a_view_that_takes_whole_columns_says_so(path):
    dataset = rf.open(path)
    for view in (
        lambda: dataset.rename({"a/n": "n"}),
        lambda: dataset.cast({"a/n": pa.int8()}),
        lambda: dataset.map(dict, columns=["a/n"]),
    ):
        with pytest.raises(rf.SchemaError, match=r"'a/n' is a field of a struct.* Name 'a'"):
            view()


def test_a_feed_of_structs_is_written(path, tmp_path):
    dataset = rf.open(path).filter(pc.field("id") != 3).select(["a/in", "many/raw"])
    rf.write(dataset.feed(2, tail="pad"), tmp_path / "b.parquet")
    assert pq.read_table(tmp_path / "b.parquet").to_pylist() == dataset.to_arrow().to_pylist()
    rf.write(dataset.feed(2), tmp_path / "b.tfrecord")
    assert rf.open(tmp_path / "b.tfrecord").to_arrow()["a/in/m"].to_pylist() == [0, 1, 2, 4, 5]
