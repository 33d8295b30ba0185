"""Calls to an fsspec file system: retried where that helps, and failing without credentials."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from recordfeed.core import meter
from recordfeed.core.pool import checkpoint
from recordfeed.storage.urls import redact, secrets_in, split_query

T = TypeVar("T")

TRIES = 6
FIRST_WAIT = 0.25  # seconds; it doubles, so a store gets about eight to recover
# Their clients retry by themselves, and their uploads appear only when completed.
OBJECT_STORES = ("gs", "gcs", "s3", "s3a")
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs", "s3a": "s3fs", "http": "aiohttp"}
_PACKAGES |= {"https": "aiohttp", "az": "adlfs", "abfs": "adlfs", "hf": "huggingface_hub"}
_KEPT_KINDS = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
_SECRET_NAME = re.compile(r"(?i)key|secret|token|pass|auth|cred|sig|header|cookie|connection|sas")
_URL = re.compile(r"\w+://[^\s'\"<>]+")
_VERSION_FIELDS = ["generation", "ETag", "etag", "blob_id", "sha", "mtime", "LastModified"]
_VERSION_FIELDS += ["last_modified", "modificationTime", "modify", "CRC", "created"]


class Transient(OSError):
    """A failure that another try may not meet, and that the client has not retried."""


class Client:
    """The way to one URL. It pickles, and holds no connection: fsspec keeps one per process."""

    __slots__ = ("options", "url")

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.url = url
        self.options = options if isinstance(options, dict) else dict(options or {})

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0].lower()

    def connect(self) -> tuple[Any, str]:
        """The file system, and this URL's path in it."""
        import fsspec

        # A cached listing would hide new shards and replaced objects.
        return fsspec.core.url_to_fs(self.url, **{**self.options, "use_listings_cache": False})  # type: ignore[no-any-return]

    def call(self, verb: str, action: Callable[[Any, str], T], retry: bool = True) -> T:
        """`action(file system, path)`. Any failure is an OSError that shows no credential."""
        import tenacity

        passing: tuple[type[OSError], ...] = (Transient,)
        if self.scheme not in OBJECT_STORES:
            passing += (ConnectionError, TimeoutError)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(passing),
            stop=tenacity.stop_after_attempt(TRIES if retry else 1),
            wait=tenacity.wait_exponential(FIRST_WAIT) + tenacity.wait_random(0, FIRST_WAIT),
            before=lambda state: checkpoint(),
            before_sleep=lambda state: meter.count("retries"),
            reraise=True,
        )
        try:
            return retrying(lambda: action(*self.connect()))
        except MemoryError:
            raise
        except Exception as error:
            failure = self._explain(verb, error, retry and isinstance(error, passing))
        raise failure  # outside the handler, so that the client's own message is not chained

    def _explain(self, verb: str, error: Exception, retried: bool) -> Exception:
        start = f"Cannot {verb} {redact(self.url)}"
        if isinstance(error, ImportError) and (package := _PACKAGES.get(self.scheme)):
            return ImportError(f"{start} without the {package} package: pip install {package}")
        detail = _URL.sub(lambda url: redact(url[0]), str(error)).rstrip(".")
        # Shorter ones are not credentials, and masking them would garble the message.
        secrets = {s for s in (*secrets_in(self.url), *_secret_values(self.options)) if len(s) > 5}
        for secret in sorted(secrets, key=len, reverse=True):
            detail = detail.replace(secret, "***")
        if isinstance(error, ImportError):
            return ImportError(f"{start}: {detail}.")
        if isinstance(error, FileNotFoundError):
            detail = "it does not exist"
        elif not isinstance(error, OSError) or not detail:
            detail = f"{type(error).__name__} {detail}".strip()
        kind = next((kind for kind in _KEPT_KINDS if isinstance(error, kind)), OSError)
        hint = " Check the credentials in storage_options." if kind is PermissionError else ""
        return kind(f"{start}{f' after {TRIES} tries' if retried else ''}: {detail}.{hint}")

    def fetch(self, start: int, stop: int, size: int, version: str) -> bytes | None:
        """Exactly these bytes, or None if the object is no longer of this size and version."""

        def is_same(fs: Any, path: str) -> bool:
            info = fs.info(path)
            now = version_of(info)
            return info["size"] == size and (not now or is_unknown(version) or now == version)

        def attempt(fs: Any, path: str) -> bytes | None:
            from fsspec.implementations.arrow import ArrowFSWrapper

            # From byte 0, the bridge that serves hdfs:// opens a stream and then fails to seek it.
            extra = {"seekable": True} if isinstance(fs, ArrowFSWrapper) else {}
            try:
                data: bytes = fs.cat_file(path, start=start, end=stop, **extra)
            except OSError as error:
                if error.errno == 22 and not is_same(fs, path):  # S3: past a new, shorter end
                    return None
                raise
            if not is_same(fs, path):  # asked afterwards, so that it vouches for these bytes
                return None
            if len(data) != stop - start:
                raise Transient(f"asked for {stop - start} bytes at {start} and got {len(data)}")
            return data

        return self.call("read", attempt)

    def beside(self, name: str) -> Client:
        """The way to another name in the same folder."""
        base, query = split_query(self.url)
        return Client(f"{base.rpartition('/')[0]}/{name}{query}", self.options)


def version_of(info: Mapping[str, Any]) -> str:
    """The best mark of an object's content, alike in a listing and in `info`; or nothing."""
    value = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    return str(value.timestamp() if hasattr(value, "timestamp") else value).strip('"')


def is_unknown(version: str) -> bool:
    """Whether a version was made up, for a store that gives none, so that no cache trusts it."""
    return version.startswith("unknown-")


def _secret_values(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secret_values(inner, secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secret_values(inner, secret)
    elif isinstance(value, str):
        yield from (value, *value.split()[1:]) if secret else secrets_in(value)
