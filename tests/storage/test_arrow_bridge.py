"""fsspec serves hdfs:// through its bridge to pyarrow. Here a local disk is behind that bridge."""

import fsspec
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
