"""However the data is read, an index that was given refuses files that have changed since."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
import tar_data
import tfds_data
import wire
from commands import EVERY_COMMAND, ok, run

import recordfeed as rf
from recordfeed.compat.hadoop import TFRecordFileInputFormat
from recordfeed.formats.records import catalog

SUFFIXES = ["tfrecord", "tfrecord.gz", "array_record", "bagz", "tar"]
# With as many records and other ids, a plain file keeps its size.
CHANGES = {"cut": range(5), "grown": range(12), "replaced": range(10, 20)}
READS = {
    "records": lambda ds: list(ds.records()),
    "batches": lambda ds: list(ds.batches()),
    "iteration": lambda ds: next(iter(ds)),
    "to_arrow": lambda ds: ds.to_arrow(),
    "item": lambda ds: ds[0],
    "feed": lambda ds: list(ds.feed(4)),
    "partitions": lambda ds: ds.partitions(100),
    "searched partitions": lambda ds: ds.partitions(100, exact=False),
}
STALE = "does not match"


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, ids):
    if path.endswith(".tar"):
        tar_data.put(Path(path), tar_data.shard(tar_data.samples(len(ids), ids[0])))
    else:
        rf.write([wire.example({"id": n}) for n in ids], path)
    return path


def indexed_then_changed(suffix, change="cut"):
    path = write(f"data.{suffix}", range(10))
    ok("index", path, "--out", "index")
    return write(path, CHANGES[change])


def unnoticed(open_it, reads=READS):
    found = []
    for name, read in reads.items():
        try:
            read(open_it())
            found.append(name)
        except rf.StateError as error:
            assert STALE in str(error)
    return found


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_way_of_reading_refuses_a_changed_file(suffix, change):
    path, reads = indexed_then_changed(suffix, change), READS | {"len": len}
    # With a schema, nothing needs the index for its survey.
    for options in ({}, {"schema": rf.open(path).schema, "on_damage": "skip"}):
        assert unnoticed(lambda o=options: rf.open(path, index="index", **o), reads) == []


@pytest.mark.parametrize(
    ("suffix", "count"), [("array_record", 99), ("array_record", 101), ("tar", 11)]
)
def test_a_file_that_changed_within_its_padding_is_refused(suffix, count):
    path = Path(write(f"data.{suffix}", range(round(count, -1))))
    ok("index", path, "--out", "index")
    before = path.read_bytes()
    after = Path(write(path.name, range(count))).read_bytes()
    assert (len(after), after[:1024], after[-1024:]) == (len(before), before[:1024], bytes(1024))
    assert unnoticed(lambda: rf.open(path, index="index")) == []
    path.write_bytes(before)
    assert len(rf.open(path, index="index")) == round(count, -1)


def test_a_text_index_refuses_a_cut_file():
    ok("index", write("data.tfrecord", range(10)), "--format", "dali", "--out", "data.idx")
    path, schema = write("data.tfrecord", range(5)), pa.schema({"id": pa.int64()})
    assert unnoticed(lambda: rf.open(path, index="data.idx", schema=schema)) == []


@pytest.mark.parametrize("kind", ["tfrecord", "array_record"])
def test_a_tfds_shard_that_was_replaced_is_refused(kind):
    first, second = tfds_data.numbered(Path("toy"), 3, 3, fileFormat=kind)
    ok("index", "toy", "--out", "index")
    shutil.copy(first, second)
    assert unnoticed(lambda: rf.open("toy", index="index")) == []


def test_a_stream_compares_the_files_that_were_not_compared_at_first(monkeypatch):
    monkeypatch.setattr(catalog, "MOST_PROBES", 2)
    paths = [write(f"{n}.tfrecord", range(10)) for n in range(4)]
    ok("index", *paths, "--out", "index")
    write(paths[1], range(10))
    assert len(list(rf.open(paths, index="index").records())) == 40
    write(paths[3], CHANGES["replaced"])
    with pytest.raises(rf.StateError, match=r"3\.tfrecord has changed"):
        list(rf.open(paths, index="index").records())


@pytest.mark.parametrize("command", sorted(EVERY_COMMAND.keys() - {"verify", "repair"}))
def test_commands_refuse_a_cut_file(command):
    arguments = EVERY_COMMAND[command]([indexed_then_changed("tfrecord")], "out.tfrecord")
    result = run(command, *arguments, "--index", "index")
    assert result.status and STALE in result.err
    assert not Path("out.tfrecord").exists()


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_verify_fails_a_changed_file(suffix, change):
    result = run("verify", indexed_then_changed(suffix, change), "--index", "index")
    assert result.status == 1
    assert ("has changed" if change == "replaced" else "the index lists 10") in result.out


def test_verify_names_each_parquet_file_that_differs_from_its_saved_footers():
    paths = [write(f"data/{name}.parquet", range(10)) for name in "abcd"]
    rf.open("data").prepare(save="index")
    ok("verify", "data", "--index", "index")
    write(paths[0], range(10, 20))
    write(paths[1], range(9))
    Path(paths[3]).rename("data/e.parquet")
    result = run("verify", "data", "--index", "index")
    assert result.status == 1
    assert [name for name in "abcde" if f"{name}.parquet has changed" in result.out] == ["a", "b"]
    assert "d.parquet" in result.out and "e.parquet is not in the index" in result.out


def test_repair_saves_a_file_that_was_cut_after_it_was_indexed():
    ok("repair", indexed_then_changed("tfrecord"), "out.tfrecord", "--index", "index")
    assert [row["id"] for row in rf.open("out.tfrecord")] == list(range(5))


def test_some_of_the_indexed_files_still_stream_with_a_warning():
    tfds_data.numbered(Path("toy"), 3, 3)
    ok("index", "toy", "--out", "index")
    with pytest.warns(rf.DataWarning, match="it is for 2 files, and there are 1"):
        half = list(rf.open("toy", split="train[:50%]", index="index"))
    assert half == list(rf.open("toy"))[:3]


def test_hadoop_splits_are_read_until_a_file_is_cut():
    paths = [write(f"{n}.tfrecord", range(10)) for n in range(2)]
    ok("index", *paths, "--out", "index")
    conf = {
        "mapreduce.input.fileinputformat.inputdir": ",".join(paths),
        "recordfeed.index": "index",
    }
    format = TFRecordFileInputFormat()
    readers = [format.create_record_reader(split, conf) for split in format.get_splits(conf)]
    assert [len(list(reader)) for reader in readers] == [10, 10]
    write(paths[1], range(5))
    with pytest.raises(rf.StateError, match=STALE):
        format.get_splits(conf)
