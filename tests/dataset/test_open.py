"""Opening files as users have them, and reading them in order."""

import gzip
import io
import pickle
import subprocess
import sys
import warnings
import zlib
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from wire import example, frames

import recordfeed as rf


def examples(ids):
    return frames(*(example({"id": i}) for i in ids))


def ids(ds):
    return [i for batch in ds.batches() for i in batch["id"].to_pylist()]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, data):
    with open(name, "wb") as file:
        file.write(data)
    return name


@pytest.mark.parametrize("length", [0x8B1F, 0x088B1F, 0x9C78, 0x0178, 0x524150])
def test_plain_file_whose_first_length_begins_with_a_magic_number(length):
    rf.write([b"a" * length, b"b"], "data")
    assert list(rf.open("data").records()) == [b"a" * length, b"b"]


@pytest.mark.parametrize("name", ["a.gz", "a.tfrecord", "a.parquet", "a.txt", "part-m-00000"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_compression_is_told_from_content(tmp_path, name, compress):
    put(name, compress(examples(range(5))))
    put("b", examples([5]) if name < "b" else b"")
    assert ids(rf.open(name)) == ids(rf.open(tmp_path))[:5] == [0, 1, 2, 3, 4]


def test_bytes_that_end_in_nul_keep_them():
    ds = rf.open(put("a", frames(example({"x": b"a\0\0"}))))
    assert ds[0]["x"] == ds.to_arrow()["x"][0].as_py() == next(iter(ds.feed(1)))["x"][0] == b"a\0\0"


def test_empty_first_shard_and_a_feature_only_in_the_last():
    put("d-00000-of-00003", gzip.compress(b""))
    put("d-00001-of-00003", gzip.compress(examples([1])))
    put("d-00002-of-00003", gzip.compress(frames(example({"id": 2, "late": 0.5}))))
    rows = [row for batch in rf.open("d@3").batches() for row in batch.to_pylist()]
    assert rows == [{"id": 1, "late": None}, {"id": 2, "late": 0.5}]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_members_may_be_empty_and_may_split_a_record(compress):
    data = examples(range(300))
    cuts = [data[:1000], b"", data[1000:1003], b"", data[1003:], b""]
    ds = rf.open(put("a", b"".join(map(compress, cuts))))
    assert ids(ds) == ids(ds[:]) == [row["id"] for row in map(ds.__getitem__, range(300))]
    assert ids(ds) == list(range(300))


@pytest.mark.parametrize("data", [b"", gzip.compress(b""), zlib.compress(b"")])
def test_empty_file_has_no_records(data):
    ds = rf.open(put("a", data))
    assert (len(ds), ds.schema.names, ds.to_arrow().num_rows) == (0, [], 0)
    assert list(ds) == list(ds.records()) == list(ds.batches()) == list(ds.feed(2)) == []


def test_side_files_in_a_folder_are_left_out(tmp_path):
    put("data-0.tfrecord", examples([1, 2]))
    for name in ["README", "LICENSE.txt", "labels.csv", "info.json", "_SUCCESS", "a.tfrecord.idx"]:
        put(name, b"a,b\n1,2\n")
    put("vocab.txt.gz", gzip.compress(b"word\n" * 9))
    assert ids(rf.open(tmp_path)) == ids(rf.open("*")) == [1, 2]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"<!DOCTYPE html><html>", "an HTML page"),
        (b"a,b\n1,2\n", "a CSV file"),
        (b"some notes\n", "text.* Name only the data files"),
        (gzip.compress(b"a,b\n1,2\n" * 9), "a CSV file"),
        (gzip.compress(gzip.compress(examples([1]))), "compressed twice"),
        (b'\xef\xbb\xbf{"a": 1}\n', "JSON"),
        (b"\x04\x22\x4d\x18" + bytes(range(40)), "LZ4"),
        (b"\xff\x06\x00\x00sNaPpY" + bytes(range(40)), "Snappy"),
    ],
)
def test_other_formats_are_named(data, said):
    with pytest.raises(rf.FormatError, match=f"x.tfrecord seems to be .*{said}"):
        len(rf.open(put("x.tfrecord", data)))


@pytest.mark.parametrize("text", ["a,b\n1,2\n", "a;b\n1;2\n", "a\tb\n1\t2\n", '{"a":1,"b":2}\n'])
def test_the_line_that_a_format_error_offers_works(text):
    with pytest.raises(rf.FormatError) as caught:
        len(rf.open(put("it's.txt", text.encode())))
    exec(str(caught.value).partition("with: ")[2])
    assert list(rf.open("out.parquet")) == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("size", [1, 1000, 4096, 10**6])
def test_batches_are_in_order_and_full_across_chunks_and_files(threads, size):
    count = 30_000 if size > 1 else 900
    rf.write(pa.table({"id": np.arange(count), "pad": [b"x" * 200] * count}), "d@3")
    batches = list(rf.open("d@3", threads=threads).batches(size))
    assert [b.num_rows for b in batches[:-1]] == [size] * ((count - 1) // size)
    assert np.array_equal(pa.concat_batches(batches)["id"], np.arange(count))


def test_record_larger_than_a_chunk():
    payloads = [b"a", np.random.default_rng(0).bytes(9_000_000), b"c"]
    for name in ("a.tfrecord", "a.gz"):
        rf.write(payloads, name)
        assert list(rf.open(name).records()) == [row["record"] for row in rf.open(name)[:]]
        assert list(rf.open(name).records()) == payloads


def test_duckdb_and_polars_query_a_dataset():
    import duckdb
    import polars

    dataset = rf.open(put("a", examples(range(100))))
    assert duckdb.sql("select sum(id) from dataset where id < 10").fetchall() == [(45,)]
    assert polars.DataFrame(dataset)["id"].sum() == 4950


def test_dataset_pickles_without_what_it_has_learnt():
    rf.write(pa.table({"id": np.arange(100_000)}), "a")
    ds = rf.open("a")
    assert ds[99_999] == {"id": 99_999}
    assert len(pickle.dumps(ds)) < 3000
    assert pickle.loads(pickle.dumps(ds))[5] == {"id": 5}


@pytest.mark.parametrize("order", ["recordfeed, tensorflow", "tensorflow, recordfeed"])
def test_import_beside_tensorflow(order):
    put("a", examples([7]))
    code = f"""import {order}
payload, = recordfeed.open("a").records()
print(tensorflow.train.Example.FromString(payload).features.feature["id"].int64_list.value[0])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "7\n"


def test_repr_says_what_it_is_and_escapes_names():
    ds = rf.open(put("a", frames(example({"<b>": 1}), example({"<b>": 2}))))
    assert repr(ds[1:].select("<b>")) == (
        "<recordfeed.Dataset: tfrecord 'a', 64 B, records 1 to 2, columns ['<b>']>"
    )
    assert "<td>&lt;b&gt;</td><td>int64</td>" in ds._repr_html_()


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_record_reader_seeks_to_its_offsets(compress):
    payloads = [bytes([i]) * 3000 for i in range(100)]
    with rf.RecordReader(put("a", compress(frames(*payloads)))) as reader:
        assert (reader.read(), reader.offset) == (payloads[0], 3016)
        for number in (5, 99, 3, 4, 0, 70):
            reader.seek(number * 3016)
            assert reader.read() == payloads[number]
        reader.seek(100 * 3016)
        assert reader.read() is reader.read() is None
        reader.seek(7)
        with pytest.raises(rf.CorruptRecordError, match="at byte 7 "):
            reader.read()
    with pytest.raises(ValueError, match="closed"):
        reader.read()


def test_record_reader_sees_appended_records():
    reader = rf.RecordReader(put("a", frames(b"one")))
    assert list(reader) == [b"one"]
    with open("a", "ab") as file:
        file.write(frames(b"two"))
    assert list(reader) == [b"two"]


def test_parse_example_needs_no_schema():
    payload = example({"n": [1, -1], "t": b"hi", "none": None}, {"t": [0.5, [1.0, 2.0]]})
    parsed = rf.parse_example(payload)
    assert (parsed["n"].tolist(), parsed["t"], parsed["none"]) == ([1, -1], [b"hi"], None)
    assert [step.tolist() for step in parsed["t[]"]] == [[0.5], [1.0, 2.0]]
    with pytest.raises(rf.FormatError, match="not a valid Example"):
        rf.parse_example(b"\xff")


@pytest.mark.parametrize(("name", "start"), [("GZIP", b"\x1f"), ("ZLIB", b"\x78"), ("", b"\x0f")])
def test_codecs_may_be_spelled_as_in_tensorflow(name, start):
    rf.write([{"id": 1}], "data.gz", compression=name)
    with open("data.gz", "rb") as file:
        assert file.read(1) == start
    assert ids(rf.open("data.gz", compression=name)) == [1]


def test_shards_left_from_an_earlier_write_warn():
    for name in ["data/train@2.tfrecord", "data/train@3.tfrecord", "data/val@4.tfrecord"]:
        rf.write([{"id": 1}], name)
    with pytest.warns(rf.DataWarning, match=r"train-\*-of-00002.tfrecord and .*-of-00003"):
        rf.open("data")
    with warnings.catch_warnings(action="error"):
        assert ids(rf.open(["data/*-of-00003*", "data/val*"])) == [1, 1]


@pytest.mark.parametrize(
    ("good", "bad"),
    [("cars.tfrecord", "license_plates.tfrecord"), ("a", "notices"), ("part-1.pb", "part-2.pb")],
)
def test_a_broken_data_file_is_not_taken_for_a_side_file(good, bad):
    put(good, examples([1]))
    put("LICENSE-2.0", b"Apache")
    put(bad, b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(rf.FormatError, match=f"{bad} seems to be a Git LFS pointer"):
        len(rf.open("."))


@pytest.mark.parametrize("on_damage", ["raise", "skip"])
@pytest.mark.parametrize(("stored", "claimed"), [*permutations(["none", "gzip", "zlib"], 2)])
def test_the_wrong_codec_is_a_mistake_and_not_damage(stored, claimed, on_damage):
    rf.write([{"id": 1}], "data", compression=stored)
    with pytest.raises(rf.FormatError, match=f"read as '{claimed}'. Leave compression= out"):
        len(rf.open("data", compression=claimed, on_damage=on_damage))


def test_a_tfds_folder_is_not_read_as_plain_shards_in_silence(corpus):
    folder = corpus / "octo-rlds/bridge_dataset/1.0.0"
    assert len(rf.open([folder], split="val")) == 25
    with pytest.warns(rf.DataWarning, match="1.0.0 is a TFDS folder.* all its splits"):
        rf.open([folder, put("more.tfrecord", examples([1]))])


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        (io.BytesIO(b"a\0b"), {}, "Expected a path, .* not BytesIO"),
        ("a.parquet", {"strings": True}, "strings must be a list of names"),
        ("a.parquet", {"decode": len}, "decode must be like"),
        ("a.parquet", {"index": "a.rfindex"}, "Parquet has no index"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_named(source, options, said):
    rf.write([{"id": 1}], "a.parquet")
    with pytest.raises((TypeError, rf.FormatError), match=said):
        rf.open(source, **options)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.parquet"])
def test_strings_applies_to_a_given_schema(name):
    rf.write([{"id": 1, "text": b"hi"}], name)
    schema = pa.schema({"text": pa.binary()})
    assert list(rf.open(name, schema=schema, strings=["text"])) == [{"text": "hi"}]
    with pytest.raises(rf.SchemaError, match="strings= names 'id'"):
        list(rf.open(name, schema=schema, strings=["id"]))


def test_a_misspelt_decoder_is_not_dropped_by_select():
    rf.write([{"image": b"x"}], "a")
    with pytest.raises(rf.SchemaError, match=r"no column 'imgae'\. Did you mean 'image'"):
        rf.open("a", decode={"imgae": len}).select(["image"])


def test_keeping_bytes_takes_a_group_and_refuses_a_wrong_name(corpus):
    ds = rf.open(corpus / "octo-rlds", split="val", decode={"steps/observation": None})
    assert ds[0]["steps"]["observation"]["image_0"][0].startswith(b"\xff\xd8")
    with pytest.raises(rf.SchemaError, match="no column 'image_0'"):
        rf.open(corpus / "octo-rlds", split="val", decode={"image_0": None})


def test_tfds_shards_that_were_compressed_afterwards_read_the_same(corpus):
    folder = corpus / "octo-rlds/bridge_dataset/1.0.0"
    for file in folder.iterdir():
        data = file.read_bytes()
        put(file.name, gzip.compress(data, 0) if "val.tfrecord" in file.name else data)
    plain, packed = (rf.open(f, split="val").select(["steps/action"]) for f in (folder, "."))
    assert packed.to_arrow() == plain.to_arrow()
    assert packed[20:].to_arrow() == plain[20:].to_arrow()
