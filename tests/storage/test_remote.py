# ruff: noqa: F811
import multiprocessing
import pickle
import random
import sys
import traceback
import uuid
import zipfile

import numpy as np
import pytest
from stores import Bucket, bucket, free_port, gcs_bucket, s3_bucket, web  # noqa: F401

from recordfeed.core.errors import DataWarning
from recordfeed.core.options import ReadOptions
from recordfeed.storage.ahead import with_heads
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


@pytest.mark.parametrize("fault", [503, 429, "reset", "short"])
def test_passing_fault_is_retried_from_the_same_offset(web, fault):
    file = put(web)
    web.faults = [fault] * 2
    assert file.read(10, 5000) == DATA[10:5000]
    assert web.requests[1:] == [("a", "bytes=10-4999")] * 3


def test_short_range_is_continued_from_its_end(web):
    file = put(web)
    web.faults = ["less"] * 2
    assert file.read(0, 800) == DATA[:800]
    assert [asked for _, asked in web.requests[1:]] == [f"bytes={n}-799" for n in (0, 400, 600)]


@pytest.mark.parametrize("fault", [503, "short", 403, 404])
def test_lasting_fault_is_an_oserror_without_credentials(web, fault):
    url = web.put("a", DATA).replace("//", "//me:sesame77@") + "?sig=sesame88"
    options = {"headers": {"X-Token": "sesame99"}, "retry_seconds": 0.2}
    file = stat(url, ReadOptions(storage_options=options))
    web.faults = [fault] * 999
    with pytest.raises(OSError, match=f"{web.url}/a") as caught:
        file.stream().readinto(bytearray(10))
    assert (len(web.requests) == 2) == (fault in (403, 404))
    assert caught.value.__context__ is None
    shown = "".join(traceback.format_exception(caught.value))
    assert "sesame" not in f"{shown} {file!r} {file.key} {file.version}"


@pytest.mark.filterwarnings("ignore:.*states no length")
@pytest.mark.parametrize("sizes", [True, False])
def test_server_without_ranges_is_downloaded_once(web, sizes):
    web.ranges, web.sizes = False, sizes
    file = put(web)
    assert (file.size, drain(file.stream(9)), file.read(3, 8)) == (len(DATA), DATA[9:], DATA[3:8])
    assert len(web.requests) == 2


def test_download_that_may_be_cut_brings_a_warning_and_is_not_kept(web):
    web.ranges = web.sizes = False
    url, web.faults = web.put("a", DATA), [None, "short"]
    with pytest.warns(DataWarning, match="states no length"):
        cut, whole = stat(url), stat(url)
    assert (cut.size, whole.read(0, whole.size)) == (len(DATA) // 2, DATA)


def test_signed_redirect_is_followed_byte_for_byte(web):
    signed = "/a?name=filename*%3DUTF-8%27%27a&Credential=K%2F2026%2Fs3"
    web.put("a", DATA)
    web.hook = lambda request: (
        request.path != signed and request.reply(302, headers={"Location": signed})
    )
    assert stat(f"{web.url}/link").read(0, 9) == DATA[:9]


def test_proxy_of_the_environment_is_used(web, monkeypatch):
    """`web` is the proxy, and nothing listens behind it."""
    behind, asked = f"127.0.0.1:{free_port()}", []

    def proxy(request):
        asked.append(f"{request.command} {request.path}")
        return request.serve(DATA) if request.command == "GET" else request.reply(502)

    web.hook = proxy
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("HTTP_PROXY", web.url)
    monkeypatch.setenv("HTTPS_PROXY", web.url)
    options = ReadOptions(storage_options=web.options)
    assert stat(f"http://{behind}/a", options).read(0, 9) == DATA[:9]
    with pytest.raises(OSError, match=r"502.*Check the address"):
        stat(f"https://{behind}/a", options)
    assert set(asked) == {f"GET http://{behind}/a", f"CONNECT {behind}"}
    asked.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(OSError, match="Check the address"):
        stat(f"http://{behind}/a", ReadOptions(storage_options={"retry_seconds": 1}))
    assert asked == []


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


def test_name_may_hold_two_colons(folder):
    with Output(f"{folder.url}/at=12::30/a", folder.options) as output:
        output.write(b"1")
    options = ReadOptions(storage_options=folder.options)
    for source in (folder.url, f"{folder.url}/at=12::30", f"{folder.url}/at=12::30/a"):
        assert [file.read(0, 9) for file in list_files(source, options)] == [b"1"]


def test_chained_url_still_opens(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a", DATA)
    assert stat(f"zip://a::{tmp_path}/all.zip").read(5, 9) == DATA[5:9]


@pytest.mark.parametrize("make", [gcs_bucket, s3_bucket])
def test_empty_object_named_like_a_folder_does_not_hide_it(make):
    store = make()
    for name, data in {"d": b"", "d/e": b"", "d/e/f/a": b"1", "d/empty": b""}.items():
        store.put(name, data)
    options = ReadOptions(storage_options=store.options)
    for pattern in ("", "/d", "/d/", "/*", "/d/*"):
        assert [file.name for file in list_files(store.url + pattern, options)] == ["a", "empty"]
    assert stat(f"{store.url}/d/empty", options).size == 0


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
