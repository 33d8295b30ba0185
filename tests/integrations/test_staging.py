"""The job commit that Spark's writer and Ray's share."""

import os

import pytest

import recordfeed as rf
from recordfeed.dataset.target import Target
from recordfeed.integrations import staging
from recordfeed.integrations.staging import FolderJob


def job_in(folder, overwrite=False):
    return FolderJob(Target(str(folder), "tfrecord"), overwrite)


def records(folder):
    return sorted(rf.open(folder).records())


@pytest.fixture(params=["local", "url"])
def folder(request, tmp_path):
    folder = str(tmp_path) if request.param == "local" else f"memory://jobs/{tmp_path.name}"
    rf.write([b"old"], f"{folder}/day=1/old")
    return folder


@pytest.mark.parametrize(("overwrite", "kept"), [(False, [b"old"]), (True, [])])
def test_only_the_attempts_that_count_appear_and_only_at_commit(folder, overwrite, kept):
    job = job_in(folder, overwrite)
    first, second = job.write(0, [b"a"]), job.write(1, [b"b"])
    job.write(1, [b"an attempt that lost the race"])
    assert records(folder) == [b"old"]
    job.commit([first, second, job.write(2, [])])
    assert records(folder) == [b"a", b"b", *kept]
    assert len(rf.open(folder).files) == 2 + len(kept)
    with pytest.raises(FileNotFoundError):
        rf.open(f"{folder}/_temp*")


def test_a_commit_that_fails_takes_back_what_it_moved(folder):
    job = job_in(folder, overwrite=True)
    attempts = [job.write(task, [b"new"]) for task in range(3)]
    staging.remove(attempts[2].path)
    with pytest.raises(OSError):
        job.commit(attempts)
    job.abort()
    assert records(folder) == [b"old"]


def test_a_job_with_no_records_leaves_a_folder_that_opens(tmp_path):
    job_in(tmp_path).commit([])
    assert len(rf.open(tmp_path)) == 0 and "_SUCCESS" in os.listdir(tmp_path)


def test_a_file_is_not_taken_for_a_folder(tmp_path):
    (tmp_path / "a").write_bytes(b"")
    with pytest.raises(NotADirectoryError):
        job_in(tmp_path / "a", overwrite=True)
