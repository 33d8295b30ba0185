"""prepare() on several processes, against a server that counts bytes."""

import json
import re
import threading
from collections import Counter
from pathlib import Path

import pytest
import tar_data
from launcher import Launcher
from prepare_cases import CASES, FILES, documents, order, urls
from stores import WebServer

import recordfeed as rf

JOB = Path(__file__).parent / "trainers" / "prepare_job.py"
FAILURES = {
    "raises": r"Error: .*7\.tfrecord: record 799 .* raise AssertionError: the last record",
    "corrupt": r"CorruptRecordError: .*5\.bad\.tfrecord: record \d+ .* fails its checksum",
    "other_rows": r'StateError: The ranks disagree on the view: rank 0 has "Counting tokens"',
    "other_views": r'StateError: .* rank 0 has "Filtering" .* rank 1 has 6,400 records',
    "other_files": r"StateError: .* on the files: rank 0 has 8 files .* rank 2 has 7 files",
    "wrong_name": r"SchemaError: .*There is no column 'idd'",
}
SOUND = [name for name in CASES if name not in FAILURES]
pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("data"), documents()
    rf.write(table, folder / "whole.tfrecord")
    for number in range(FILES):
        part = table.slice(number * len(table) // FILES, len(table) // FILES)
        for suffix in (
            "tfrecord",
            "tfrecord.gz",
            "tfrecord.zst",
            "bagz",
            "array_record",
            "parquet",
        ):
            rf.write(part, folder / f"{number}.{suffix}")
        keys, blobs = part["id"].to_pylist(), part["blob"].to_pylist()
        samples = [{"__key__": f"{n:05}", "bin": blob} for n, blob in zip(keys, blobs, strict=True)]
        (folder / f"{number}.tar").write_bytes(tar_data.shard(samples))
        stored = bytearray((folder / f"{number}.tfrecord").read_bytes())
        stored[100_000] ^= number == 5
        (folder / f"{number}.bad.tfrecord").write_bytes(stored)
    return folder


def run(launch, data, folder, framework, names, ranks):
    """Each rank's outcomes, and for each case the bytes sent until all ranks had prepared."""
    sent, done, barrier = Counter(), set(), threading.Barrier(ranks, timeout=60)

    def count(request):
        case, name = request.path[1:].split("/")
        if name == "done":
            barrier.wait()
            done.add(case)
            return request.reply(200)
        if name not in server.objects:
            return False
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        with server.lock:
            sent[case] += (case not in done) * (min(last + 1, (data / name).stat().st_size) - first)
        return request.serve(server.objects[name][0], {"ETag": f'"{name}"'})

    with WebServer() as server:
        server.hook = count
        for path in data.iterdir():
            server.put(path.name, path.read_bytes())
        codes, output = launch(JOB, folder, server.url, framework, *names, processes=ranks)
        server.shutdown()
    assert codes == [0] * ranks, output
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)], sent


@pytest.fixture(scope="module")
def job(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    with Launcher(
        "torch.distributed", "recordfeed", "pyarrow.acero", "pandas", "aiohttp"
    ) as launch:
        return *run(launch, data, folder, "torch", CASES, 4), folder


def alone(name, data, **options):
    case = CASES[name]
    return case.view(rf.open(urls(case, data), **case.options, **options), 0)


@pytest.mark.parametrize("name", SOUND)
def test_every_rank_gets_the_order_that_it_would_alone(job, data, name):
    expected = order(view := alone(name, data))
    for outcomes in job[0]:
        assert outcomes[name].get("order") == expected, outcomes[name]
        assert outcomes[name]["damage"] == len(view.damage) == (name == "damaged")


@pytest.mark.parametrize(
    "name", [n for n in SOUND if not re.match("warm|groups|cut|damaged|saving_again", n)]
)
def test_the_job_reads_the_data_once(job, data, name):
    size = sum(Path(path).stat().st_size for path in urls(CASES[name], data))
    assert 0 < job[1][name] <= 1.1 * size


def test_fetched_bytes_stay_only_with_cache_bytes(job):
    assert all(
        outcomes["cached"]["blocks"] and not outcomes["stacked"]["blocks"] for outcomes in job[0]
    )


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_on_one_rank_is_told_on_all(job, name):
    for outcomes in job[0]:
        assert re.match(FAILURES[name], outcomes[name]["error"])


def test_a_rank_that_dies_leaves_none_waiting(job):
    assert all(job[0][rank]["killed"]["error"].startswith("RuntimeError") for rank in (0, 1, 3))


def test_a_host_whose_file_has_other_contents_is_told(job):
    *others, last = (outcomes["other_contents"] for outcomes in job[0])
    assert others == [[0, 1]] * 3
    assert "0.parquet is not the file that prepare() read" in last


def test_the_others_learn_which_rank_failed(job):
    told = ["failed on rank 3 of 4" in outcomes["raises"]["error"] for outcomes in job[0]]
    assert told == [True, True, True, False]


def test_what_the_ranks_saved_serves_a_copy_of_the_data(job, data, monkeypatch):
    monkeypatch.setattr("recordfeed.source.scans.scan.progress", None)
    view = alone("saving", data, index=job[2] / "saved.rfindex")
    assert order(view) == job[0][0]["saving"]["order"]


def test_jax_processes_share_scans_too(launchers, data, tmp_path):
    names = ["stacked", "warm", "raises"]
    ranks, sent = run(launchers["jax"], data, tmp_path, "jax", names, 2)
    assert sent["stacked"] <= 1.1 * (data / "whole.tfrecord").stat().st_size
    for outcomes in ranks:
        assert outcomes["stacked"]["order"] == order(alone("stacked", data))
        assert outcomes["warm"]["order"] == outcomes["stacked"]["order"]
        assert re.match(FAILURES["raises"], outcomes["raises"]["error"])


def test_a_feed_trainer_shares_the_scans_of_all_its_feeds(launchers, tmp_path):
    for number in range(2):
        rf.write({"id": range(32 * number, 32 * number + 32)}, tmp_path / f"data/{number}.tfrecord")
    script = JOB.with_name("transformers_cold_job.py")
    codes, output = launchers["transformers"](script, tmp_path, processes=2)
    assert codes == [0, 0], output
