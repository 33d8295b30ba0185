"""The one thread pool: a map that runs ahead of its consumer and delivers in order."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from queue import SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")
R = TypeVar("R")
# Like the builtin `map`: results come in order. The function, the items and the results pickle.
Map: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_END = object()
_current = threading.local()
_running: weakref.WeakSet[_Pool[Any, Any]] = weakref.WeakSet()


class _Cancelled(BaseException):
    """Unwinds a worker whose result nobody waits for."""


def checkpoint() -> None:
    """Call in long loops: abandons the work if this thread's pool, or one above it, has closed."""
    pool = getattr(_current, "pool", None)
    while pool is not None:
        if pool.closed:
            raise _Cancelled
        pool = pool.parent


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int | None = None
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item, in order, computed on up to `threads` threads.

    The workers take turns to advance `items`, so a generator that reads or inflates overlaps with
    `function`, and its output is still in the cache of the core that goes on to use it. At most
    `ahead` results (default: twice `threads`) are in progress or waiting, besides the one that
    the consumer holds. An exception from either side is raised in its turn. Closing the iterator
    joins the threads and closes `items`. With `threads=0`, all runs in the caller's thread.
    """
    if threads == 0:
        for item in items:  # not map(), which a stray StopIteration would end in silence
            yield function(item)
        return
    pool = _Pool(function, items, threads, ahead or 2 * threads)
    try:
        while (result := pool.next()) is not _END:
            yield result
            del result
    finally:
        pool.close()


def map_all(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`function` of every item, on threads unless there is nothing to share out."""
    threads = min(threads, len(items))
    return list(ordered_map(function, items, threads if threads > 1 else 0, len(items)))


class _Pool(Generic[T, R]):
    def __init__(
        self, function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int
    ) -> None:
        self.closed = False
        self.parent = getattr(_current, "pool", None)
        self._function = function
        self._items = iter(items)
        self._exhausted = False
        self._turn = threading.Lock()
        self._pid = os.getpid()
        # SimpleQueue is reentrant, so the garbage collector may close a pool from any thread.
        self._permits: SimpleQueue[None] = SimpleQueue()
        self._slots: SimpleQueue[SimpleQueue[tuple[Any, BaseException | None]]] = SimpleQueue()
        for _ in range(ahead):
            self._permits.put(None)
        self._threads = [
            threading.Thread(target=self._work, name="recordfeed", daemon=True)
            for _ in range(min(threads, ahead))
        ]
        self._started = False

    def next(self) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("This iterator was started before a fork. Start a new one here.")
        if not self._started:
            self._started = True
            _running.add(self)
            for thread in self._threads:
                thread.start()
        result, error = self._slots.get().get()
        if error is not None:
            try:
                raise error
            finally:
                del error  # or the traceback would hold this frame in a cycle
        self._permits.put(None)
        return result

    def close(self) -> None:
        if self.closed or os.getpid() != self._pid:
            return
        self.closed = True
        for _ in self._threads:
            self._permits.put(None)
        if _inside(self):
            return  # collected on one of its own workers, which cannot wait for itself
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        close = getattr(self._items, "close", None)
        if close:
            close()

    def _work(self) -> None:
        _current.pool = self
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        self._permits.get()
        slot: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        try:
            with self._turn:
                self._slots.put(slot)
                checkpoint()
                if self._exhausted:
                    raise StopIteration
                self._exhausted = True  # stays so if `next` raises
                item = next(self._items)
                self._exhausted = False
        except StopIteration:
            slot.put((_END, None))
            return False
        except BaseException as error:
            slot.put((None, error))
            return False
        try:
            slot.put((self._function(item), None))
        except BaseException as error:
            slot.put((None, error))
        return True


def _inside(pool: _Pool[Any, Any]) -> bool:
    """Whether this thread works for `pool`, directly or through pools nested in it."""
    current = getattr(_current, "pool", None)
    while current is not None and current is not pool:
        current = current.parent
    return current is pool


@atexit.register
def _close_all() -> None:
    # A daemon thread that is inside native code when the interpreter ends can abort the process.
    for pool in list(_running):
        if pool.parent is None:
            pool.close()
