import pyarrow as pa
from commands import ok, run

import recordfeed as rf


def test_bench_runs_one_whole_feed_whatever_the_launcher(shards, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    found = ok("bench", "data", "--seconds", 0, "-b", 20, "--order", 2, "--json").json
    assert (found["stats"]["batches"], found["stats"]["records"]) == (2, 30)
    assert found["records_per_second"] > 0
    speed, counts, _, advice, jpeg = ok("bench", "data", "--seconds", 0, "-b", 20).out.splitlines()
    assert "records a second" in speed
    assert counts.startswith("2 batches, 30 records")
    assert advice.startswith("The slowest stage is")
    assert (found["jpeg"] or "decoded whole") in jpeg


def test_bench_says_how_to_get_past_nulls():
    rf.write(pa.table({"n": [1, None]}), "a.parquet")
    assert "--output arrow" in run("bench", "a.parquet", "--seconds", 0).err
    assert ok("bench", "a.parquet", "--seconds", 0, "--output", "arrow", "--json").json["stats"]
