"""A table's superseded files are left out by its log, or warned of, however it is reached."""

import json
import os
from glob import glob
from pathlib import Path

import pyarrow as pa
import pytest
from commands import run
from deltalake import DeltaTable, write_deltalake
from folders import in_an_empty_folder, put, read  # noqa: F401
from stores import s3, s3_bucket  # noqa: F401

from recordfeed.compat.petastorm import make_batch_reader

PROTOCOL = {"protocol": {"minReaderVersion": 1}}


def commit(number, *actions):
    put(f"t/_delta_log/{number:020}.json", "\n".join(map(json.dumps, actions)).encode())


def add(path, **more):
    return {"add": {"path": path, **more}}


def remove(path):
    return {"remove": {"path": path}}


def real_table(checkpoint=False):
    """Its current ids are 1, 4 and 5. The partitions' values need escapes."""
    rows = pa.table({"id": [1, 2, 3, 4], "day": ["a b:%", "a b:%", "c", "d"]})
    write_deltalake("t", rows, partition_by=["day"])
    DeltaTable("t").delete("id = 2")
    if checkpoint:
        DeltaTable("t").create_checkpoint()
        os.remove(f"t/_delta_log/{0:020}.json")
    DeltaTable("t").update({"id": "5"}, predicate="id = 3")


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_delta_table_gives_its_current_rows_by_any_route(checkpoint, monkeypatch):
    real_table(checkpoint)
    assert read(sorted(DeltaTable("t").file_uris())) == ([1, 5, 4], "")
    for source in ("t", ".", "t/*", "t/*/*.parquet", "t/**/*.parquet", sorted(glob("t/day=*"))):
        assert read(source) == ([1, 5, 4], "")
    assert read("t/day=c") == read("t/day=c/*") == ([5], "")
    with make_batch_reader(Path("t").absolute().as_uri()) as reader:
        assert sorted(i for batch in reader for i in batch.id) == [1, 4, 5]
    ids, told = read(glob("t/day=c/*"))
    assert sorted(ids) == [3, 5] and "t is a Delta Lake table, whose log does not count" in told
    monkeypatch.chdir("t/day=c")
    assert read("*.parquet") == ([5], "")


def test_a_delta_table_in_a_bucket(s3):  # noqa: F811
    real_table(checkpoint=True)
    for path in filter(Path.is_file, Path("t").rglob("*")):
        s3.put(str(path), path.read_bytes())
    assert read(f"{s3.url}/t", storage_options=s3.options) == ([1, 5, 4], "")
    assert read(f"{s3.url}/t/day=c/*", storage_options=s3.options) == ([5], "")


def test_files_that_the_log_lacks_and_files_that_only_it_has_are_told():
    put("t/ab/old.parquet", 1), put("t/ab/new.parquet", 2), put("t/ab/failed.parquet", 3)
    commit(0, PROTOCOL, add("ab/old.parquet"))
    commit(1, remove("ab/old.parquet"), add("ab/new.parquet"), add("ab/lost.parquet"))
    for source in ("t", "t/ab"):
        ids, told = read(source)
        assert ids == [2] and "failed.parquet is left out" in told and "lost.parquet, which" in told
    report = run("verify", "t", "--json")
    assert (report.status, report.json["missing"]) == (1, [os.path.abspath("t/ab/lost.parquet")])
    assert report.json["left_out"][-1] == {
        "path": "t/ab/old.parquet",
        "reason": "superseded, by the log in _delta_log",
    }


@pytest.mark.parametrize(
    ("actions", "said"),
    [
        ([add("a.parquet", deletionVector={"cardinality": 1}), remove("a.parquet")], "vectors"),
        ([{"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}], "columns have"),
    ],
)
def test_what_the_right_files_do_not_put_right_is_warned_of(actions, said):
    put("t/a.parquet", 1), put("t/b.parquet", 2)
    commit(0, PROTOCOL, add("a.parquet"), remove("b.parquet")), commit(1, *actions)
    ids, told = read("t")
    assert ids == [1] and said in told


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        (f"{2:020}.json", b"{}", "it lacks entry 1"),
        (f"{1:020}.json", b"", "00001.json is empty"),
        (f"{1:020}.json", b'{"add": {"pa', "00001.json is damaged"),
        (f"{1:020}.json", b'{"add": {"size": 1}}', "it lacks 'path'"),
        (f"{1:020}.json", b'{"add": {"path": "s3://a/b"}}', "by their full paths"),
        (f"{1:020}.json", b'{"sidecar": {"path": "x"}}', "sidecars"),
        (
            f"{1:020}.json",
            b'{"protocol": {"readerFeatures": ["catalogManaged"]}}',
            "catalogManaged",
        ),
        (f"{1:020}.checkpoint.parquet", b"PAR1", "checkpoint.parquet is damaged"),
        (f"{1:020}.checkpoint.parquet", b"PAR1" + bytes(9) + b"\x09\0\0\0PAR1", "is damaged"),
    ],
)
def test_a_log_that_cannot_be_followed_leaves_nothing_out(name, content, said):
    put("t/a.parquet", 1), put("t/b.parquet", 2), put(f"t/_delta_log/{name}", content)
    commit(0, PROTOCOL, add("a.parquet"))
    ids, told = read("t")
    assert ids == [1, 2] and said in told and "old versions are read too" in told


def test_a_deleted_partition_gives_no_rows_unless_its_files_are_named():
    put("t/day=1/a.parquet", 1), commit(0, PROTOCOL, remove("day=1/a.parquet"))
    with pytest.raises(FileNotFoundError, match="log counts none of the files found"):
        read("t/day=1")
    assert read(["t/day=1/a.parquet"]) == ([1], "")


def test_half_a_checkpoint_is_passed_over():
    put("t/a.parquet", 1), put("t/b.parquet", 2)
    put(f"t/_delta_log/{0:020}.checkpoint.{1:010}.{2:010}.parquet", b"")
    commit(0, PROTOCOL, add("a.parquet"), remove("b.parquet"))
    assert read("t") == ([1], "")


@pytest.mark.parametrize("suffix", ["parquet", "tfrecord"])
def test_a_spark_stream_that_was_moved_gives_what_it_committed(suffix):
    def batch(name, *numbers):
        paths = (f"s3a://old/place/day=a%20b/part-{n}.{suffix}" for n in numbers)
        lines = ["v1", *(json.dumps({"path": path, "action": "add"}) for path in paths)]
        put(f"t/_spark_metadata/{name}", "\r\n".join(lines).encode("utf-8-sig"))

    for number in range(4):
        put(f"t/day=a b/part-{number}.{suffix}", number)
    batch("8", 0), batch("9.compact", 0, 1), batch("10", 3)
    for source in ("t", "t/day=a b", "t/*/part-*"):
        ids, told = read(source)
        assert ids == [0, 1, 3] and f"part-2.{suffix} is left out" in told


def test_a_spark_stream_may_write_to_a_folder_that_is_named_like_a_partition():
    entry = {"path": "file:///out/topic=a/day=1/part-0.parquet", "action": "add"}
    put("topic=a/_spark_metadata/0", f"v1\n{json.dumps(entry)}".encode())
    put("topic=a/day=1/part-0.parquet", 0)
    assert read("topic=a") == ([0], "")


@pytest.mark.parametrize(
    ("marker", "folder", "said"),
    [
        ("metadata/v1.metadata.json", "data/0101/day=1", "an Iceberg table"),
        (".hoodie/hoodie.properties", "2024/01/31", "a Hudi table"),
    ],
)
def test_a_log_that_is_not_followed_is_warned_of_by_any_route(marker, folder, said):
    files = [put(f"t/{folder}/f_0-1-1_2024013100000{n}.parquet", n) for n in (1, 2)]
    assert read("t") == ([1, 2], "")
    put(f"t/{marker}", b"{}"), put(f"t/{os.path.dirname(marker)}/snap-1.avro", b"Obj\x01")
    for source in ("t", ".", f"t/{folder}", "t/**/*.parquet", files):
        ids, told = read(source)
        assert ids == [1, 2] and told.count(f"t is {said}") == 1


def test_folders_named_data_and_metadata_are_not_a_table():
    put("t/data/a.parquet", 1), put("t/metadata/info.json", b"{}")
    assert read("t") == read("t/data") == ([1], "")
