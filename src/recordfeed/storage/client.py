"""Calls to an fsspec file system. A subclass adds what is known about one kind of store."""

from __future__ import annotations

import errno
import logging
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from recordfeed.core.options import RETRY_SECONDS, check_seconds
from recordfeed.core.tasks import interruptible
from recordfeed.storage.explain import explained
from recordfeed.storage.retry import Transient, until_it_passes
from recordfeed.storage.urls import scheme_of

T = TypeVar("T")
Info: TypeAlias = Mapping[str, Any]
Entries: TypeAlias = list[tuple[str, Info]]  # what a listing finds, by its name below the folder

_VERSION_FIELDS = ["generation", "ETag", "etag", "blob_id", "sha", "mtime", "LastModified"]
_VERSION_FIELDS += ["last_modified", "modificationTime", "modify", "CRC", "created"]
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)")
# fsspec joins file systems with "::". In any other URL, that is part of a name.
_CHAIN = re.compile(r"^\w+::|::[\w+]+://|^(?:zip|tar|libarchive)://")
_COLONS = "\ue000"  # stands in for them while fsspec parses a URL
_QUIET_SECONDS = 10  # before an outage is logged, and between two lines about any

_answered: set[str] = set()  # the stores that this process has reached
_logged_at = [0.0]


class Reply(NamedTuple):
    """What one request for a range brought. `first`, `size` and `version` are None if unstated."""

    data: bytes
    first: int | None
    size: int | None = None
    version: str | None = None

    @classmethod
    def of(cls, data: bytes, content_range: str | None, version: str | None) -> Self:
        """From HTTP, where a reply with no Content-Range is the whole object."""
        return cls(data, *(range_of(content_range) if content_range else (0, len(data))), version)


class Client:
    """The way to one URL. It pickles, and holds no connection: fsspec keeps one per process."""

    __slots__ = ("options", "url")

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.url = url
        self.options = options if isinstance(options, dict) else dict(options or {})

    def at(self, url: str, info: Info) -> Client:
        """The way to a file that `info` or `entries` has described."""
        return type(self)(url, self.options)

    def connect(self) -> tuple[Any, str]:
        """The file system, and this URL's path in it."""
        import fsspec

        scheme = scheme_of(self.url)
        options = self._store_options()
        options = self._configured({**options.pop(scheme, {}), **options})
        # A cached listing would hide new shards and replaced objects. Threads share an async file
        # system, so it must keep none; of the others, some refuse this option or break on it.
        if fsspec.get_filesystem_class(scheme).async_impl:
            options["use_listings_cache"] = False
        server = Client._server(self)  # left alone, since an IPv6 address has colons too
        masked = server + self.url[len(server) :].replace("::", _COLONS)
        fs, path = fsspec.core.url_to_fs(self.url if _CHAIN.search(self.url) else masked, **options)
        return fs, path.replace(_COLONS, "::") if "::" in self.url else path

    def once(self, verb: str, action: Callable[[], T]) -> T:
        """`action()`. Any failure is an OSError that shows no credential."""
        try:
            return action()
        except MemoryError:
            raise
        except Exception as error:
            failure = explained(verb, self.url, self.options, error)
        raise failure  # outside the handler, so that the client's own message is not chained

    def retried(self, verb: str, request: Callable[[], T], is_known: bool = False) -> T:
        """Repeat a request through an outage, if the store `is_known` or has ever answered."""
        seconds = self.options.get("retry_seconds", RETRY_SECONDS)
        check_seconds(seconds)
        store = f"{self._server()}{self.options}"

        def note(error: Exception, waited: float) -> None:
            if min(waited, time.monotonic() - _logged_at[0]) > _QUIET_SECONDS:
                _logged_at[0] = time.monotonic()
                logging.getLogger("recordfeed").warning(
                    "recordfeed: %s Trying again for another %.0f s.",
                    explained(verb, self.url, self.options, error),
                    seconds - waited,
                )

        result = until_it_passes(request, seconds, is_known or store in _answered, note)
        _answered.add(store)
        return result

    def call(self, verb: str, action: Callable[[Any, str], T]) -> T:
        """`action(file system, path)`, which must be safe to repeat."""
        return self.once(verb, partial(self.retried, verb, partial(self._attempt, action)))

    def ask(self, verb: str, action: Callable[[Any, str], T], is_known: bool = False) -> T:
        """As `call`, for an action that changes nothing, and so need not be waited for."""
        attempt = partial(interruptible, partial(self._attempt, action))
        return self.once(verb, partial(self.retried, verb, attempt, is_known))

    def info(self) -> Info:
        return self.ask("open", self._info)

    def entries(self, deep: bool = False) -> Entries:
        """What is directly in this folder, or if `deep`, the files at any depth."""
        return self.ask("list", partial(self._list, deep=deep))

    def fetch(self, start: int, stop: int, size: int, version: str) -> bytes | None:
        """Exactly these bytes, or None if the object is no longer of this size and version."""

        def differs(now: int | None, mark: str | None) -> bool:
            return now not in (size, None) or bool(mark and mark != version and is_stated(version))

        def has_changed(fs: Any, path: str) -> bool:
            info = self._info(fs, path)
            return differs(info["size"], version_of(info))

        def part(at: int, fs: Any, path: str) -> bytes | None:
            try:
                reply = self._read(fs, path, at, stop)
            except OSError as error:
                if error.errno == errno.EINVAL and has_changed(fs, path):  # past a new, shorter end
                    return None
                raise
            if reply is None or differs(reply.size, reply.version):
                return None
            if reply.version is None and has_changed(fs, path):  # afterwards, to vouch for them
                return None
            if reply.first != at or not reply.data:
                raise Transient(f"asked for the bytes at {at} and got another range")
            return reply.data[: stop - at]

        parts = []
        while start < stop:  # a server may send less than was asked for: RFC 9110, 15.3.7
            if (data := self.ask("read", partial(part, start), is_known=True)) is None:
                return None
            parts.append(data)
            start += len(data)
        return b"".join(parts)

    def hold_open(self) -> Any:
        """A file to write that appears only on its `commit()`, or None if the store has none."""
        return None

    def cancel(self, file: Any) -> None:
        """Drop what `hold_open` gave."""
        file.closed = True  # or collecting it would send what it has buffered

    def create(self, fs: Any, path: str) -> Any:
        """A file to write, where there is none to hold open."""
        fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return fs.open(path, "wb")

    def move(self, target: str) -> None:
        def rename() -> None:
            fs, path = self.connect()
            fs.makedirs(target.rpartition("/")[0], exist_ok=True)
            fs.mv(path, target)

        self.once("move", rename)  # a second try could not tell whether the first had worked

    def _server(self) -> str:
        """The part of the URL that says, with the options, who answers."""
        return "/".join(self.url.split("/")[:3])

    def _store_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name != "retry_seconds"}

    def _configured(self, options: dict[str, Any]) -> dict[str, Any]:
        """The user's options, with our defaults."""
        return options

    def _attempt(self, action: Callable[[Any, str], T]) -> T:
        fs, path = self.connect()
        try:
            return action(fs, path)
        except Exception as error:
            if not fs.async_impl and not isinstance(error, FileNotFoundError):
                fs.clear_instance_cache()  # one that has lost its connection never makes another
            raise

    def _info(self, fs: Any, path: str) -> Info:
        return fs.info(self._fresh(fs, path))  # type: ignore[no-any-return]

    def _list(self, fs: Any, path: str, deep: bool) -> Entries:
        path = self._fresh(fs, path)
        prefix = (path.strip("/") + "/").lstrip("/")
        listed = fs.find(path, detail=True).values() if deep else fs.ls(path, detail=True)
        found = {(info["name"].strip("/"), info["type"]): info for info in listed}
        return [
            # A link is listed with its own size, and not its target's.
            (name[len(prefix) :], fs.info(info["name"]) if kind == "link" else info)
            for (name, kind), info in found.items()
            if name and name.startswith(prefix)
        ]

    def _fresh(self, fs: Any, path: str) -> str:
        """Make sure that `fs` will say what is at `path` now, and give the path to ask for."""
        if not fs.async_impl:
            fs.invalidate_cache()
        return path

    def _read(self, fs: Any, path: str, start: int, stop: int) -> Reply | None:
        """One request. None means that the object has changed."""
        from fsspec.implementations.arrow import ArrowFSWrapper

        # From byte 0, the bridge that serves hdfs:// opens a stream and then fails to seek it.
        extra = {"seekable": True} if isinstance(fs, ArrowFSWrapper) else {}
        return Reply(fs.cat_file(path, start=start, end=stop, **extra), start)


def range_of(content_range: str) -> tuple[int | None, int | None]:
    """The first byte sent and the object's size, where a Content-Range header states them."""
    stated = _CONTENT_RANGE.match(content_range)
    first, size = stated.groups("*") if stated else ("*", "*")
    return None if first == "*" else int(first), None if size == "*" else int(size)


def version_of(info: Info) -> str:
    """The best mark of an object's content, alike in a listing and in `info`; or nothing."""
    value = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    return str(value.timestamp() if hasattr(value, "timestamp") else value).strip('"')


def is_stated(version: str) -> bool:
    """False for a version that was made up, for a store that gives none, so no cache trusts it."""
    return not version.startswith("unknown-")
