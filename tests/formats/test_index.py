"""The index: cached, shared, never stale, and safe to read whatever it holds."""

import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from index_fuzz import check_index, mutated_indexes

import recordfeed as rf
from recordfeed.formats.records import catalog, index
from recordfeed.formats.tfrecord.format import TFRecord
from recordfeed.tools.index import index as write_index

FIXTURE = Path(__file__).parents[1] / "fixtures" / "index-v1"


@pytest.fixture
def data(tmp_path):
    rf.write(pa.table({"id": np.arange(1000)}), tmp_path / "data" / "d@2")
    return tmp_path / "data"


def forbid_building(monkeypatch):
    monkeypatch.setattr(TFRecord, "index", lambda *args: pytest.fail("the data was scanned"))


def test_index_is_built_once_and_not_beside_the_data(data, monkeypatch):
    assert len(rf.open(data)) == 1000
    forbid_building(monkeypatch)
    assert rf.open(data)[999] == {"id": 999}
    assert len(os.listdir(data)) == 2


def test_large_files_are_not_scanned_again_in_another_list(data, monkeypatch):
    monkeypatch.setattr(catalog, "_OWN_ENTRY_BYTES", 0)
    assert len(rf.open(data)) == 1000
    forbid_building(monkeypatch)
    assert rf.open(sorted(data.iterdir(), reverse=True))[0] == {"id": 500}


def test_replaced_file_of_the_same_size_and_time_is_indexed_again(tmp_path):
    path = tmp_path / "a"
    rf.write([b"a" * 36], path)
    before = path.stat()
    assert len(rf.open(path)) == 1
    rf.write([b"b" * 10, b"c" * 10], path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, len(rf.open(path))) == (before.st_size, 2)


def test_eight_processes_starting_together_build_it_once(data):
    code = """import sys, time, recordfeed as rf
from recordfeed.formats.records import catalog
build = catalog._each
catalog._each = lambda *args: print("built") or time.sleep(0.5) or build(*args)
ds = rf.open(sys.argv[1])
print("ready", flush=True); input(); print(len(ds))"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen([sys.executable, "-c", code, data], **pipes) for _ in range(8)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 8
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert sorted(rank.communicate()[0] for rank in ranks) == ["1000\n"] * 7 + ["built\n1000\n"]


def test_damaged_cache_entry_is_rebuilt(data, cache_folder):
    len(rf.open(data))
    (entry,) = (cache_folder / "index").glob("[!.]*")
    stored = entry.read_bytes()
    for at in (0, 9, 20, len(stored) - 30, len(stored) - 1):
        entry.write_bytes(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :])
        assert rf.open(data)[700] == {"id": 700}


def test_unusable_cache_folder_only_warns(data, monkeypatch):
    monkeypatch.setenv("RECORDFEED_CACHE", str(next(data.iterdir())))
    with pytest.warns(rf.DataWarning, match="RECORDFEED_CACHE"):
        assert len(rf.open(data)) == 1000


def test_shared_index_serves_a_copy_and_refuses_other_data(data, tmp_path, monkeypatch):
    shared, copy = tmp_path / "shared", tmp_path / "copy"
    write_index(rf.open(data), shared)
    shutil.copytree(data, copy, copy_function=shutil.copy)
    forbid_building(monkeypatch)
    assert rf.open(copy, index=shared)[999] == {"id": 999}
    last = copy / "d-00001-of-00002"
    with pytest.raises(rf.StateError, match="for 2 files, and there are 1"):
        len(rf.open(last, index=shared))
    rf.write(pa.table({"id": np.arange(600, 1100)}), last)
    with pytest.raises(rf.StateError, match="d-00001-of-00002 has changed"):
        len(rf.open(copy, index=shared))


def test_newer_index_asks_for_an_upgrade(data, tmp_path):
    (tmp_path / "new").write_bytes(b"RFINDEX\0" + struct.pack("<I", 2) + bytes(40))
    with pytest.raises(rf.StateError, match=r"version 2\. Upgrade"):
        len(rf.open(data, index=tmp_path / "new"))


def test_very_many_members_plan_as_whole_files(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_MOST_SPANS", 3)
    rf.write(pa.table({"id": np.arange(50_000)}), tmp_path / "d@2.gz")
    ds = rf.open(tmp_path / "d@2.gz")
    assert ds._source.layout().seekable.tolist() == [True, True]
    fed = np.concatenate([b["id"] for b in ds.feed(999, shuffle=True, window_bytes=1 << 19)])
    assert np.array_equal(np.sort(fed), np.arange(50_000))


def test_version_1_still_opens(monkeypatch):
    forbid_building(monkeypatch)
    ds = rf.open(FIXTURE / "data", index=FIXTURE / "index")
    assert ds.schema == pa.schema({"id": pa.int64(), "words": pa.list_(pa.large_binary())})
    assert ds.take([119, 3, 60]).to_pydict() == {
        "id": [119, 3, 60],
        "words": [[b"w"] * 2, [], []],
    }


@settings(max_examples=150)
@given(mutated_indexes())
def test_any_index_gives_stored_records_or_an_error(stored):
    check_index(stored)
