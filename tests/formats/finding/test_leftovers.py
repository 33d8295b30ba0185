"""A folder or a pattern gives all of the data and nothing else, or says what it could not tell."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ok
from folders import in_an_empty_folder, put, read, records  # noqa: F401
from tfds_data import numbered

import recordfeed as rf
from recordfeed.compat.hadoop._paths import input_files
from recordfeed.core.options import ReadOptions

ROUTES = ["set", "set/*", "set/**", "set/**/*", "s?t"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("a.tfrecord._COPYING_", "an unfinished copy by Hadoop"),
        ("a.tfrecord_.gstmp", "an unfinished copy by gsutil"),
        ("a.tfrecord.6eF5b5da", "an unfinished copy by the AWS client"),
        ("a.tfrecord.1c2d3e4f.partial", "an unfinished download"),
        ("Unconfirmed 123.crdownload", "an unfinished download"),
        ("a.tfrecord.part", "an unfinished download"),
        ("a.tfrecord.download/a.tfrecord", "an unfinished download"),
        ("incomplete.AB12CD_1.0.0/a.tfrecord", "an unfinished download"),
        ("a.tfrecord.tmp", "a writer's temporary file"),
        ("a.tfrecord.tempstate1234", "a writer's temporary file"),
        ("a.tfrecord.bak", "a backup"),
        ("a.tfrecord~", "a backup"),
        (f"beam-temp-a-{'a1' * 16}/0f0e0d0c.a", "Beam's temporary folder"),
        (".b.tfrecord.icloud", "iCloud's stand-in"),
        ("search.index/a.tfrecord", "named like an index"),
    ],
)
def test_a_leftover_is_left_out_with_a_warning_and_read_when_named(name, reason):
    put("set/a.tfrecord", 1), put(f"set/{name}", 2)
    for source in ROUTES:
        ids, told = read(source)
        assert ids == [1] and f"is left out: {reason}" in told
    assert read(["set", f"set/{name}"])[0] == [1, 2]


@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/attempt_1/part-0",
        ".part-0-0.inprogress.bd053eb0",
        ".hive-staging_hive_1/-ext-10000/000000_0",
        "_tmp.day=1/000000_0",
        ".a.tfrecord.Xy12Zw",
        "._a.tfrecord",
        "__MACOSX/a.tfrecord",
        ".git/lfs/objects/ab/cd",
        "lost+found/#12",
        "@eaDir/a.tfrecord@SynoEAStream",
    ],
)
def test_what_is_hidden_is_left_out_without_a_warning(name):
    put("set/a.tfrecord", 1), put(f"set/{name}", 2)
    assert [read(source) for source in ROUTES] == [([1], "")] * len(ROUTES)


@pytest.mark.parametrize(
    "name", ["a.20240101", "a.1a2b3c4d", "000000_0_copy_1", "x=a.tmp/b", "part"]
)
def test_data_with_a_name_near_a_leftovers_is_read(name):
    put("set/0", 1), put(f"set/{name}", 2)
    assert read("set") == ([1, 2], "")


def test_leftovers_are_read_if_they_are_spelled_out_or_all_that_there_is():
    put("beam-temp-a/b.part", 1)
    assert read("beam-temp-a/*.part") == ([1], "")
    ids, told = read("beam-temp-a")
    assert ids == [1] and "b.part seems to be an unfinished download. It is read" in told


@pytest.mark.parametrize("source", ROUTES)
def test_a_partition_is_data_whatever_its_key_and_value(source):
    table = pa.table({"id": [1, 2], "_day": [1, 2], "event": ["page.view", "search.index"]})
    pq.write_to_dataset(table, "set", ["_day", "event"])
    assert rf.open(source).to_arrow().to_pylist() == table.to_pylist()


def test_hadoop_still_hides_such_a_partition_and_reads_no_leftover():
    put("set/a", 1), put("set/a._COPYING_", 1), put("set/_day=1/b", 2)
    keys = {"inputdir": "set", "input.dir.recursive": "true"}
    conf = {f"mapreduce.input.fileinputformat.{key}": value for key, value in keys.items()}
    with pytest.warns(rf.DataWarning, match="an unfinished copy by Hadoop"):
        assert [file.path for file in input_files(conf, ReadOptions())] == ["set/a"]


@pytest.mark.parametrize("name", ["a (1).x", "a(1).x", "a copy.x", "a - Copy.x", "a copy 2.x"])
def test_a_second_copy_is_warned_of(name):
    put("set/a.x", 1), put(f"set/{name}", 1)
    assert f"Both set/a.x and set/{name} are being read" in read("set")[1]
    put(f"set/{name}", records(2, 3))
    assert read("set")[1] == ""


def test_a_link_to_data_beside_it_is_warned_of_unless_both_are_named():
    put("set/v2/a", 1)
    os.symlink("v2", "set/latest")
    assert "Both set/latest/a and set/v2/a are being read" in read("set")[1]
    assert read(["set/v2", "set/latest"]) == ([1, 1], "")


def test_a_hugging_face_cache_gives_its_snapshot_and_not_its_blobs():
    def snapshot(name, row):
        put(f"datasets--a--b/blobs/{name}", row)
        os.makedirs(f"datasets--a--b/snapshots/{name}")
        os.symlink(f"../../blobs/{name}", f"datasets--a--b/snapshots/{name}/a.tfrecord")

    put("datasets--a--b/refs/main", b"r1"), snapshot("r1", 1)
    assert read("datasets--a--b")[0] == [1]
    assert read("datasets--a--b/snapshots/r1") == ([1], "")
    snapshot("r2", 2)
    assert "one is an older revision of the other" in read("datasets--a--b")[1]


def test_data_that_dvc_has_not_fetched_is_warned_of():
    put("set/a.tfrecord", 1), put("set/a.tfrecord.dvc", b"outs:\n")
    assert read("set") == ([1], "")
    put("set/b.tfrecord.dvc", b"outs:\n")
    assert 'b.tfrecord.dvc is left out: a pointer to data that "dvc pull"' in read("set")[1]


def test_a_video_is_a_side_file():
    put("robot/data/0.parquet", 1), put("robot/videos/0.mp4", b"\0\0\0\x18ftypisom" + bytes(64))
    assert read("robot") == ([1], "")


def test_format_chooses_among_the_files_by_their_content():
    put("set/0.tfrecord", 1), put("set/0.parquet", 2), put("set/1.parquet", records(3))
    assert read("set", format="tfrecord") == ([1, 3], "")
    os.remove("set/1.parquet")
    assert read("set", format="parquet") == ([2], "")


def test_a_saved_tf_data_set_is_named():
    put("saved/snapshot.metadata", b"\x12\x0217\x18\x01"), put("saved/17/0.shard/0.snapshot", 1)
    with pytest.raises(rf.FormatError, match=r"saved was written by tf\.data's save"):
        rf.open("saved")


@pytest.mark.parametrize("command", ["verify", "schema"])
def test_a_command_says_what_was_left_out_in_a_line_for_each_reason(command):
    put("set/a", 1), put("set/_temporary/0/b", 2), put("set/README.md", b"# Hello")
    images = [put(f"set/{number:02}.jpg", b"\xff\xd8\xff\xe0") for number in range(50)]
    assert [line for line in ok(command, "set").out.splitlines() if "Left out" in line] == [
        "Left out set/00.jpg, set/01.jpg, set/02.jpg and 48 more: a side file, not data.",
        'Left out set/_temporary/: hidden by its leading "_".',
    ]
    assert ok(command, "set", "--json").json["left_out"] == [
        *({"path": path, "reason": "a side file, not data"} for path in [*images, "set/README.md"]),
        {"path": "set/_temporary/", "reason": 'hidden by its leading "_"'},
    ]


def test_verify_says_what_a_tfds_folder_holds_besides_the_split():
    numbered(Path("toy"), 1, 1), put("toy/toy-train.tfrecord-00000-of-00001", 1)
    assert ok("verify", "toy", "--split", "train[:1]", "--json").json["left_out"] == [
        {"path": "toy/toy-train.tfrecord-00000-of-00001", "reason": "not in dataset_info.json"},
        {
            "path": "toy/toy-train.tfrecord-00001-of-00002",
            "reason": "without a record of the split",
        },
    ]
