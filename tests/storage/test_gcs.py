# ruff: noqa: F811
"""What Google Cloud Storage does, and its emulator does not."""

import gzip
import io
import json
from pathlib import Path

import fsspec
import pytest
from stores import gcs, web  # noqa: F401

import recordfeed as rf
from recordfeed.core.options import ReadOptions
from recordfeed.storage.output import Output
from recordfeed.storage.stores import stat


def serve(web, stored, **facts):
    """One object, gs://bkt/a. Gives the storage_options, and its facts, which may be changed."""
    facts |= {"name": "a", "bucket": "bkt", "size": str(len(stored)), "generation": "1"}

    def answer(request):
        if "alt=media" not in request.path:
            return request.reply(200, json.dumps(facts if "/o/a" in request.path else {}).encode())
        headers = {"X-Goog-Generation": facts["generation"]}
        if "contentEncoding" not in facts:
            return request.serve(stored, headers)
        if "gzip" in request.headers["Accept-Encoding"]:
            return request.serve(stored, headers | {"Content-Encoding": "gzip"})
        return request.reply(200, gzip.decompress(stored), headers)

    web.hook = answer
    return {"token": "anon", "project": "t", "endpoint_url": web.url}, facts


def test_reply_gives_the_version_so_a_read_is_one_request(web):
    options, facts = serve(web, b"0123456789")
    file = stat("gs://bkt/a", ReadOptions(storage_options=options))
    asked, answer = [], web.hook
    web.hook = lambda request: asked.append(request.path) or answer(request)
    assert file.read(2, 5) == b"234"
    assert len([path for path in asked if "/o/a" in path]) == 1
    facts["generation"] = "2"
    with pytest.raises(OSError, match="replaced"):
        file.read(2, 5)


def test_object_with_a_content_encoding_is_read(web, tmp_path):
    """As `gsutil cp -Z` stores it."""
    plain = Path(rf.write({"id": range(2000)}, tmp_path / "a").paths[0]).read_bytes()
    options, _ = serve(web, gzip.compress(plain), contentEncoding="gzip")
    dataset = rf.open("gs://bkt/a", storage_options=options)
    assert (dataset.to_arrow()["id"].to_pylist(), dataset[77]) == (list(range(2000)), {"id": 77})


@pytest.fixture
def zonal(gcs, monkeypatch):
    """As gcsfs has such a bucket: a file shows as it is written, and objects cannot be copied."""
    import gcsfs

    class ZonalFile(io.BytesIO):
        def __init__(self, path, mode, finalize_on_close=False, **options):
            self.path, self.finalize_on_close = path, finalize_on_close

        closed = False

        def write(self, data):
            assert self.finalize_on_close
            super().write(data)
            gcs.fs.pipe_file(self.path, self.getvalue())

    async def refuse(*args):
        raise NotImplementedError

    async def rename(self, old, new):
        await self._pipe_file(new, await self._cat_file(old))
        await self._rm_file(old)

    class Zonal(gcsfs.GCSFileSystem):
        _cp_file, _mv_file = refuse, rename

        def _open(self, path, mode, **options):
            return ZonalFile(path, mode, **options)

    fsspec.register_implementation("gs", Zonal, clobber=True)
    yield gcs
    fsspec.register_implementation("gs", gcsfs.GCSFileSystem, clobber=True)


def test_write_to_a_zonal_bucket_appears_whole_or_not_at_all(zonal):
    url = zonal.put("a", b"old")
    with pytest.raises(KeyError), Output(url, zonal.options) as output:
        output.write(bytes(10**6))
        raise KeyError
    assert (zonal.names(), zonal.get("a")) == (["a"], b"old")
    with Output(url, zonal.options) as output:
        output.write(b"new")
    assert (zonal.names(), zonal.get("a")) == (["a"], b"new")
