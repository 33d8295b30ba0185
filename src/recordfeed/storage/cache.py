"""A size-capped folder of files that many processes share."""

from __future__ import annotations

import hashlib
import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from recordfeed.core.pool import checkpoint

# Eviction lists the whole folder, so it makes room for more than one entry.
_EVICT_TO = 0.9
_REMEDY = "Set RECORDFEED_CACHE to a writable folder with room."


class CacheFull(OSError):
    """One entry alone is larger than the cache may be."""


def cache_folder() -> Path:
    if chosen := os.environ.get("RECORDFEED_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("recordfeed")


class Cache:
    """Entries by key in the subfolder `name` of `folder`, or of the user's cache folder.

    The least recently used go first. Another process may evict an entry at any time, so open a
    path at once, and fetch again if it is gone.
    """

    def __init__(
        self, name: str, limit_bytes: int, folder: str | os.PathLike[str] | None = None
    ) -> None:
        self.folder = (cache_folder() if folder is None else Path(folder).absolute()) / name
        self.limit_bytes = limit_bytes
        self._work = self.folder / ".work"

    def get(self, key: str) -> Path | None:
        path = self._path(key)
        try:
            modified = path.stat().st_mtime_ns
        except OSError:
            return None
        with suppress(OSError):  # a read-only cache still serves
            # Use is noted in the access time, since readers take a new mtime for new content.
            os.utime(path, ns=(time.time_ns(), modified))
        return path

    def fetch(
        self, key: str, fill: Callable[[BinaryIO], object], size_hint: int | None = None
    ) -> Path:
        """The entry, written by `fill` if there is none. Of many who ask at once, one fills."""
        if path := self.get(key):
            return path
        if size_hint is not None and size_hint > self.limit_bytes:
            raise _full(self)
        path = self._path(key)
        try:
            self._work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"Cannot make the cache folder {self.folder}: {error.strerror}. {_REMEDY}"
            raise type(error)(message) from None
        with self._locked(path.name):
            if not self.get(key):
                self._sweep(path.name)
                self._fill(path, fill)
                self.get(key)
            # Whoever still waits on this lock finds the entry, so the lock's file can go.
            (self._work / f"{path.name}.lock").unlink(missing_ok=True)
        return path

    def drop(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._path(key).unlink()

    def _path(self, key: str) -> Path:
        name = hashlib.blake2b(key.encode(errors="surrogateescape"), digest_size=16).hexdigest()
        return self.folder / name

    @contextmanager
    def _locked(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Yields whether the lock was taken. The kernel frees it if its holder is killed."""
        import filelock

        lock = filelock.FileLock(self._work / f"{name}.lock")
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.1 if wait else 0, poll_interval=0.005)
            except filelock.Timeout:
                if not wait:
                    break
                checkpoint()
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def _fill(self, path: Path, fill: Callable[[BinaryIO], object]) -> None:
        part = self._work / f"{path.name}.{os.urandom(6).hex()}.part"
        try:
            with _CappedFile(part, self) as file:
                fill(file)
            with self._locked("usage"):
                self._make_room(part.stat().st_size)
                part.replace(path)
        finally:
            part.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Add to the running total. It errs only upwards, and each eviction makes it exact."""
        with open(os.open(self._work / "usage", os.O_RDWR | os.O_CREAT, 0o666), "r+b") as usage:
            noted = usage.read()
            total = int(noted) if noted.isdigit() else self.limit_bytes
            if total + size > self.limit_bytes:
                total = self._evict(size)
            usage.seek(0)
            usage.write(b"%020d" % (total + size))

    def _evict(self, incoming: int) -> int:
        """Make room for `incoming` bytes. Returns the size of what stays."""
        entries = []
        for entry in list(os.scandir(self.folder)):
            with suppress(FileNotFoundError):
                if entry.is_file():
                    entries.append((entry.stat().st_atime_ns, entry.stat().st_size, entry.path))
        total = sum(size for _, size, _ in entries)
        if total + incoming <= self.limit_bytes:
            return total
        for _, size, path in sorted(entries):
            if total + incoming <= self.limit_bytes and total <= self.limit_bytes * _EVICT_TO:
                break
            Path(path).unlink(missing_ok=True)
            total -= size
        return total

    def _sweep(self, mine: str) -> None:
        """Delete what killed builders left: this entry's parts, and idle ones with a free lock."""
        for part in self._work.glob("*.part"):
            name = part.name.partition(".")[0]
            with suppress(FileNotFoundError):
                if name == mine:
                    part.unlink()
                elif part.stat().st_mtime < time.time() - 60:
                    with self._locked(name, wait=False) as free:
                        if free:
                            part.unlink()


class _CappedFile(io.BufferedWriter):
    def __init__(self, path: Path, cache: Cache) -> None:
        super().__init__(io.FileIO(path, "x"))
        self._cache = cache

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._cache.limit_bytes:
            raise _full(self._cache)
        return super().write(data)


def _full(cache: Cache) -> CacheFull:
    return CacheFull(f"One entry is over the limit of {cache.limit_bytes} bytes on {cache.folder}.")
