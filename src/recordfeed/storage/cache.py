"""A size-capped folder of checksummed entries that many processes share."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from recordfeed.core.pool import checkpoint
from recordfeed.core.warn import warn
from recordfeed.storage.cache_entry import VERSION, Cached, Draft, check_fits

DEFAULT_BYTES = 32 << 30
# The subfolders, and by how many days an entry there outlasts others that were used with it:
# a copy of some data must not push out what took a pass over all of it.
_KINDS = {
    "index": 7,
    "scans": 7,
    "steps": 0,  # the first release wrote these, and they are only evicted
    "unpacked": 0,
    "parquet-1": 0,
    "blocks": 0,
    "downloads": 0,
}
# Eviction lists every entry, so it makes room for more than one.
_EVICT_TO = 0.9
# An index this small is built again unnoticed.
_SMALL = 4 << 10

_failed: set[tuple[Path, int]] = set()
_warned: dict[Path, object] = {}


class Uncacheable(Exception):
    """Raised by a `fill` whose result must not be kept."""


def cache_folder() -> Path:
    if chosen := os.environ.get("RECORDFEED_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("recordfeed")


class Cache:
    """Entries of one kind, by key. All kinds share the limit; the least recently used go first.

    No trouble with the cache is an error: a bad entry counts as absent, and one that cannot be
    kept brings a warning, once.
    """

    def __init__(
        self,
        kind: str,
        limit_bytes: int | None,
        folder: Path | None = None,
        remedy: str = "Set RECORDFEED_CACHE to a writable folder with room, or raise cache_bytes.",
    ) -> None:
        self.limit_bytes = limit_bytes or DEFAULT_BYTES
        self._kind = kind
        self._folder = folder or cache_folder()
        self._work = self._folder / ".work"
        self._remedy = remedy

    def get(self, key: str, ranges: Iterable[tuple[int, int]] | None = None) -> Cached | None:
        """The entry, if it is sound. With `ranges`, only those bytes are checked."""
        with suppress(OSError):
            entry = Cached(self._path(key))
            if entry.is_sound(ranges):
                return self._used(entry)
            self.drop(key)
        return None

    def fetch(
        self,
        key: str,
        fill: Callable[[BinaryIO], object],
        size_hint: int = 0,
        ranges: Iterable[tuple[int, int]] | None = None,
    ) -> Cached | None:
        """The entry, which `fill` writes if there is none; or None if it cannot be kept.

        Of many who ask at once, one fills. An error of `fill`'s own is raised. `ranges` is as
        in `get`.
        """
        path, draft = self._path(key), None
        if (entry := self.get(key, ranges)) or (path, self.limit_bytes) in _failed:
            return entry
        try:
            check_fits(size_hint, self.limit_bytes)
            for folder in (self._work, path.parent):
                folder.mkdir(parents=True, exist_ok=True)
            with self._locked(path.name):
                if not (entry := self.get(key)):
                    self._sweep(path.name)
                    name = f"{path.name}.{os.urandom(6).hex()}.part"
                    with Draft(self._work / name, self.limit_bytes) as draft:
                        draft.fill(fill)
                        entry = self._publish(draft.path, path)
                # Whoever still waits on this lock finds the entry, so the lock's file can go.
                (self._work / f"{path.name}.lock").unlink(missing_ok=True)
        except Uncacheable:
            pass
        except OSError as error:
            if draft and draft.is_fill_to_blame:
                raise
            _failed.add((path, self.limit_bytes))
            cause = draft.failure if draft and draft.failure else error
            self._warn(cause.strerror or str(cause))
        return entry

    def load(self, key: str, make: Callable[[], Any]) -> pa.Buffer:
        """The bytes that `make` gives, through the cache if it can keep them."""
        make = functools.cache(make)
        entry = self.fetch(key, lambda file: file.write(make()))
        return entry.data if entry else pa.py_buffer(make())

    def drop(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def _warn(self, cause: str) -> None:
        if _warned.setdefault(self._folder, mine := object()) is mine:
            message = f"Some data is not cached in {self._folder}, so reading is slower: {cause}."
            warn(f"{message} {self._remedy}")

    def _path(self, key: str) -> Path:
        text = f"{VERSION}|{key}".encode(errors="surrogateescape")
        return self._folder / self._kind / hashlib.blake2b(text, digest_size=16).hexdigest()

    def _used(self, entry: Cached) -> Cached:
        with suppress(OSError):  # a read-only cache still serves
            used = time.time_ns() + _KINDS[self._kind] * 86_400 * 10**9
            os.utime(entry.file.fileno(), ns=(used, entry.identity[-1]))
        return entry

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

    def _publish(self, draft: Path, path: Path) -> Cached:
        """Add to the running total too. It errs only upwards, and each eviction makes it exact."""
        # Backdated, so that a write within the same tick of the clock still shows.
        os.utime(draft, (time.time() - 2,) * 2)
        size, flags = draft.stat().st_size, os.O_RDWR | os.O_CREAT
        with self._locked("usage"), open(os.open(self._work / "usage", flags, 0o666), "r+b") as log:
            noted = log.read()
            total = int(noted) if noted.isdigit() else self.limit_bytes
            if total + size > self.limit_bytes:
                total = self._evict(size)
            log.seek(0)
            log.write(b"%020d" % (total + size))
            entry = Cached(draft.replace(path))
            entry.trust()
            return self._used(entry)

    def _evict(self, incoming: int) -> int:
        """Make room for `incoming` bytes. Returns the size of what stays."""
        entries = []
        for kind in _KINDS:
            for path in self._folder.glob(f"{kind}/{'[0-9a-f]' * 32}"):
                with suppress(FileNotFoundError):
                    entries.append(((status := path.stat()).st_atime_ns, status.st_size, path))
        total = sum(size for _, size, _ in entries)
        if total + incoming <= self.limit_bytes:
            return total
        for used, size, path in sorted(entries):
            is_costly = used > time.time_ns()  # within the days that `_KINDS` gives it
            if total + incoming <= self.limit_bytes and (
                is_costly or total <= self.limit_bytes * _EVICT_TO
            ):
                break
            if is_costly and size > _SMALL:
                self._warn(f"an index of {size} bytes was dropped to stay under {self.limit_bytes}")
            path.unlink(missing_ok=True)
            total -= size
        return total

    def _sweep(self, mine: str) -> None:
        """Delete what killed builders left: this entry's drafts, and idle ones with a free lock."""
        for draft in self._work.glob("*.part"):
            name = draft.name.partition(".")[0]
            with suppress(FileNotFoundError):
                if name == mine:
                    draft.unlink()
                elif draft.stat().st_mtime < time.time() - 60:
                    with self._locked(name, wait=False) as free:
                        if free:
                            draft.unlink()
