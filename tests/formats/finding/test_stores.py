"""What a store's listings and refusals say of which files there are."""

import os
from pathlib import Path

import fsspec
import pyarrow.fs
import pytest
from commands import run
from folders import in_an_empty_folder, put, read, records  # noqa: F401
from fsspec.implementations.arrow import ArrowFSWrapper
from stores import gcs, gcs_bucket, s3, s3_bucket, web  # noqa: F401
from tfds_data import numbered


class Failing(ArrowFSWrapper):
    """The bridge that serves hdfs://. `failures` has what listing a folder raises, once."""

    protocol, cachable = "failing", False

    def __init__(self, failures, **options):
        super().__init__(pyarrow.fs.LocalFileSystem(), **options)
        self.failures = failures

    def ls(self, path, detail=False, **options):
        if failure := self.failures.pop(os.path.basename(path.rstrip("/")), None):
            raise failure("the listing failed")
        return super().ls(path, detail, **options)


class GetOnly(ArrowFSWrapper):
    """As S3 is with GetObject alone: listings, and names that do not exist, are refused."""

    protocol = "getonly"

    def __init__(self, **options):
        super().__init__(pyarrow.fs.LocalFileSystem(), **options)

    def ls(self, path, detail=False, **options):
        raise PermissionError("Forbidden")

    def info(self, path, **options):
        return super().info(path) if os.path.isfile(self._strip_protocol(path)) else self.ls(path)


fsspec.register_implementation("failing", Failing, clobber=True)
fsspec.register_implementation("getonly", GetOnly, clobber=True)


@pytest.mark.parametrize("pattern", ["", "/**"])
def test_a_folder_that_fails_to_list_is_tried_again_or_raises(pattern):
    def with_failure(folder, failure):
        url = f"failing://{Path.cwd()}/set{pattern}"
        return read(url, storage_options={"failures": {folder: failure}})

    put("set/day=1/a", 1), put("set/day=2/a", 2), put("set/_temporary/a", 3), os.mkdir("set/empty")
    assert with_failure("day=2", ConnectionResetError) == ([1, 2], "")
    assert with_failure("_temporary", PermissionError) == ([1, 2], "")
    with pytest.raises(PermissionError, match="day=2: the listing failed"):
        with_failure("day=2", PermissionError)
    with pytest.raises(OSError, match="day=2 is gone since it was listed"):
        with_failure("day=2", FileNotFoundError)


@pytest.mark.parametrize("store", ["s3", "gcs"])
def test_an_empty_object_named_like_a_folder_does_not_hide_it(store, request):
    bucket = request.getfixturevalue(store)
    bucket.put("data/a", records(1)), bucket.put("data", b"")
    for name in ("data", "data/", "d*", "*/a"):
        assert read(f"{bucket.url}/{name}", storage_options=bucket.options) == ([1], "")


@pytest.mark.parametrize("scheme", ["http", "getonly"])
def test_403_means_absent_for_a_pattern_or_an_optional_file(scheme, web):  # noqa: F811
    numbered(Path("toy/1.0.0"), 1, 1)
    for number in (0, 1):
        put(f"a-0000{number}-of-00002.parquet", number), put(f"b-0000{number}-of-00003", number)
    for path in filter(Path.is_file, Path().rglob("*")):
        web.put(str(path), path.read_bytes())
    web.status_if_missing = 403
    url = web.url if scheme == "http" else f"getonly://{Path.cwd()}"
    for name in ("a@2.parquet", "a-0000{0,1}-of-00002.parquet", "toy/1.0.0"):
        assert read(f"{url}/{name}") == ([0, 1], "")
    ids, told = read(f"{url}/b-0000{{0,1,2}}-of-00003")
    assert ids == [0, 1] and "b-00002-of-00003 is left out: refused by the server" in told
    assert run("verify", f"{url}/b@3", "--json").json["missing"] == [f"{url}/b-00002-of-00003"]
    for name in ("b@3", "c", "{c,d}"):
        with pytest.raises(PermissionError):
            read(f"{url}/{name}")
