"""Files, shards, compression and the kinds of data that `rf.write` and `rf.Writer` take."""

import gzip
import json
import os
import signal
import sqlite3
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import wire

import recordfeed as rf
from recordfeed.dataset import tabulate

TABLE = pa.table({"id": range(10), "text": [f"t{i}" for i in range(10)]})
CODECS = {"a.tfrecord": "", "a.tfrecord.gz": "GZIP", "a.tfrecord.zlib": "ZLIB"}


def by_tensorflow(path, codec=""):
    return list(tf.compat.v1.io.tf_record_iterator(str(path), codec))


def ids(path):
    if ".jsonl" in str(path):
        return [json.loads(line)["id"] for line in Path(path).read_text().splitlines()]
    if ".parquet" in str(path):
        return pq.read_table(path)["id"].to_pylist()
    examples = map(tf.train.Example.FromString, by_tensorflow(path))
    return [example.features.feature["id"].int64_list.value[0] for example in examples]


def members(packed):
    while packed:
        inflater = zlib.decompressobj(31)
        yield inflater.decompress(packed)
        packed = inflater.unused_data


def test_payloads_are_framed_unchanged(tmp_path):
    with rf.Writer(tmp_path / "a") as writer:
        for payload in (b"", bytearray(b"a\0"), memoryview(b"abcd")[::2], np.ones(1, np.uint8)):
            writer.write(payload)
        writer.write({"id": 1})
        writer.write(b"z")
        assert writer.count == 6
    expected = wire.frames(b"", b"a\0", b"ac", b"\1", wire.example({"id": 1}), b"z")
    assert (tmp_path / "a").read_bytes() == expected


@pytest.mark.parametrize(
    ("record", "hint"),
    [("text", r"\.encode"), (tf.train.Example(), "SerializeToString"), (3, "int"), ([{}], "list")],
    ids=str,
)
def test_what_is_not_a_record_is_refused(tmp_path, record, hint):
    with rf.Writer(tmp_path / "a") as writer, pytest.raises(TypeError, match=hint):
        writer.write(record)


@pytest.mark.parametrize("count", [0, 3000])
@pytest.mark.parametrize("name", CODECS)
def test_tensorflow_reads_each_compression(tmp_path, name, count):
    payloads = [b"%d" % i * (i % 700) for i in range(count)]
    rf.write(payloads, tmp_path / name)
    assert by_tensorflow(tmp_path / name, CODECS[name]) == payloads
    assert list(rf.open(tmp_path / name).records()) == payloads


def test_gzip_members_are_full_and_end_on_records(tmp_path):
    rf.write([bytes(984)] * 20_000, tmp_path / "a.gz")
    sizes = [len(member) for member in members((tmp_path / "a.gz").read_bytes())]
    assert sizes == [263_000] * 76 + [12_000]


def test_gzip_has_no_empty_member_unless_it_is_empty(tmp_path):
    rf.write([bytes(1 << 18)] * 2, tmp_path / "full.gz")
    rf.write([], tmp_path / "empty.gz")
    assert list(map(len, members((tmp_path / "full.gz").read_bytes()))) == [(1 << 18) + 16] * 2
    assert list(members((tmp_path / "empty.gz").read_bytes())) == [b""]


def test_bytes_do_not_depend_on_threads_or_batches(tmp_path):
    table = pa.table({"id": np.arange(200_000)})
    rf.write(table, tmp_path / "a.gz", threads=1)
    rf.write(table.to_batches(777), tmp_path / "b.gz", threads=3)
    assert (tmp_path / "a.gz").read_bytes() == (tmp_path / "b.gz").read_bytes()


def test_options_win_over_the_name(tmp_path):
    rf.write([b"a"], tmp_path / "a.gz", compression="none")
    rf.write([b"a"], tmp_path / "b.csv", format="tfrecord", compression="zlib", compression_level=9)
    assert (tmp_path / "a.gz").read_bytes() == wire.frames(b"a")
    assert (tmp_path / "b.csv").read_bytes() == zlib.compress(wire.frames(b"a"), 9)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.csv.gz", {}, ".csv is not a format"),
        ("a@2.tar.gz", {}, ".tar is not a format"),
        ("a.riegeli", {}, ".riegeli is not a format"),
        ("a.riegeli-00000-of-00001", {}, ".riegeli is not a format"),
        ("a.tfrecord.lzo", {}, ".lzo is not a compression"),
        ("a.tfrecord", {"compression": "brotli"}, "compression must be one of"),
        ("a.parquet", {"compression": "zlib"}, "compression must be one of"),
        ("a@0.tfrecord", {}, "number of shards"),
    ],
)
def test_name_or_option_that_cannot_be_honoured_is_refused(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        rf.write(TABLE, tmp_path / name, **options)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("suffix", ["tfrecord", "parquet", "jsonl"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE.to_batches()[0],
        lambda: TABLE.to_reader(3),
        lambda: iter(TABLE.to_batches(3)),
        lambda: [TABLE[:4], TABLE[4:]],
        lambda: TABLE.to_pydict(),
        lambda: {"id": np.arange(10), "grid": np.zeros((10, 2, 3), np.uint8)},
        lambda: iter(TABLE.to_pylist()),
        lambda: pd.DataFrame(TABLE.to_pydict()),
        lambda: pl.from_arrow(TABLE).with_columns(kind=pl.col("text").cast(pl.Categorical)),
        lambda: duckdb.sql("select range as id from range(10)"),
    ],
)
def test_each_kind_of_data_goes_to_each_format(tmp_path, make, suffix):
    path = tmp_path / f"a.{suffix}"
    assert rf.write(make(), path) == rf.Written([str(path)], 10)
    assert ids(path) == list(range(10))


def test_mistaken_arguments_are_explained(tmp_path):
    with pytest.raises(TypeError, match="the data first"):
        rf.write(tmp_path / "a", TABLE)
    with pytest.raises(TypeError, match="put the dict in a list"):
        rf.write({"text": "hi"}, tmp_path / "a")
    with pytest.raises(rf.SchemaError, match="one length"):
        rf.write({"a": [1], "b": [1, 2]}, tmp_path / "a")
    with pytest.raises(ValueError, match=r"Use rf\.write"):
        rf.Writer(tmp_path / "a.parquet")


def test_iterable_runs_in_the_callers_thread(tmp_path):
    cursor = sqlite3.connect(":memory:").execute("select 0 union select 1 union select 2")
    rf.write((pa.record_batch({"id": [id]}) for (id,) in cursor), tmp_path / "a")
    assert ids(tmp_path / "a") == [0, 1, 2]


@pytest.mark.parametrize("suffix", ["tfrecord", "parquet", "jsonl"])
class TestShards:
    def test_known_length_is_cut_in_order(self, tmp_path, suffix):
        written = rf.write(TABLE.to_batches(4), tmp_path / f"a@4.{suffix}")
        assert written.paths[1] == str(tmp_path / f"a-00001-of-00004.{suffix}")
        assert list(map(ids, written.paths)) == [[0, 1, 2], [3, 4, 5], [6, 7], [8, 9]]

    def test_unknown_length_is_dealt_in_turn(self, tmp_path, suffix):
        written = rf.write(TABLE.to_reader(3), tmp_path / f"a@4.{suffix}")
        assert list(map(ids, written.paths)) == [[0, 4, 8], [1, 5, 9], [2, 6], [3, 7]]

    def test_view_types_are_dealt(self, tmp_path, suffix):
        frame = pl.DataFrame({"id": [0, 1, 2], "tags": [["a"], None, []], "blob": [b"\0"] * 3})
        written = rf.write(pa.RecordBatchReader.from_stream(frame), tmp_path / f"a@2.{suffix}")
        assert list(map(ids, written.paths)) == [[0, 2], [1]]

    @pytest.mark.parametrize("known", [False, True])
    def test_empty_shards_exist(self, tmp_path, suffix, known):
        written = rf.write(
            TABLE[:1] if known else TABLE[:1].to_reader(), tmp_path / f"a@3.{suffix}"
        )
        assert list(map(ids, written.paths)) == [[0], [], []]

    def test_failure_in_the_last_shard_publishes_none(self, tmp_path, suffix):
        old = rf.write(TABLE, tmp_path / f"a@2.{suffix}").paths
        with pytest.raises(TypeError):
            rf.write(
                [pa.table({"id": range(40), "pad": ["x" * 2**19] * 40}), None],
                tmp_path / f"a@2.{suffix}",
            )
        assert sorted(map(str, tmp_path.iterdir())) == old
        assert ids(old[0]) == [0, 1, 2, 3, 4]


def test_exception_leaves_the_older_file(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyError), rf.Writer(tmp_path / "a") as writer:
        writer.write(bytes(3 << 20))
        raise KeyError
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_kill_leaves_no_file_of_that_name(tmp_path):
    code = (
        "import os, recordfeed as rf\n"
        "writer = rf.Writer('a'); writer.write(bytes(3 << 20)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [name[0] for name in os.listdir(tmp_path)] == ["."]


def test_writer_that_is_never_closed_warns(tmp_path):
    with pytest.warns(rf.DataWarning, match="never closed"):
        rf.Writer(tmp_path / "a").write(b"x")
    assert os.listdir(tmp_path) == []


def test_full_disk_is_an_error_that_close_repeats():
    writer = rf.Writer("/dev/full")
    with pytest.raises(OSError, match="No space"):
        writer.write(bytes(3 << 20))
    with pytest.raises(OSError, match="earlier write"):
        writer.close()


def test_closed_writer_closes_again_but_does_not_write(tmp_path):
    with rf.Writer(tmp_path / "a") as writer:
        writer.close()
    with pytest.raises(ValueError, match="is closed"):
        writer.write(b"")


def test_threads_share_a_writer(tmp_path):
    with rf.Writer(tmp_path / "a@2") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda id: writer.write({"id": id, "pad": bytes(2000)}), range(2000)))
    assert sorted(ids(writer.paths[0]) + ids(writer.paths[1])) == list(range(2000))


def test_url_is_written(tmp_path):
    rf.write(TABLE, f"memory://{tmp_path.name}/a@2.tfrecord.gz")
    assert rf.open(f"memory://{tmp_path.name}/a@2.tfrecord.gz")[9]["id"] == 9


class TestDatasets:
    # Keys out of order, a kindless feature and an unknown field: encoding again would lose them.
    ODD = tuple(wire.example({"z": None, "id": id, "a": b"x"}) + b"\x78\x01" for id in range(6))

    @pytest.fixture
    def dataset(self, tmp_path):
        (tmp_path / "in-00000-of-00001").write_bytes(wire.frames(*self.ODD))
        return rf.open(tmp_path / "in@1")

    def test_whole_records_are_copied_byte_for_byte(self, tmp_path, dataset):
        written = rf.write(dataset[1:5], tmp_path / "out@2.gz")
        shards = [tuple(by_tensorflow(path, "GZIP")) for path in written.paths]
        assert shards == [self.ODD[1:3], self.ODD[3:5]]

    def test_filtered_records_are_copied_byte_for_byte(self, tmp_path, dataset):
        rf.write(dataset.filter(pc.field("id") > 3), tmp_path / "out")
        assert tuple(by_tensorflow(tmp_path / "out")) == self.ODD[4:]

    def test_selected_columns_are_encoded_again(self, tmp_path, dataset):
        rf.write(dataset.select(["id"]), tmp_path / "a")
        rf.write(rf.open(tmp_path / "in@1", schema=pa.schema({"id": pa.int8()})), tmp_path / "b")
        expected = [wire.example({"id": id}) for id in range(6)]
        assert by_tensorflow(tmp_path / "a") == by_tensorflow(tmp_path / "b") == expected

    def test_other_payloads_survive_parquet(self, tmp_path):
        payloads = [b"\xff\0", b"\x07 not an Example"]
        rf.write(payloads, tmp_path / "a")
        rf.write(rf.open(tmp_path / "a"), tmp_path / "b.parquet")
        rf.write(rf.open(tmp_path / "b.parquet"), tmp_path / "c")
        assert by_tensorflow(tmp_path / "c") == payloads

    def test_raw_says_whether_a_column_is_payloads(self, tmp_path):
        rf.write({"record": [b"x"]}, tmp_path / "feature", raw=False)
        rf.write({"other": [b"x"]}, tmp_path / "payload", raw=True)
        rf.write({"record": ["x"]}, tmp_path / "text")
        assert by_tensorflow(tmp_path / "feature") == [wire.example({"record": b"x"})]
        assert by_tensorflow(tmp_path / "text") == [wire.example({"record": b"x"})]
        assert by_tensorflow(tmp_path / "payload") == [b"x"]

    @pytest.mark.parametrize("output", ["numpy", "torch", "arrow"])
    def test_feed_is_written_without_its_padding(self, tmp_path, output):
        rows = [{"id": id, "list": np.arange(id), "text": b"a\0"} for id in range(6)]
        rf.write(rows, tmp_path / "a")
        feed = rf.open(tmp_path / "a").feed(4, shuffle=True, tail="pad", output=output)
        rf.write(feed, tmp_path / "b")
        assert ids(tmp_path / "b") != list(range(6))
        assert sorted(by_tensorflow(tmp_path / "b")) == sorted(by_tensorflow(tmp_path / "a"))

    def test_input_is_never_replaced(self, tmp_path, dataset):
        (tmp_path / "link").symlink_to(tmp_path / "in-00000-of-00001")
        for data, name in ((dataset, "in@1"), (dataset[:2], "link"), (dataset.feed(2), "in@1")):
            with pytest.raises(ValueError, match="one of the files being read"):
                rf.write(data, tmp_path / name)
        assert tuple(by_tensorflow(tmp_path / "link")) == self.ODD


class TestRowsToParquet:
    @pytest.fixture(autouse=True, params=[1, 1 << 20], ids=["row by row", "in one batch"])
    def batch_bytes(self, monkeypatch, request):
        monkeypatch.setattr(tabulate, "_BATCH_BYTES", request.param)

    def test_late_keys_and_types_are_kept(self, tmp_path):
        rows = [
            {},
            {"a": 1, "b": [], "s": {"x": 1}},
            {"a": 0.1, "b": [b"\0"], "s": {"y": "z"}, "c": 1},
        ]
        rf.write(iter(rows), tmp_path / "a.parquet")
        assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {
            "a": [None, 1.0, 0.1],
            "b": [None, [], [b"\0"]],
            "s": [None, {"x": 1, "y": None}, {"x": None, "y": "z"}],
            "c": [None, None, 1],
        }

    def test_reused_arrays_keep_their_shape_and_type(self, tmp_path):
        grid = np.zeros((2, 1), np.uint8)
        rf.write(({"grid": grid} for grid[0] in range(2)), tmp_path / "a.parquet")
        column = pq.read_table(tmp_path / "a.parquet")["grid"]
        assert column.to_pylist() == [[[0], [0]], [[1], [0]]]
        assert column.type.value_type.value_type == pa.uint8()

    @pytest.mark.parametrize(
        "values", [(1, "a"), (2**53 + 1, 0.5), (1, 2**64), (date.min, datetime.max)]
    )
    def test_values_with_no_common_type_are_refused(self, tmp_path, values):
        with pytest.raises(rf.SchemaError, match="key"):
            rf.write([{"key": value} for value in values], tmp_path / "a.parquet")


def test_batches_of_two_schemas_cannot_share_a_parquet_file(tmp_path):
    with pytest.raises(rf.SchemaError, match="one schema"):
        rf.write([TABLE.select(["id"]), TABLE], tmp_path / "a.parquet")


def test_json_lines_are_gzipped_by_name(tmp_path):
    rf.write([{"a": np.arange(2), "b": None}, b"\xff"], tmp_path / "a.jsonl.gz")
    expected = b'{"a": [0, 1], "b": null}\n{"record": {"base64": "/w=="}}\n'
    assert gzip.decompress((tmp_path / "a.jsonl.gz").read_bytes()) == expected


@pytest.mark.parametrize("name", ["a.tfrecord", "a.parquet"])
@pytest.mark.parametrize("offsets", [[0, 4, 2, 5], [0, 9, 5], [0, 3, 9], [-1, 5]])
def test_a_ragged_with_unsound_offsets_is_refused(tmp_path, name, offsets):
    with pytest.raises(rf.SchemaError, match="offsets of 'ids' must rise"):
        rf.write({"ids": rf.Ragged(np.arange(5), np.array(offsets))}, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_ragged_may_leave_out_values_at_both_ends(tmp_path):
    rf.write({"ids": rf.Ragged(np.arange(5), np.array([1, 3, 3, 4]))}, tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["ids"].to_pylist() == [[1, 2], [], [3]]


def test_masked_values_in_a_list_of_matrices_are_null(tmp_path):
    rows = [np.ma.array([[1, 2]], mask=[[0, 1]]), np.array([[3, 4]])]
    rf.write({"grid": rows}, tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["grid"].to_pylist() == [[1, None], [3, 4]]


@pytest.mark.parametrize("transform", [None, lambda batch: {"id": batch["id"]}])
def test_a_stored_column_called_valid_drops_no_row_of_a_feed(tmp_path, transform):
    columns = {"id": [1, 2], "_valid": [True, False]}
    feed = rf.open(rf.write(columns, tmp_path / "a.parquet").paths).feed(2, transform=transform)
    rf.write(feed, tmp_path / "b.parquet")
    expected = transform(columns) if transform else columns
    assert pq.read_table(tmp_path / "b.parquet").to_pydict() == expected
