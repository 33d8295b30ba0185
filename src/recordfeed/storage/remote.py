"""Objects behind a URL: listing them, and reading them exactly."""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from recordfeed.core import meter
from recordfeed.core.arrays import Ints
from recordfeed.core.lru import LRU
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all, raise_budget
from recordfeed.core.warn import warn
from recordfeed.storage import ahead
from recordfeed.storage.cache import DEFAULT_BYTES, Cache
from recordfeed.storage.client import Client, Entries, Info, version_of
from recordfeed.storage.files import HEAD_BYTES, REMOTE, Buffer, ByteStream, File, Keep
from recordfeed.storage.http import HttpClient
from recordfeed.storage.schemes import client_for
from recordfeed.storage.urls import beside, join, redact, split_query

_BLOCK = 4 << 20
_HEAD = 0, HEAD_BYTES
# Reading through a gap this small costs less than another request.
_GAP = 256 << 10
_REQUESTS = 16  # for one read
_ALL_REQUESTS = 128  # for all the reads of one job: more than a client has connections
_uncached: LRU[pa.Buffer] = LRU(1 << 30)  # whole downloads that the cache could not keep
# These list all that lies under a prefix at once, and fail as a whole.
_FLAT = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "hf")


class RemoteFile(File):
    __slots__ = ("_cache_bytes", "_client", "_held", "_version")
    remote = True
    costs = REMOTE

    def __init__(self, client: Client, size: int, version: str, cache_bytes: int | None) -> None:
        super().__init__(redact(client.url), size)
        self._client = client
        self._version = version or f"unknown-{os.urandom(8).hex()}"
        self._cache_bytes = cache_bytes
        self._held: set[str] | None = None  # the keys of its blocks, while it is `held`

    @property
    def version(self) -> str:
        return self._version

    @property
    def key(self) -> str:
        # A query may be a signature, or may be all that tells two objects apart.
        query = split_query(self._client.url)[1].encode()
        mark = hashlib.blake2b(query, digest_size=8).hexdigest() if query else ""
        return f"{self.path}|{mark}|{self.size}|{self._version}"

    def read(self, start: int, stop: int) -> bytes:
        start, stop = self._clip(start, stop)
        steps = list(range(start, stop, _BLOCK))
        return b"".join(_at_once(lambda at: self._get(at, min(at + _BLOCK, stop)), steps))

    def read_into(self, starts: Ints, stops: Ints, out: Buffer) -> None:
        if not len(starts):
            return
        if stops[-1] > self.size:
            raise OSError(f"{self.path} has {self.size} bytes, and byte {stops[-1]} was asked for.")
        target = memoryview(out).cast("B")  # type: ignore[arg-type]
        places = np.cumsum(stops - starts) - (stops - starts)
        apart = (starts[1:] - stops[:-1] > _GAP) | (np.diff((starts - starts[0]) // _BLOCK) > 0)

        def fetch(group: Ints) -> None:
            first = int(starts[group[0]])
            data = memoryview(self.read(first, int(stops[group].max())))
            ranges = (starts[group] - first, stops[group] - first, places[group])
            for start, stop, at in np.stack(ranges, axis=1).tolist():
                target[at : at + stop - start] = data[start:stop]

        _at_once(fetch, np.split(np.arange(len(starts)), np.flatnonzero(apart) + 1))

    def stream(self, start: int = 0, stop: int | None = None) -> ByteStream:
        return ahead.AheadStream(self._get, *self._clip(start, stop))

    def forget(self) -> None:
        ahead.drop_head(self.key)
        if self._is_cached:
            cache = Cache("blocks", self._cache_bytes)
            for block in (_HEAD, *self._blocks(0, self.size)):
                cache.drop(self._block_key(block))

    def from_store(self, start: int, stop: int) -> bytes:
        """One range, through the block cache if there is one."""
        if start == stop:
            return b""
        if not self._is_cached:
            return self._request(start, stop)
        cache = Cache("blocks", self._cache_bytes)
        parts, blocks = [], self._blocks(start, stop)
        # Every rank looks at the heads of some files, and should not fetch megabytes for that.
        is_look = stop <= HEAD_BYTES and blocks[0][1] > _GAP
        if is_look and not cache.get(self._block_key(blocks[0])):
            blocks = [_HEAD]
        for block in blocks:
            key = self._block_key(block)
            if (held := self._held) is not None:
                held.add(key)
            data = cache.load(key, partial(self._request, *block))
            parts.append(data[max(start - block[0], 0) : stop - block[0]])
        return b"".join(parts)

    @property
    def _is_cached(self) -> bool:
        return bool(self._cache_bytes) or self._held is not None

    def _block_key(self, block: tuple[int, int]) -> str:
        return f"{self.key}|{block}{'' if self._cache_bytes else '|held'}"

    def _get(self, start: int, stop: int) -> bytes:
        head = ahead.from_head(self.key, start, stop)
        return head + self.from_store(start + len(head), stop)

    def _request(self, start: int, stop: int) -> bytes:
        data = self._client.fetch(start, stop, self.size, self._version)
        if data is None:
            raise self.changed()
        meter.count("bytes_read", len(data))
        return data

    def _blocks(self, start: int, stop: int) -> list[tuple[int, int]]:
        size = min(_BLOCK, max(1, (self._cache_bytes or DEFAULT_BYTES) // 4))
        return [(at, min(at + size, self.size)) for at in range(start - start % size, stop, size)]

    def _stat(self, name: str) -> File:
        options = ReadOptions(storage_options=self._client.options, cache_bytes=self._cache_bytes)
        return RemoteStore(options).stat(beside(self._client.url, name))


@contextmanager
def held(files: Iterable[File]) -> Iterator[None]:
    """Keep what is fetched of these files in the cache meanwhile, even with no `cache_bytes`."""
    keys: set[str] = set()
    uncached = [file for file in files if isinstance(file, RemoteFile) and not file._is_cached]
    for file in uncached:
        file._held = keys
    try:
        yield
    finally:
        for file in uncached:
            file._held = None
        cache = Cache("blocks", None)
        while keys:
            cache.drop(keys.pop())


def _at_once(request: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    raise_budget(_ALL_REQUESTS)
    return map_all(request, items, _REQUESTS)


class _WholeFile(RemoteFile):
    """An object on an HTTP server that serves no ranges. It is downloaded once, to the cache."""

    __slots__ = ()

    def forget(self) -> None:
        ahead.drop_head(self.key)
        Cache("downloads", self._cache_bytes).drop(self._download_key())
        _uncached.pop(self._download_key())

    def from_store(self, start: int, stop: int) -> bytes:
        return bytes(self.download(self.size, start, stop)[start:stop])

    def download(self, size: int | None, start: int = 0, stop: int = 0) -> pa.Buffer:
        """All of it, of which only the bytes from `start` to `stop` have been checked."""

        def fill(file: BinaryIO) -> None:
            assert isinstance(self._client, HttpClient)
            if not self._client.download(file, size, self._version):
                raise self.changed()
            meter.count("bytes_read", file.tell())

        def in_memory() -> tuple[pa.Buffer, int]:
            fill(memory := io.BytesIO())
            return pa.py_buffer(memory.getvalue()), memory.tell()

        key = self._download_key()
        entry = Cache("downloads", self._cache_bytes).fetch(key, fill, size or 0, [(start, stop)])
        return entry.data if entry else _uncached.get(key, in_memory)

    def _download_key(self) -> str:
        return f"{self._client.url}|{self._version}"  # only its digest is stored


class RemoteStore:
    def __init__(self, options: ReadOptions | None) -> None:
        self._options = dict(options.storage_options or {}) if options else {}
        self._cache_bytes = options.cache_bytes if options else None

    def stat(self, location: str) -> File:
        client = client_for(location, self._options)
        if isinstance(client, HttpClient):
            return self._stat_http(client)
        info = client.info()
        if info["type"] == "directory":
            raise IsADirectoryError(f"{redact(location)} is a folder, and a file was expected.")
        return self._file(client, location, info)

    def children(self, folder: str, keep: Keep) -> tuple[list[File], list[str]]:
        client = client_for(folder, self._options)
        if not (entries := client.entries()):
            raise FileNotFoundError(f"{redact(folder)} is not a folder.")
        return self._kept(client, entries, keep)

    def walk(self, folder: str, keep: Keep) -> list[File]:
        client = client_for(folder, self._options)
        if folder.partition("://")[0].lower() in _FLAT:
            return self._kept(client, client.entries(deep=True), keep)[0]
        # Elsewhere fsspec's find() passes in silence over a folder that fails to list.
        files, names = self._kept(client, client.entries(), keep)

        def below(name: str) -> list[File]:
            inner = join(folder, name)
            try:
                return self.walk(inner, keep)
            except FileNotFoundError:  # which would pass for the whole folder's not existing
                raise OSError(f"{redact(inner)} is gone since it was listed.") from None

        return files + [file for group in map_all(below, names, _REQUESTS) for file in group]

    def _kept(self, client: Client, entries: Entries, keep: Keep) -> tuple[list[File], list[str]]:
        """The files and the folders among the entries that pass `keep`, as their folders do."""
        shown = redact(join(client.url, ""))

        @cache
        def is_kept(name: str, is_folder: bool) -> bool:
            above, slash, own = name.rpartition("/")
            return (not slash or is_kept(above, True)) and keep(
                shown + above + slash, own, is_folder
            )

        folders = {name for name, info in entries if info["type"] == "directory"}
        # Consoles and Hadoop mark a folder with an empty object of the same name.
        parents = {name[: cut.start()] for name, _ in entries for cut in re.finditer("/", name)}
        marked = folders | parents
        files = [
            self._file(client, join(client.url, name), info)
            for name, info in entries
            if info["type"] != "directory"
            and (info["size"] or not (name in marked or info["name"].endswith("/")))
            and is_kept(name, False)
        ]
        return files, [name for name in sorted(folders) if is_kept(name, True)]

    def _file(self, finder: Client, url: str, info: Info) -> File:
        if info.get("size") is None:
            raise OSError(f"The store gives no size for {redact(url)}. Copy it to a local file.")
        client = finder.at(url, info)
        return RemoteFile(client, int(info["size"]), version_of(info), self._cache_bytes)

    def _stat_http(self, client: HttpClient) -> File:
        size, version, ranges, is_framed = client.probe()
        if ranges or size == 0:
            return RemoteFile(client, size or 0, version, self._cache_bytes)
        if not is_framed:
            version = ""  # so that no later open takes this download for the whole
            message = (
                f"The server of {redact(client.url)} states no length, so a download that is cut "
                "between two records would look whole. Check len() of the data."
            )
            warn(message)
        file = _WholeFile(client, size or 0, version, self._cache_bytes)
        if size is None:
            file.size = file.download(None).size
        return file
