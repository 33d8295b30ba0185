"""Writing to a URL so that a failure publishes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordfeed.storage.client import OBJECT_STORES, Client
from recordfeed.storage.urls import hidden_name, is_http, redact

# Each open upload buffers one part. S3 allows 10,000, so an object may have 156 GiB.
_PART = 16 << 20


class Upload:
    """An Output's sink. Object stores hold the upload open; others get a hidden name first."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        if is_http(url):
            raise OSError(f"Cannot write {redact(url)}: HTTP is read-only. Use gs:// or s3://.")
        self._target = self._client = Client(url, options)
        self._held_open = self._target.scheme in OBJECT_STORES
        if not self._held_open:
            self._client = self._target.beside(hidden_name(redact(url).rpartition("/")[2]))
        self._file = self._client.call("write", self._open)

    def write(self, data: memoryview) -> None:
        self._once(lambda fs, path: self._file.write(data))

    def finish(self) -> None:
        self._once(lambda fs, path: self._file.close())

    def publish(self) -> None:
        if self._held_open:
            self._once(lambda fs, path: self._file.commit())
        else:
            move(self._client.url, self._target.url, self._target.options)

    def discard(self) -> None:
        if self._held_open:
            self._once(self._cancel)
            return
        try:
            self.finish()
        finally:
            remove(self._client.url, self._client.options, False)

    def _open(self, fs: Any, path: str) -> Any:
        if self._held_open:
            return fs.open(path, "wb", block_size=_PART, autocommit=False)
        fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return fs.open(path, "wb")

    def _cancel(self, fs: Any, path: str) -> None:
        try:
            # S3 bills for abandoned parts. GCS lets them expire, and cancelling there would make
            # an abort wait through all the client's retries when the store is what failed.
            if self._target.scheme.startswith("s3"):
                self._file.discard()
        finally:
            self._file.closed = True  # or collecting it would send what it has buffered

    def _once(self, action: Any) -> None:
        self._target.call("write", action, retry=False)  # a second write would repeat bytes


def remove(url: str, options: Mapping[str, Any] | None, recursive: bool) -> None:
    def run(fs: Any, path: str) -> None:
        # Not `rm`, which reads brackets and stars in a name as a pattern.
        is_folder = recursive and fs.isdir(path)
        for name in fs.find(path) if is_folder else [path]:
            fs.rm_file(name)
        if is_folder and fs.exists(path):
            for folder in sorted(fs.find(path, withdirs=True), reverse=True):
                fs.rmdir(folder)

    Client(url, options).call("remove", run)


def move(source: str, target: str, options: Mapping[str, Any] | None) -> None:
    client = Client(source, options)

    def run(fs: Any, path: str) -> None:
        new = Client(target, options).connect()[1]
        if new == path:
            return
        if client.scheme in OBJECT_STORES:
            fs.cp_file(path, new)
            fs.rm_file(path)
        else:
            fs.makedirs(new.rpartition("/")[0], exist_ok=True)
            fs.mv(path, new)

    client.call("move", run, retry=False)
