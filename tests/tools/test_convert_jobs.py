"""`convert` as jobs for other machines, which have neither the driver's cache nor its memory."""

import gzip
import os
import pickle
import warnings
from unittest import mock

import pytest
from wire import example, frames

import recordfeed as rf
from recordfeed.dataset.target import Target
from recordfeed.formats.tfrecord.format import TFRecord
from recordfeed.tools.convert import Job, convert

PAYLOADS = [example({"id": i, "pad": b"x" * (i % 90)}) for i in range(2000)]
RUNS = [frames(*PAYLOADS[start : start + 50]) for start in range(0, 2000, 50)]


@pytest.fixture
def elsewhere(tmp_path):
    def run(function, items):
        items = pickle.loads(pickle.dumps(items))
        with mock.patch.dict(os.environ, RECORDFEED_CACHE=str(tmp_path / "worker")):
            return pickle.loads(pickle.dumps(list(map(function, items))))

    return run


def shards(written):
    return [list(rf.open(path).records()) for path in written.paths]


@pytest.mark.parametrize("count", [2, 7])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_job_indexes_no_more_than_the_edges_of_its_shard(tmp_path, elsewhere, pack, count):
    (tmp_path / "in").write_bytes(b"".join(map(pack, RUNS)))
    dataset = rf.open(tmp_path / "in")
    expected = shards(rf.write(dataset, tmp_path / f"here@{count}"))
    with mock.patch.object(TFRecord, "index", autospec=True, side_effect=TFRecord.index) as spy:
        written = convert(Job(dataset, Target(str(tmp_path / f"there@{count}"))), elsewhere)
    assert shards(written) == expected
    assert sum(call.args[1].count for call in spy.call_args_list) < len(PAYLOADS) / 2


def test_damage_that_jobs_skip_reaches_the_driver_once(tmp_path, elsewhere):
    data = bytearray(b"".join(RUNS))
    data[len(frames(*PAYLOADS[:700])) + 1] ^= 1  # a length
    data[len(frames(*PAYLOADS[:1500])) + 14] ^= 1  # a payload
    (tmp_path / "in").write_bytes(data)
    dataset = rf.open(tmp_path / "in", on_damage="skip")
    with warnings.catch_warnings(action="ignore", category=rf.DataWarning):
        written = convert(Job(dataset, Target(str(tmp_path / "out@3"))), elsewhere)
    kept = [payload for number, payload in enumerate(PAYLOADS) if number not in (700, 1500)]
    assert [payload for shard in shards(written) for payload in shard] == kept
    assert len(dataset.damage) == 2


def test_columns_of_parquet_are_shared_out_in_order(tmp_path, elsewhere):
    rf.write([{"id": i, "other": 0} for i in range(100)], tmp_path / "in/a@3.parquet")
    dataset = rf.open(tmp_path / "in").select(["id"])
    written = convert(Job(dataset, Target(str(tmp_path / "out@4"))), elsewhere)
    assert [list(rf.open(path)) for path in written.paths] == [
        [{"id": i} for i in range(start, start + 25)] for start in range(0, 100, 25)
    ]
