"""Writing to a URL so that a failure publishes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordfeed.storage.schemes import client_for
from recordfeed.storage.urls import hidden_beside, is_http, redact


class Upload:
    """An Output's sink. Object stores hold the upload open; others get a hidden name first."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        if is_http(url):
            raise OSError(f"Cannot write {redact(url)}: HTTP is read-only. Use gs:// or s3://.")
        self._target = client_for(url, options)
        self._file = self._target.once("write", self._target.hold_open)
        self._hidden = hidden_beside(url) if self._file is None else None
        if self._hidden:
            client = client_for(self._hidden, options)
            self._file = client.call("write", client.create)

    def write(self, data: memoryview) -> None:
        self._target.once("write", lambda: self._file.write(data))  # a second would repeat bytes

    def finish(self) -> None:
        self._target.once("write", self._file.close)

    def publish(self) -> None:
        if self._hidden:
            move(self._hidden, self._target.url, self._target.options)
        elif self._file.tell():
            self._target.once("write", self._file.commit)
        else:  # s3fs stores an empty file by another route, which nothing else retries
            self._target.call("write", lambda fs, path: self._file.commit())

    def discard(self) -> None:
        if not self._hidden:
            self._target.once("write", lambda: self._target.cancel(self._file))
            return
        try:
            self.finish()
        finally:  # with one try, since the store may be what failed
            remove(self._hidden, {**self._target.options, "retry_seconds": 0}, False)


def remove(url: str, options: Mapping[str, Any] | None, recursive: bool) -> None:
    def run(fs: Any, path: str) -> None:
        # Not `rm`, which reads brackets and stars in a name as a pattern.
        is_folder = recursive and fs.isdir(path)
        for name in fs.find(path) if is_folder else [path]:
            fs.rm_file(name)
        if is_folder and fs.exists(path):
            for folder in sorted(fs.find(path, withdirs=True), reverse=True):
                fs.rmdir(folder)

    client_for(url, options).call("remove", run)


def move(source: str, target: str, options: Mapping[str, Any] | None) -> None:
    clients = [client_for(url, options) for url in (source, target)]
    old, new = (client.once("move", client.connect)[1] for client in clients)
    if new != old:
        clients[0].move(new)
