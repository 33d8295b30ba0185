"""S3 and Google Cloud Storage.

Their clients' own retries are turned off. They give up after seconds, take as long over a wrong
address, ignore Retry-After, and cannot be counted.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from recordfeed.core.tasks import interruptible
from recordfeed.storage.client import Client, Info, Reply, version_of
from recordfeed.storage.http import proxy_settings, timeouts
from recordfeed.storage.retry import check_passing
from recordfeed.storage.urls import hidden_beside

# Each open upload buffers one part. S3 allows 10,000, so an object may have 156 GiB.
_PART = 16 << 20


class _BucketClient(Client):
    __slots__ = ()

    def move(self, target: str) -> None:
        self.call("move", lambda fs, path: fs.cp_file(path, target))
        self.call("move", lambda fs, path: fs.rm_file(path))

    def _server(self) -> str:
        return type(self).__name__  # the same for every bucket

    def _open(self, *requests: str) -> Any:
        """`requests` are the file's methods that are safe to repeat. Its `write` is not."""
        fs, path = self.connect()
        file = fs.open(path, "wb", block_size=_PART, autocommit=False)
        for name in requests:
            setattr(file, name, partial(self._send, file, getattr(file, name)))
        return file

    def _send(self, file: Any, request: Callable[..., Any], *args: Any, **options: Any) -> Any:
        send = partial(request, *args, **options)
        # A part may be left behind. The commit, which follows the close, would still publish.
        return self.retried("write", send if file.closed else partial(interruptible, send))


class S3Client(_BucketClient):
    __slots__ = ()

    def connect(self) -> tuple[Any, str]:
        fs, path = super().connect()
        fs.retries = 1
        return fs, path

    def hold_open(self) -> Any:
        return self._open("_call_s3")

    def cancel(self, file: Any) -> None:
        try:
            del file._call_s3  # one try, since the store may be what failed
            file.discard()  # S3 bills for abandoned parts
        finally:
            super().cancel(file)

    def _configured(self, options: dict[str, Any]) -> dict[str, Any]:
        config = {"retries": {"total_max_attempts": 1}, **(options.get("config_kwargs") or {})}
        return {**options, "config_kwargs": config}

    def _read(self, fs: Any, path: str, start: int, stop: int) -> Reply:
        from fsspec.asyn import sync

        bucket, key, version = fs.split_path(path)
        asked = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}"}
        asked |= {"VersionId": version} if version else {}

        async def get() -> Reply:
            reply = await fs._call_s3("get_object", fs.req_kw, **asked)
            try:
                data = await reply["Body"].read()
            finally:
                reply["Body"].close()
            etag = version_of({"ETag": reply.get("ETag")})
            return Reply.of(data, reply.get("ContentRange"), etag or None)

        return sync(fs.loop, get)  # type: ignore[no-any-return]


class GcsClient(_BucketClient):
    __slots__ = ()

    def at(self, url: str, info: Info) -> Client:
        is_zonal = info.get("storageClass") == "RAPID"  # gcsfs reads those over gRPC
        return (Client if is_zonal else GcsClient)(url, self.options)

    def connect(self) -> tuple[Any, str]:
        fs, path = super().connect()
        fs._request = partial(inspect.unwrap(type(fs)._request), fs)  # its retries are a decorator
        return fs, path

    def hold_open(self) -> Any:
        # In a zonal bucket an object shows from its first byte, and opening it may replace the
        # old one. So the kind of bucket is told from a file with another name.
        trial = GcsClient(hidden_beside(self.url), self.options)._open()
        self.cancel(trial)
        is_zonal = hasattr(trial, "finalize_on_close")
        return None if is_zonal else self._open("_initiate_upload", "_upload_chunk")

    def create(self, fs: Any, path: str) -> Any:
        return fs.open(path, "wb", finalize_on_close=True)

    def move(self, target: str) -> None:
        def copy(fs: Any, path: str) -> bool:
            try:
                fs.cp_file(path, target)
            except NotImplementedError:  # a zonal bucket cannot copy, but can rename
                fs.mv_file(path, target)
                return False
            return True

        if self.call("move", copy):
            self.call("move", lambda fs, path: fs.rm_file(path))

    def _configured(self, options: dict[str, Any]) -> dict[str, Any]:
        given = options.get("session_kwargs") or {}
        session = {**proxy_settings(), "raise_for_status": _raise_if_passing, **given}
        # Sizes and offsets count stored bytes, even of an object with a Content-Encoding.
        headers = {**(given.get("headers") or {}), "Accept-Encoding": "identity"}
        session.update(headers=headers, auto_decompress=False)
        return {"requests_timeout": timeouts(), **options, "session_kwargs": session}

    def _read(self, fs: Any, path: str, start: int, stop: int) -> Reply | None:
        # GCS inflates such an object, and ignores the range, for a client that does not take gzip.
        asked = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "gzip"}
        try:
            headers, data = fs.call("GET", fs.url(path), headers=asked)
        except Exception as error:
            if getattr(error, "code", None) == 416:  # past a new, shorter end
                return None
            raise
        return Reply.of(data, headers.get("Content-Range"), headers.get("X-Goog-Generation"))


async def _raise_if_passing(response: Any) -> None:
    """gcsfs's own errors leave out the headers."""
    try:
        check_passing(response.status, response.headers)
    except OSError:
        response.close()
        raise
