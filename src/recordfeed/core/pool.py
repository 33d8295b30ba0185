"""A map on threads that runs ahead of its consumer and delivers in order.

Maps nest, and would multiply their threads. So one that starts inside another's function borrows
from the outermost map's budget: it takes threads while fewer than that are busy, and until then
runs in its caller. It never waits for a thread, so it cannot deadlock. A map that starts inside
another's items is one more stage of a pipeline, of which there are few, and has threads of its own.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from operator import length_hint
from queue import SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

from recordfeed.core.meter import carried

T = TypeVar("T")
R = TypeVar("R")
# Like the builtin `map`: results come in order. The function, the items and the results pickle.
Map: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_END = object()
_current = threading.local()
_running: weakref.WeakSet[_Pool[Any, Any]] = weakref.WeakSet()


class _Cancelled(BaseException):
    """Unwinds a worker whose result nobody waits for."""


@dataclass
class _Budget:
    threads: int
    busy: set[threading.Thread] = field(default_factory=set)


def raise_budget(threads: int) -> None:
    """Let the maps around this thread have so many between them, since theirs mostly wait."""
    if pool := getattr(_current, "pool", None):
        pool.budget.threads = max(pool.budget.threads, threads)


def is_worker() -> bool:
    return hasattr(_current, "pool")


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
    is_shared = min(threads, len(items)) > 1
    return list(ordered_map(function, items, threads if is_shared else 0, len(items)))


class _Pool(Generic[T, R]):
    def __init__(
        self, function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int
    ) -> None:
        self.closed = False
        self.parent = getattr(_current, "pool", None)
        self.budget: _Budget = self.parent.budget if self.parent else _Budget(threads)
        self._borrows: bool = self.parent is not None and (
            self.parent._borrows or threading.current_thread() in self.budget.busy
        )
        self._wanted = threads
        self._most = min(threads, ahead)
        self._threads: list[threading.Thread] = []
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
        if self.parent is None:
            _running.add(self)

    def next(self) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("This iterator was started before a fork. Start a new one here.")
        self._start_threads()
        if not self._threads:
            self._run_one()
        result, error = self._slots.get().get()
        if self.closed:
            raise SystemExit  # the program is ending, and this ends a daemon thread quietly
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
        for _ in range(self._most):
            self._permits.put(None)
        if _inside(self):
            return  # collected on one of its own workers, which cannot wait for itself
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        close = getattr(self._items, "close", None)
        if close:
            close()

    def _start_threads(self) -> None:
        while len(self._threads) < self._most and (not self._borrows or self._may_borrow()):
            thread = threading.Thread(target=carried(self._work), name="recordfeed", daemon=True)
            if self._borrows and self._threads:  # the first takes the place of the waiting caller
                self.budget.busy.add(thread)
            self._threads.append(thread)
            thread.start()

    def _may_borrow(self) -> bool:
        has_work = length_hint(self._items, 2) >= (1 if self._threads else 2)
        return has_work and len(self.budget.busy) < max(self.budget.threads, self._wanted)

    def _work(self) -> None:
        _current.pool = self
        while self._run_one():
            pass
        self.budget.busy.discard(threading.current_thread())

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
            slot.put((None, _to_hand_on(error)))
            return False
        # A borrowed thread counts as busy for life, and any other only while it is in `function`.
        mine = set() if self._borrows else {threading.current_thread()}
        self.budget.busy |= mine
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = self._function(item), None
        except BaseException as error:
            outcome = None, _to_hand_on(error)
        del item  # before the consumer can go on, which counts on that memory being free
        slot.put(outcome)
        del outcome  # or an error's traceback would hold this frame in a cycle
        self.budget.busy -= mine
        return True


def _to_hand_on(error: BaseException) -> BaseException:
    """Nobody collects a cancellation, whose traceback would hold the pools' work in a cycle."""
    return error.with_traceback(None) if isinstance(error, _Cancelled) else error


def _inside(pool: _Pool[Any, Any]) -> bool:
    """Whether this thread works for `pool`, directly or through pools nested in it."""
    current = getattr(_current, "pool", None)
    while current is not None and current is not pool:
        current = current.parent
    return current is pool


@atexit.register
def close_all() -> None:
    # A daemon thread that is inside native code when the interpreter ends can abort the process.
    for pool in list(_running):
        pool.close()
