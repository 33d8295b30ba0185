"""`convert` and `sample`."""

import gzip
import json
import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import ok, run
from wire import example, field, frames

import recordfeed as rf
from recordfeed.dataset.target import Target
from recordfeed.tools.convert import Job, convert


def ids(source):
    return rf.open(source).to_arrow()["id"].to_pylist()


def elsewhere(function, items):
    for item in items:
        there, item = pickle.loads(pickle.dumps((function, item)))
        yield pickle.loads(pickle.dumps(there(item)))


def test_resharding_keeps_the_order_and_every_byte(shards):
    odd = [payload + field(9, b"unknown") for payload in shards]
    Path("in").write_bytes(frames(*odd))
    paths = ok("convert", "in", "out@4.tfrecord.gz", "--json").json["paths"]
    assert [len(rf.open(path)) for path in paths] == [8, 8, 7, 7]
    assert b"".join(gzip.decompress(Path(path).read_bytes()) for path in paths) == frames(*odd)


def test_a_round_trip_through_parquet_keeps_the_values(shards):
    ok("convert", "data", "out.parquet", "--strings", "word")
    assert pq.read_table("out.parquet").slice(1, 1).to_pylist() == [{"id": 1, "word": "odd!"}]
    ok("convert", "out.parquet", "back.tfrecord")
    assert rf.open("back.tfrecord").to_arrow() == rf.open("data").to_arrow()


def test_columns_are_chosen_and_json_lines_written(shards):
    assert ok("convert", "data", "out.jsonl", "-c", "id").out == "Wrote 30 records to out.jsonl.\n"
    lines = Path("out.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"id": i} for i in range(30)]


def test_a_wrong_column_is_named_with_the_likely_one(shards):
    result = run("convert", "data", "out", "--columns", "id,wrod")
    assert result.status != 0
    assert "Did you mean 'word'?" in result.err


def test_one_gzip_file_is_shuffled_across_all_shards():
    payloads = [example({"id": i}) for i in range(4000)]
    Path("in.gz").write_bytes(gzip.compress(frames(*payloads)))
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        ok("convert", "in.gz", f"{name}@4", "--shuffle", "--seed", seed)
    assert sorted(rf.open("a@4").records()) == sorted(payloads)
    assert abs(np.corrcoef(ids("a@4"), range(4000))[0, 1]) < 0.06
    assert ids("a@4") == ids("b@4") != ids("c@4")


def test_csv_gets_a_line_of_python_that_converts_it():
    Path("in.csv").write_text("id,word\n1,one\n2,two\n")
    result = run("convert", "in.csv", "out.tfrecord")
    assert result.status == 1
    exec(result.err[result.err.index("import ") :])
    assert list(rf.open("out.parquet")) == [{"id": 1, "word": "one"}, {"id": 2, "word": "two"}]


def test_damage_leaves_the_older_output_and_no_litter(shards):
    Path("data/train-00002-of-00003").write_bytes(frames(*shards[20:])[:-1])
    Path("out").write_bytes(b"older")
    assert run("convert", "data", "out").status == 1
    assert (sorted(os.listdir()), Path("out").read_bytes()) == (["data", "out"], b"older")


@pytest.mark.parametrize("name", ["out@4.tfrecord.gz", "out@2.parquet", "out@40", "out.jsonl"])
def test_any_map_writes_the_same_files(shards, name):
    here = convert(Job(rf.open("data"), Target(f"here/{name}")))
    there = convert(Job(rf.open("data"), Target(f"there/{name}")), elsewhere)
    assert here.count == there.count == 30
    assert sorted(os.listdir("here")) == sorted(os.listdir("there"))
    for first, second in zip(here.paths, there.paths, strict=True):
        assert Path(first).read_bytes() == Path(second).read_bytes()


def test_a_failed_map_publishes_no_shard(shards):
    def failing(function, items):
        yield function(items[0])
        raise OSError("A worker died.")

    len(rf.open("data"))  # so that the map fails on the shards, and not on the index
    with pytest.raises(OSError, match="A worker died"):
        convert(Job(rf.open("data"), Target("out/part@3")), failing)
    assert os.listdir("out") == []


def test_sample_is_uniform_over_very_uneven_shards():
    payloads = [example({"id": i}) for i in range(40)]
    Path("data").mkdir()
    for name, start, stop in (("a", 0, 1), ("b", 1, 1), ("c", 1, 4), ("d", 4, 40)):
        data = frames(*payloads[start:stop])
        Path(f"data/{name}").write_bytes(gzip.compress(data) if name == "d" else data)
    chosen, first = Counter(), Counter()
    for seed in range(200):
        ok("sample", 4, "data", "out", "--seed", seed)
        records = list(rf.open("out").records())
        assert len(set(records)) == 4
        chosen.update(records)
        first[payloads.index(records[0]) // 10] += 1
    assert set(chosen) == set(payloads)
    assert sum((n - 20) ** 2 / 20 for n in chosen.values()) < 72.1  # 39 degrees, p = 0.001
    assert sum((first[n] - 50) ** 2 / 50 for n in range(4)) < 16.3  # 3 degrees


def test_a_seed_gives_the_same_sample_in_any_format(shards):
    ok("convert", "data", "all.parquet")
    ok("sample", 5, "data", "a.tfrecord", "--seed", 0)
    ok("sample", 5, "all.parquet", "b.parquet", "--seed", 0)
    assert ids("a.tfrecord") == ids("b.parquet")


@pytest.mark.parametrize(("count", "written"), [(0, 0), (30, 30), (10**30, 30)])
def test_sample_takes_what_there_is(shards, count, written):
    result = ok("sample", count, "data", "out")
    assert len(set(rf.open("out").records())) == written
    assert ("Not enough examples" in result.err) == (count > written)


def test_sample_with_skip_draws_from_whole_records_only(shards):
    broken = [frames(payload)[:-4] + bytes(4) for payload in shards]
    Path("in").write_bytes(b"".join(broken[i] if i % 3 else frames(shards[i]) for i in range(30)))
    ok("sample", 10, "in", "out", "--on-damage", "skip")
    assert sorted(ids("out")) == list(range(0, 30, 3))


def test_pack_stores_packed_rows(tmp_path):
    rf.write(
        [{"id": n, "tokens": [n + 3] * n} for n in range(4)], source := tmp_path / "in.tfrecord"
    )
    ok(
        "convert",
        source,
        out := tmp_path / "out.tfrecord",
        "--pack=tokens",
        "--length=5",
        "--eos=2",
    )
    assert rf.open(out).to_arrow().to_pydict() == {
        "tokens": [[4, 2, 5, 5, 2], [6, 6, 6, 2, 0]],
        "segment_ids": [[1, 1, 2, 2, 2], [1, 1, 1, 1, 0]],
        "positions": [[0, 1, 0, 1, 2], [0, 1, 2, 3, 0]],
    }
    packed = rf.open(source).pack("tokens", 2)
    convert(Job(packed, Target(str(tmp_path / "shard@2.parquet"))), elsewhere)
    assert (
        rf.open(tmp_path / "shard@2.parquet").to_arrow().to_pylist()
        == packed.to_arrow().to_pylist()
    )
    assert "--pack needs --length" in run("convert", source, out, "--pack=tokens").err
    assert "without --pack" in run("convert", source, out, "--length=5").err
