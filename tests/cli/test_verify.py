"""`verify`, `repair` and `index`."""

import gzip
import pickle
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ok, run
from wire import example, frames

import recordfeed as rf
from recordfeed.core.options import ReadOptions
from recordfeed.tools.verify import verify

SECOND = "data/train-00001-of-00003"
FRAME = 49


def flip(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 0x10
    Path(path).write_bytes(data)


def cut(path, size):
    Path(path).write_bytes(Path(path).read_bytes()[:size])


def places(report):
    return [(note["path"], note["index"], note["start"], note["end"]) for note in report["damage"]]


def test_whole_data_passes(shards):
    assert ok("verify", "data", "--deep") == (0, "OK: 30 records in 3 files (1.5 kB).\n", "")


def test_a_flip_of_any_byte_of_a_record_is_that_record_alone(shards):
    for offset in range(3 * FRAME, 4 * FRAME):
        flip(SECOND, offset)
        result = run("verify", "data", "--json")
        assert (result.status, result.json["records"]) == (1, 29)
        assert places(result.json) == [(SECOND, 3, 3 * FRAME, 4 * FRAME)]
        flip(SECOND, offset)


def test_all_damage_in_all_files_is_listed(shards):
    flip("data/train-00000-of-00003", 20)
    flip(SECOND, 5 * FRAME + 20)
    cut(SECOND, 9 * FRAME + 5)
    Path("data/train-00002-of-00003").write_text("<!DOCTYPE html><p>Not found")
    result = run("verify", "data/*")
    lines = result.out.splitlines()
    assert (result.status, result.err) == (1, "")
    assert lines[0] == (
        "data/train-00000-of-00003: record 0 at byte 0 fails its checksum (bytes 0 to 49)"
    )
    assert lines[1].startswith(f"{SECOND}: record 5 at byte 245 fails")
    assert lines[2].startswith(f"{SECOND}: record 9 at byte 441 is cut short")
    assert "an HTML page" in lines[3]
    assert lines[4].startswith("FAILED: 4 damaged places. Intact: 17 records in 3 files")


@pytest.mark.parametrize("payload", [bytes(1000), frames(b"inner") * 48], ids=["plain", "nested"])
@pytest.mark.parametrize("damaged", [[], [0], [6500], [13_000], [1, 7000, 12_999]])
def test_a_file_shared_among_threads_gives_the_same_report(payload, damaged):
    record = frames(payload)
    Path("big").write_bytes(record * 13_001)
    for number in damaged:
        flip("big", number * len(record) + 500)
    report = run("verify", "big", "--json", "--threads", 4).json
    assert [note["index"] for note in report["damage"]] == damaged
    assert report["records"] == 13_001 - len(damaged)


def test_the_bytes_are_read_though_an_index_vouches_for_them(shards):
    Path("big").write_bytes(frames(*shards) * 10)
    ok("index", "big", "--out", "big.rfindex")
    flip("big", 150 * FRAME + 20)
    assert ok("size", "big", "--index", "big.rfindex").out == "300\n"
    report = run("verify", "big", "--index", "big.rfindex", "--json").json
    assert places(report) == [("big", 150, 150 * FRAME, 151 * FRAME)]


@pytest.mark.parametrize(
    "sources",
    [["data"], ["data/*"], ["data/train@3"], ["data/train-00000-of-00003", "data/*2-of-00003"]],
)
def test_a_missing_shard_is_named_and_the_rest_are_checked(shards, sources):
    Path(SECOND).unlink()
    result = run("verify", *sources, "--json")
    assert (result.status, result.err) == (1, "")
    assert (result.json["missing"], result.json["records"]) == ([SECOND], 20)


def test_one_shard_may_be_verified_by_itself(shards):
    assert ok("verify", SECOND, "--json").json["records"] == 10


def test_only_an_index_reveals_a_cut_between_records(shards):
    ok("index", "data", "--out", "train.rfindex")
    ok("verify", "data", "--index", "train.rfindex")
    cut(SECOND, 7 * FRAME)
    ok("verify", "data")
    result = run("verify", "data", "--index", "train.rfindex")
    assert result.status == 1
    assert result.out.startswith(
        f"{SECOND}: record 7 at byte 343 is missing: "
        "the file holds 7 records, and the index lists 10"
    )


def test_files_that_came_went_or_changed_since_the_index_are_named(shards):
    for name in "abc":
        Path(f"{name}.tfrecord").write_bytes(frames(*shards[:3]))
    ok("index", "*.tfrecord", "--out", "all.rfindex")
    Path("a.tfrecord").rename("d.tfrecord")
    Path("b.tfrecord").write_bytes(frames(*shards[3:6]))
    report = run("verify", "*.tfrecord", "--index", "all.rfindex", "--json").json
    assert report["missing"] == ["a.tfrecord"]
    assert report["problems"] == [
        "b.tfrecord has changed since the index was written.",
        "d.tfrecord is not in the index.",
    ]


def test_deep_finds_a_payload_that_is_no_example_and_a_feature_of_two_kinds(shards):
    Path("odd").write_bytes(frames(*shards[:5], b"\x0a\xff", example({"id": 0.5})))
    ok("verify", "odd")
    report = run("verify", "odd", "--deep", "--json").json
    assert places(report) == [("odd", 5, 5 * FRAME, 5 * FRAME + 18)]
    assert report["records"] == 6
    assert "'id' has two kinds" in report["problems"][0]


def test_deep_accepts_a_file_of_other_payloads_and_says_so():
    Path("raw").write_bytes(frames(*[b"\xff not a message"] * 200))
    assert "not Examples" in ok("verify", "raw", "--deep").out


def test_any_map_may_run_the_checks_in_other_processes(shards):
    def elsewhere(function, items):
        for item in items:
            there, item = pickle.loads(pickle.dumps((function, item)))
            yield pickle.loads(pickle.dumps(there(item)))

    flip(SECOND, 20)
    here, there = (verify(["data"], ReadOptions(), True, run) for run in (None, elsewhere))
    assert here == there
    assert len(here.damage) == 1


def test_repair_keeps_every_whole_record_and_names_the_rest(shards):
    flip(SECOND, 2 * FRAME + 1)
    flip(SECOND, 6 * FRAME + 30)
    result = ok("repair", "data", "fixed.gz", "--json")
    assert result.err == ""
    assert [note["index"] for note in result.json["damage"]] == [2, 5]
    kept = [payload for i, payload in enumerate(shards) if i not in (12, 16)]
    assert gzip.decompress(Path("fixed.gz").read_bytes()) == frames(*kept)
    ok("verify", "fixed.gz")


def test_repair_goes_on_at_the_next_gzip_member(shards):
    first, second = gzip.compress(frames(*shards[:10])), gzip.compress(frames(*shards[10:]))
    Path("in.gz").write_bytes(first[:12] + bytes(20) + first[32:] + second)
    assert "Left out" in ok("repair", "in.gz", "out").out
    assert Path("out").read_bytes().endswith(frames(*shards[10:]))


def test_repair_of_whole_data_is_a_copy(shards):
    assert ok("repair", SECOND, "out").out == "Wrote 10 records to out. Nothing was lost.\n"
    assert Path("out").read_bytes() == Path(SECOND).read_bytes()


def test_repair_past_max_damage_writes_nothing(shards):
    flip(SECOND, 20)
    flip(SECOND, FRAME + 20)
    assert run("repair", "data", "out", "--max-damage", 1).status == 1
    assert not Path("out").exists()


def test_parquet_pages_and_footers_are_verified_and_the_rest_is_saved():
    Path("data").mkdir()
    table = pa.table({"id": range(300)})
    for name in "ab":
        pq.write_table(table, f"data/{name}.parquet", row_group_size=100, write_page_checksum=True)
    ok("verify", "data", "--deep")
    chunk = pq.read_metadata("data/a.parquet").row_group(1).column(0)
    flip("data/a.parquet", chunk.dictionary_page_offset + 100)
    cut("data/b.parquet", 500)
    report = run("verify", "data", "--json").json
    assert [(note["path"], note["index"]) for note in report["damage"]] == [
        ("data/a.parquet", 100),
        ("data/b.parquet", 0),
    ]
    assert report["records"] == 200
    assert run("repair", "data", "fixed.tfrecord").status == 2
    assert len(ok("repair", "data", "fixed.parquet", "--json").json["damage"]) == 2
    assert pq.read_table("fixed.parquet")["id"].to_pylist() == [*range(100), *range(200, 300)]


def test_a_written_index_serves_the_library(shards):
    assert ok("index", "data", "-o", "i").out == "Indexed 30 records in 3 files. Wrote i.\n"
    assert rf.open("data", index="i")[17]["id"] == 17


def test_damaged_data_is_indexed_only_with_skip(shards):
    flip(SECOND, 20)
    assert run("index", "data", "--out", "i").status == 1
    assert not Path("i").exists()
    assert ok("index", "data", "--out", "i", "--on-damage", "skip", "--json").json["records"] == 29


@pytest.mark.parametrize("after", [0, 3])
def test_a_broken_gzip_member_is_reported_at_its_true_size(after):
    member = gzip.compress(frames(*(b"%d" % 7**n for n in range(200))))
    unreadable = member[:10] + b"\x07" + member[11:]  # a block of a type that does not exist
    Path("in.gz").write_bytes(unreadable + member * after)
    report = ok("repair", "in.gz", "out").out
    said = re.search(r"about ([\d,]+) compressed bytes after it are unreadable", report)
    assert len(member) - 20 <= int(said[1].replace(",", "")) <= len(member)
    assert f"Wrote {200 * after} records" in report
    assert "and all that the unreadable compressed bytes held" in report
