"""Fetching remote bytes before they are needed: within one file, and across the next files."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeAlias, TypeVar

from recordfeed.core.tasks import Abandoned, Task, Threads, checkpoint
from recordfeed.storage.files import REMOTE, Buffer, File

T = TypeVar("T")
Fetch: TypeAlias = Callable[[int, int], bytes]

# At 50 ms a request, 64 MiB under way keeps up with over 1 GB/s.
_AHEAD = 64 << 20
_ALL_STREAMS = 128 << 20
_LEAST, _MOST = 256 << 10, 4 << 20
_NEXT_FILES = 24
# Of the next file: enough to read from while its own read-ahead gets going.
_HEAD = 40 << 20


class _Shared:
    """What the streams of one process share.

    These threads are not an `ordered_map`: a stream outlives the pool whose worker opened it,
    and the hundreds that a shuffle opens must not bring their own threads.
    """

    def __init__(self) -> None:
        self.threads = Threads(REMOTE.requests)
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.streams: weakref.WeakSet[AheadStream] = weakref.WeakSet()
        self.heads: dict[str, tuple[int, list[Task[bytes]]]] = {}


_shared = _Shared()


class AheadStream:
    """A ByteStream whose read-ahead grows with what has been read, so a peek stays cheap."""

    def __init__(self, fetch: Fetch, start: int, stop: int) -> None:
        self.position = self._start = self._planned = start
        self._fetch = fetch
        self._stop = stop
        self._block = memoryview(b"")
        self._coming: deque[Task[bytes]] = deque()
        self._pid = os.getpid()

    def readinto(self, view: Buffer) -> int:
        target = memoryview(view).cast("B")[: self._stop - self.position]  # type: ignore[arg-type]
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._coming.clear()  # the threads that would finish these stayed in the parent
            self.close()
        start = self.position
        try:
            while rest := target[self.position - start :]:
                if not self._block:
                    self._plan(len(rest), start - self._start)
                    self._block = memoryview(self._coming[0].result())
                    self._coming.popleft()  # only now, so that an interrupted wait cancels it
                count = min(len(rest), len(self._block))
                rest[:count], self._block = self._block[:count], self._block[count:]
                self.position += count
        except BaseException:
            self.position = start
            self.close()
            raise
        if self.position == self._stop:
            self.close()
        return len(target)

    def close(self) -> None:
        while self._coming:
            self._coming.pop().cancel()
        self._block = memoryview(b"")
        self._planned = self.position
        _shared.streams.discard(self)

    def _plan(self, needed: int, consumed: int) -> None:
        _shared.streams.add(self)
        share = min(_AHEAD, _ALL_STREAMS // max(1, len(_shared.streams)))
        reach = max(min(needed, _AHEAD), min(64 * consumed, share), _LEAST)
        size = min(_MOST, max(_LEAST, min(needed, reach), reach // 4))
        while self._planned < self._stop and (
            not self._coming or self._planned + size <= self.position + reach
        ):
            stop = min(self._planned + size, self._stop)
            self._coming.append(_shared.threads.start(self._fetch, self._planned, stop))
            self._planned = stop


def with_heads(
    items: Iterable[T], extent: Callable[[T], tuple[File, int, int | None]]
) -> Generator[T, None, None]:
    """Yield `items`, while fetching the first megabytes of those that come next.

    `extent` gives an item's file, start and stop. Reads there then find their bytes waiting, so a
    run of small remote files does not pay each one's latency in turn. Local files are left alone.
    """
    waiting: deque[tuple[T, str, int]] = deque()
    try:
        for item in items:
            waiting.append((item, *_fetch_head(*extent(item))))
            while waiting and (
                not waiting[-1][1]
                or len(waiting) > _NEXT_FILES
                or sum(size for _, _, size in waiting) > _AHEAD
            ):
                yield waiting[0][0]
                drop_head(waiting.popleft()[1])
        while waiting:
            yield waiting[0][0]
            drop_head(waiting.popleft()[1])
    finally:
        for _, key, _ in waiting:
            drop_head(key)


@contextmanager
def fetched_once(file: File) -> Iterator[None]:
    """Serve all the reads of a small remote file from one request."""
    key = _fetch_head(file, 0, None)[0] if file.size <= _MOST else ""
    try:
        yield
    finally:
        drop_head(key)


def _fetch_head(file: File, start: int, stop: int | None) -> tuple[str, int]:
    from_store: Fetch | None = getattr(file, "from_store", None)
    if from_store is None or file.key in _shared.heads:
        return "", 0
    start, stop = file._clip(start, stop)
    stop = min(stop, start + _HEAD)
    blocks = pairwise([*range(start, stop, _MOST), stop])
    _shared.heads[file.key] = start, [_shared.threads.start(from_store, *b) for b in blocks]
    return file.key, stop - start


def from_head(key: str, start: int, stop: int) -> bytes:
    """As many bytes from `start` on as `with_heads` has fetched: often none."""
    first, blocks = _shared.heads.get(key, (0, []))
    if start < first:
        return b""
    start, stop = start - first, stop - first
    numbers = range(len(blocks))[start // _MOST : -(-stop // _MOST)]
    try:
        return b"".join(
            memoryview(blocks[n].result())[max(start - n * _MOST, 0) : stop - n * _MOST]
            for n in numbers
        )
    except Abandoned:
        checkpoint()  # if it is this thread's own work that is no longer wanted
        return b""


def drop_head(key: str) -> None:
    for block in _shared.heads.pop(key, (0, []))[1]:
        block.cancel()
