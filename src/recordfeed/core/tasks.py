"""Calls that may stall, made on threads that nobody has to wait for.

A pool joins its threads when it closes, and an executor when the program ends. Either would make
Ctrl-C wait out a server that has stopped answering. A task is left behind instead.
"""

from __future__ import annotations

import atexit
import itertools
import math
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from recordfeed.core import pool
from recordfeed.core.meter import carried

R = TypeVar("R")

_POLL = 0.05  # seconds between two looks at whether a wait is still wanted
_GRACE = 0.5  # seconds for the running tasks when the program ends
_current = threading.local()
_running: set[Task[Any]] = set()
os.register_at_fork(after_in_child=_running.clear)


class Abandoned(BaseException):
    """Unwinds a task that was cancelled."""


class Task(Generic[R]):
    _value: R

    def __init__(self, function: Callable[[], R]) -> None:
        self._function = function
        self._error: BaseException | None = None
        self._done = threading.Event()
        self._is_cancelled = False

    def result(self) -> R:
        while not self._done.wait(_POLL):
            checkpoint()
        if self._error is not None:
            raise self._error
        return self._value

    def cancel(self) -> None:
        """It will not start, or else it ends at its next `sleep` or wait for another task."""
        self._is_cancelled = True

    def _run(self) -> None:
        _current.task = self
        _running.add(self)
        try:
            checkpoint()
            self._value = self._function()
        except BaseException as error:
            self._error = error
        del _current.task, self._function
        _running.discard(self)
        self._done.set()


class Threads:
    """Up to `most` threads, started when they are needed, that take tasks in order."""

    def __init__(self, most: float) -> None:
        self._most = most
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def start(self, function: Callable[..., R], *args: Any) -> Task[R]:
        task = Task(partial(carried(function), *args))
        self._queue.put(task)
        if not self._idle.acquire(blocking=False) and next(self._started) < self._most:
            threading.Thread(target=self._work, name="recordfeed-fetch", daemon=True).start()
        return task

    def _reset(self) -> None:
        self._queue: SimpleQueue[Task[Any]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._started = itertools.count()

    def _work(self) -> None:
        while True:
            self._queue.get()._run()
            self._idle.release()


_stand_ins = Threads(math.inf)  # one for each worker of a pool that is waiting


def interruptible(function: Callable[[], R]) -> R:
    """Call `function`, but leave it behind if this thread's pool closes meanwhile."""
    if not pool.is_worker():
        return function()
    task = _stand_ins.start(function)
    try:
        return task.result()
    finally:
        task.cancel()


def sleep(seconds: float) -> None:
    """Like `time.sleep`, but it gives up with this thread's pool or task."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _POLL))
        checkpoint()


def checkpoint() -> None:
    """The pool's checkpoint, which also ends a task that was cancelled."""
    pool.checkpoint()
    if (task := getattr(_current, "task", None)) and task._is_cancelled:
        raise Abandoned


@atexit.register
def _let_finish() -> None:
    """As for a pool: a thread inside native code could abort the process. A stalled one is not."""
    pool.close_all()
    end = time.monotonic() + _GRACE
    while (tasks := list(_running)) and time.monotonic() < end:
        for task in tasks:
            task.cancel()
        tasks[0]._done.wait(_POLL)
