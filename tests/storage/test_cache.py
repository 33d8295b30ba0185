"""No state of the cache changes what is read."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stores import web  # noqa: F401

import recordfeed as rf
from recordfeed.core.pool import map_all
from recordfeed.formats.parquet import reader
from recordfeed.formats.records import extents
from recordfeed.storage.cache import Cache

IDS = list(range(3000))
KINDS = ["index", "scans", "unpacked", "parquet-1", "blocks", "downloads"]


def entries(folder, kind="[!.]*"):
    return list(folder.glob(f"{kind}/*"))


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.fixture
def opener(request, tmp_path, monkeypatch):
    """`opener(kind)` gives a function that opens data whose reading uses that kind of entry."""
    monkeypatch.setattr(extents, "_NEAR", 1000)
    monkeypatch.setattr(reader, "_SHORT_BYTES", 0)
    monkeypatch.setattr(reader, "_MEMORY_BYTES", 4000)
    monkeypatch.setattr(reader, "_MAPPING_COST", 1)

    def opener(kind):
        rf.write(
            [{"id": [[n]] if kind == "scans" else n} for n in IDS], path := tmp_path / "a.tfrecord"
        )
        options = {}
        if kind == "unpacked":
            path.write_bytes(gzip.compress(path.read_bytes()))
        elif kind == "parquet-1":
            pq.write_table(pa.table({"id": IDS}), path := tmp_path / "b", row_group_size=1000)
        elif kind in ("blocks", "downloads"):
            web = request.getfixturevalue("web")
            web.ranges, options = kind == "blocks", {"cache_bytes": 1 << 20}
            path = web.put("a.tfrecord", path.read_bytes())
        if kind == "scans":
            return lambda: rf.open(path).steps()
        return lambda **more: rf.open(path, **options, **more)

    return opener


def read(dataset):
    ids = [dataset[n]["id"] for n in (2999, 0)], dataset.take(IDS[::-1])["id"].to_pylist()
    return tuple(np.ravel(some).tolist() for some in ids)


RIGHT = ([2999, 0], IDS[::-1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_entry_is_made_again(kind, opener, cache_folder):
    open_data = opener(kind)
    assert read(open_data()) == RIGHT
    sound = {path: path.read_bytes() for path in entries(cache_folder, kind)}
    assert sound
    for spoil in (lambda d: d[:40] + bytes([d[40] ^ 1]) + d[41:], lambda d: d[:50], lambda d: b""):
        for path, data in sound.items():
            path.write_bytes(spoil(data))
        assert read(open_data()) == RIGHT
        assert {path: path.read_bytes() for path in sound} == sound


@pytest.mark.parametrize("kind", ["unpacked", "parquet-1"])
def test_an_entry_damaged_while_in_use_is_not_served(kind, opener, cache_folder):
    dataset = opener(kind)()
    assert read(dataset) == RIGHT
    for path in entries(cache_folder, kind):
        path.write_bytes(bytes(path.stat().st_size // 2))
    assert read(dataset) == RIGHT


@pytest.mark.parametrize("kind", KINDS)
def test_an_unusable_cache_costs_one_warning(kind, opener, tmp_path, monkeypatch):
    open_data = opener(kind)
    monkeypatch.setenv("RECORDFEED_CACHE", str(tmp_path / "a.tfrecord"))
    with pytest.warns(rf.DataWarning, match="RECORDFEED_CACHE") as warned:
        assert read(open_data()) == read(open_data()) == RIGHT
    assert len(warned) == 1


def test_a_full_disk_is_done_without(tmp_path, cache_folder):
    rf.write({"id": range(50_000)}, path := tmp_path / "a.tfrecord")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))\n"
    done = run(f"import recordfeed as rf\n{limit}print(len(rf.open({str(path)!r})))")
    assert (done.stdout, done.stderr.count("RECORDFEED_CACHE")) == ("50000\n", 1)
    assert not list(cache_folder.rglob("*.part"))


def test_a_cache_deleted_during_a_fill_is_done_without(cache_folder):
    with pytest.warns(rf.DataWarning, match="RECORDFEED_CACHE"):
        data = Cache("blocks", 99).load("k", lambda: shutil.rmtree(cache_folder) or b"x")
    assert data.to_pybytes() == b"x"


def test_an_error_of_the_source_is_not_put_down_to_the_cache():
    with pytest.raises(FileNotFoundError, match="gone"):
        Cache("blocks", 99).load("k", lambda: os.stat("gone"))


def test_one_fills_even_after_a_killed_builder():
    start = "import os; from recordfeed.storage.cache import Cache\n"
    killed = run(start + "Cache('blocks', 99).load('k', lambda: os.kill(os.getpid(), 9))")
    assert killed.returncode == -signal.SIGKILL
    fills = []

    def make():
        fills.append(time.sleep(0.05))
        return b"x"

    found = map_all(lambda _: Cache("blocks", 99).load("k", make).to_pybytes(), [0] * 4, 4)
    assert (found, len(fills)) == ([b"x"] * 4, 1)


def test_all_kinds_share_one_limit_and_an_index_goes_last():
    kinds = {"i": "index", "a": "blocks", "b": "unpacked", "c": "downloads"}
    for key in "iabac":
        Cache(kinds[key], 160).load(key, lambda: bytes(40))
    assert [key for key in kinds if Cache(kinds[key], 160).get(key)] == ["i", "a", "c"]


def test_a_small_limit_does_not_drop_an_index_in_silence():
    Cache("index", None).load("i", lambda: bytes(9500))
    Cache("blocks", 10_000).load("a", lambda: bytes(400))
    Cache("blocks", 10_000).load("b", lambda: bytes(400))
    assert Cache("index", None).get("i")
    with pytest.warns(rf.DataWarning, match="an index of .* raise cache_bytes"):
        Cache("blocks", 1000).load("c", lambda: bytes(600))


def test_an_index_over_the_limit_brings_a_warning(opener):
    with pytest.warns(rf.DataWarning, match="over the limit .* raise cache_bytes"):
        assert read(opener("index")(cache_bytes=50)) == RIGHT


@pytest.mark.parametrize("size", [1 << 20, (1 << 20) + 1])
def test_a_range_is_checked_without_the_rest(size):
    cache = Cache("unpacked", None)
    path = cache.fetch("k", lambda file: file.write(bytes(size))).path
    stored = path.read_bytes()
    path.write_bytes(stored[:600_000] + b"x" + stored[600_001:])
    assert cache.get("k", [(0, 100), (900_000, size)]).data.size == size
    assert cache.get("k", [(0, 100), (600_000, 600_001)]) is None
    for spoiled in (stored[:500_000], bytes(len(stored))):
        path.write_bytes(spoiled)
        assert cache.get("k", []) is None


def test_cache_bytes_bounds_the_unpacked_parquet(opener, cache_folder):
    dataset = opener("parquet-1")(cache_bytes=20_000)
    assert [dataset[n]["id"] for n in np.arange(6) % 3 * 1000] == [0, 1000, 2000] * 2
    assert 0 < sum(path.stat().st_size for path in entries(cache_folder)) <= 20_000


def test_mapped_data_holds_no_descriptor():
    cache, before = Cache("blocks", None), len(os.listdir("/dev/fd"))
    held = [cache.load(str(n), lambda: b"x") for n in range(50)]
    assert len(os.listdir("/dev/fd")) < before + 10
    assert b"".join(held) == b"x" * 50
