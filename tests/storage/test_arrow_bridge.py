"""fsspec serves hdfs:// through its bridge to pyarrow. Here a local disk is behind that bridge."""

from contextlib import nullcontext

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import LocalFileSystem

import recordfeed as rf
from recordfeed.dataset.target import Target
from recordfeed.integrations.staging import FolderJob


class Bridged(ArrowFSWrapper):
    protocol = "bridged"

    def __init__(self, **options):
        super().__init__(LocalFileSystem(), **options)


fsspec.register_implementation("bridged", Bridged, clobber=True)


def test_a_job_writes_through_it_and_partitions_read_back(tmp_path):
    url, rows = f"bridged://{tmp_path}/out", [{"id": i} for i in range(1000)]
    rf.write([{"id": -1}], f"{url}/day=1/old")
    job = FolderJob(Target(url, "tfrecord"), overwrite=True)
    job.commit([job.write(0, rows[:500]), job.write(1, rows[500:])])
    parts = rf.open(url).partitions(4000)
    assert len(parts) > 4 and [row for part in parts for row in part] == rows
    assert rf.open(f"{url}/part-*")[777] == rows[777]
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize(
    ("failures", "message"),
    [
        ([ConnectionResetError()] * 2, None),
        ([ConnectionResetError("reset")] * 999, "day=2: reset. It failed"),
        ([OSError("no quorum")], "day=2: no quorum"),
        ([FileNotFoundError()], "day=2 is gone"),
    ],
)
def test_subfolder_that_fails_to_list_is_never_left_out(tmp_path, monkeypatch, failures, message):
    def ls(self, path, **options):
        if path.endswith("day=2") and failures:
            raise failures.pop()
        return ArrowFSWrapper.ls(self, path, **options)

    for day in (1, 2, 3):
        rf.write({"id": range(10)}, tmp_path / f"day={day}/part.tfrecord")
    monkeypatch.setattr(Bridged, "ls", ls)
    with pytest.raises(OSError, match=message) if message else nullcontext():
        assert len(rf.open(f"bridged://{tmp_path}", retry_seconds=0.5)) == 30
