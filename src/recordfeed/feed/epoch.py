"""One pass of one rank: its steps, prepared on the threads a *chunk* of several at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recordfeed.core.pool import checkpoint, ordered_map
from recordfeed.feed.assembler import Assembler, BadRecord, Chunk
from recordfeed.feed.feedable import EpochPlan, Fetch, Fetched
from recordfeed.feed.schedule import Schedule, Share

T = TypeVar("T")

# Converting a chunk costs some microseconds a column under the GIL, however few its rows.
_CHUNK_BYTES = 4 << 20
_CHUNK_STEPS = 512
# Decoders and transforms can make a chunk slow or large, so then the clock limits it too.
_CHUNK_SECONDS = 0.04
# With neither, the GIL is the limit, and further threads would only hold further chunks.
_LIGHT_THREADS = 8
# Keeping freed memory helps with large records only, and held up to 130 MB more on two threads.
# Whoever asks for smaller windows than this is short of memory, and is spared that.
_LARGE_RECORD_BYTES = 16 << 10
_ROOMY_WINDOW_BYTES = 256 << 20


class _Task(NamedTuple):
    first: int
    share: Share
    fetch: Fetch


class _Prepared(NamedTuple):
    """The results of a chunk's steps, up to one that raised `error` or cannot skip a record."""

    results: list[Any]
    bad: Mapping[int, list[BadRecord]]
    error: Exception | None


class Epoch:
    """Runs a schedule. `heavy` says that the work on a step may far exceed decoding it."""

    def __init__(
        self, number: int, schedule: Schedule, assembler: Assembler, window_bytes: int, heavy: bool
    ) -> None:
        self._number = number
        self._schedule = schedule
        self._assembler = assembler
        self._marks_valid = assembler.marks_valid(schedule.tail)
        options = assembler.feedable.members[0].source.options
        light = not (heavy or options.threads)
        self._threads = min(options.workers, _LIGHT_THREADS) if light else options.workers
        self._ahead = 2 * self._threads
        step_bytes = assembler.feedable.record_bytes * schedule.batch_size
        chunk_bytes = min(_CHUNK_BYTES, window_bytes / 8)
        self._most_steps = max(1, min(_CHUNK_STEPS, int(chunk_bytes / step_bytes)))
        self._heavy = heavy
        self._chunk_steps = 1 if heavy else self._most_steps
        if (
            assembler.feedable.record_bytes >= _LARGE_RECORD_BYTES
            and window_bytes >= _ROOMY_WINDOW_BYTES
        ):
            _keep_freed_memory()

    def run(
        self, finish: Callable[[Chunk], Iterator[T]]
    ) -> Generator[tuple[T, Sequence[BadRecord]], None, None]:
        """For each step, what `finish` made of it, and the damage to report on handing it out."""
        chunks = ordered_map(
            lambda task: self._prepare(task, finish), self._tasks(), self._threads, self._ahead
        )
        with closing(chunks):
            for results, bad, error in chunks:
                for step, result in enumerate(results):
                    yield result, bad.get(step, ())
                for log, fault in bad.get(len(results), ()):
                    log.report(fault)
                if error:
                    raise error

    def _tasks(self) -> Iterator[_Task]:
        schedule, first = self._schedule, 0
        plan = EpochPlan(self._number, schedule.lanes, schedule.needs, self._ahead)
        with closing(self._assembler.feedable.open(plan)) as reader:
            while first < len(schedule):
                # The first batch must not wait for later ones, which may need the next window.
                stop = first + self._chunk_steps if first else 1
                # Padding repeats rows of the step before, so the last two steps stay together.
                if stop >= len(schedule) - (schedule.tail == "pad"):
                    stop = len(schedule)
                share = schedule.share(first, stop)
                if len(share.positions):
                    yield _Task(first, share, reader.read(share.positions))
                else:
                    yield _Task(first, share, lambda: Fetched([]))
                first = stop

    def _prepare(self, task: _Task, finish: Callable[[Chunk], Iterator[T]]) -> _Prepared:
        started = time.perf_counter()
        schedule, count = self._schedule, len(task.share.bounds) - 1
        first = schedule.position(task.first) + schedule.rank * schedule.batch_size
        origins = [(self._number, first + step * schedule.stride) for step in range(count)]
        chunk, bad = self._assembler.assemble(task.fetch(), task.share, origins, self._marks_valid)
        results = []
        try:
            for result in finish(chunk):
                results.append(result)
                if self._heavy:
                    checkpoint()
        except Exception as error:
            return _Prepared(results, bad, error)
        if self._heavy:
            affordable = int(count * _CHUNK_SECONDS / (time.perf_counter() - started))
            self._chunk_steps = max(1, min(affordable, 4 * count, self._most_steps))
        return _Prepared(results, bad, None)


def _keep_freed_memory() -> None:
    """Spare each batch of large `bytes` its page faults, a fifth to a half of feeding images.

    glibc returns free memory to the kernel once it passes twice the largest block freed so far, of
    up to 32 MiB. Freeing one such block raises that mark, as any large NumPy temporary would.
    """
    np.empty(31 << 20, np.uint8)
