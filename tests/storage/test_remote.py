# ruff: noqa: F811
import multiprocessing
import pickle
import random
import sys
import traceback
import uuid

import numpy as np
import pytest
from stores import Bucket, bucket, gcs_bucket, s3_bucket, web  # noqa: F401

from recordfeed.core.options import ReadOptions
from recordfeed.storage.ahead import with_heads
from recordfeed.storage.client import TRIES
from recordfeed.storage.output import Output, move, remove
from recordfeed.storage.patterns import list_files, list_folder
from recordfeed.storage.stores import stat

DATA = random.Random(0).randbytes(1_500_000)


@pytest.fixture(params=[gcs_bucket, s3_bucket, lambda: Bucket(f"memory://{uuid.uuid4().hex}", {})])
def folder(request):
    return request.param()


def put(store, data=DATA, **options):
    return stat(store.put("a", data), ReadOptions(storage_options=store.options, **options))


def drain(stream):
    view, data = bytearray(100_000), b""
    while count := stream.readinto(view):
        data += view[:count]
    return data


def test_every_way_of_reading_gives_the_bytes(bucket):
    file = pickle.loads(pickle.dumps(put(bucket)))
    assert file.read(5, 10**9) == DATA[5:]
    assert drain(file.stream(7, 1_400_000)) == DATA[7:1_400_000]
    out = bytearray(9)
    file.read_into(np.array([0, 10, 10**6]), np.array([3, 13, 10**6 + 3]), out)
    assert out == DATA[:3] + DATA[10:13] + DATA[10**6 :][:3]
    assert put(bucket, b"").read(0, 9) == b""


@pytest.mark.parametrize("new", [DATA[::-1], b"short"], ids=["same size", "shorter"])
def test_replaced_object_is_noticed(bucket, new):
    file = put(bucket)
    bucket.put("a", new)
    with pytest.raises(OSError, match="replaced"):
        file.read(100, 200)
    assert file.refreshed().read(0, 5) == new[:5]


def test_file_and_stream_go_on_after_fork(bucket):
    stream = put(bucket).stream()
    for _ in range(3):
        stream.readinto(bytearray(100_000))
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: sys.exit(drain(stream) != DATA[300_000:]), daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("fault", [503, 429, "reset", "short", "less"])
def test_passing_fault_is_retried_from_the_same_offset(web, fault):
    file = put(web)
    web.faults = [fault] * 2
    assert file.read(10, 5000) == DATA[10:5000]
    assert web.requests[1:] == [("a", "bytes=10-4999")] * 3


@pytest.mark.parametrize(("fault", "tries"), [(503, TRIES), ("short", TRIES), (403, 1), (404, 1)])
def test_lasting_fault_is_an_oserror_without_credentials(web, fault, tries):
    url = web.put("a", DATA).replace("//", "//me:sesame77@") + "?sig=sesame88"
    file = stat(url, ReadOptions(storage_options={"headers": {"X-Token": "sesame99"}}))
    web.faults = [fault] * 50
    with pytest.raises(OSError, match=f"{web.url}/a") as caught:
        file.stream().readinto(bytearray(10))
    assert len(web.requests) == 1 + tries
    assert caught.value.__context__ is None
    shown = "".join(traceback.format_exception(caught.value))
    assert "sesame" not in f"{shown} {file!r} {file.key} {file.version}"


@pytest.mark.parametrize("sizes", [True, False])
def test_server_without_ranges_is_downloaded_once(web, sizes):
    web.ranges, web.sizes = False, sizes
    file = put(web)
    assert (file.size, drain(file.stream(9)), file.read(3, 8)) == (len(DATA), DATA[9:], DATA[3:8])
    assert len(web.requests) == 2


def test_block_cache_serves_again_until_forgotten(web):
    file = put(web, cache_bytes=2 << 20)
    assert drain(file.stream()) == DATA
    web.reset_counts()
    assert (file.read(0, len(DATA)), web.requests) == (DATA, [])
    file.forget()
    assert file.read(0, len(DATA)) == DATA
    assert len(web.requests) == -(-len(DATA) // (512 << 10))  # a block is a quarter of the cache


def test_block_cache_keeps_its_limit(web, cache_folder):
    assert drain(put(web, cache_bytes=400_000).stream()) == DATA
    assert 0 < sum(path.stat().st_size for path in cache_folder.glob("blocks/[!.]*")) <= 400_000


def test_small_files_fetched_early_cost_one_request_each(web):
    files = [stat(web.put(str(i), DATA[i:])) for i in range(20)]
    web.reset_counts()
    for i, file in enumerate(with_heads(files, lambda file: (file, 0, None))):
        assert (file.read(0, 4), drain(file.stream())) == (DATA[i : i + 4], DATA[i:])
    assert len(web.requests) == 20


def test_missing_package_is_named(monkeypatch):
    import fsspec

    def missing(*args, **options):
        raise ImportError("no module")

    monkeypatch.setattr(fsspec.core, "url_to_fs", missing)
    with pytest.raises(ImportError, match="pip install gcsfs"):
        stat("gs://bkt/a")


def test_listing_follows_the_local_rules_and_is_never_stale(folder):
    def found(pattern):
        files = list_files(folder.url + pattern, ReadOptions(storage_options=folder.options))
        return [file.read(0, 99).decode() for file in files]

    for name in ("b", "_SUCCESS", "b.idx", "x=1/c", "_tmp/d"):
        folder.put(name, name.encode())
    assert found("") == found("/*") == found("/**") == ["b", "x=1/c"]
    folder.put("a", b"a")
    assert found("/?") == ["a", "b"]
    assert list_folder(f"{folder.url}/a", ReadOptions(storage_options=folder.options)) is None
    with pytest.raises(FileNotFoundError, match="No file matches"):
        found("/z*")


@pytest.mark.parametrize("copies", [0, 1, 12])
def test_upload_appears_only_on_commit(folder, copies):
    folder.put("a", b"old")
    output = Output(f"{folder.url}/a", folder.options)
    for _ in range(copies):
        output.write(DATA)
    output.finish()
    assert folder.get("a") == b"old"
    output.commit()
    assert (folder.names(), folder.get("a") == DATA * copies) == (["a"], True)


@pytest.mark.parametrize("copies", [1, 12])
def test_failed_upload_publishes_nothing(folder, copies):
    folder.put("a", b"old")
    with pytest.raises(KeyError), Output(f"{folder.url}/a", folder.options) as output:
        output.write(DATA * copies)
        raise KeyError
    assert (folder.names(), folder.get("a")) == (["a"], b"old")


def test_move_and_remove(folder):
    move(folder.put("d/a", b"1"), f"{folder.url}/b", folder.options)
    folder.put("d/e/f", b"2")
    remove(f"{folder.url}/d", folder.options, recursive=True)
    remove(f"{folder.url}/absent", folder.options)
    assert folder.names() == ["b"]
