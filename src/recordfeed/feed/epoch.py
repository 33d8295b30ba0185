"""One pass of one rank: its steps, prepared on the threads a *chunk* of several at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recordfeed.core.lazy import lazy
from recordfeed.core.pool import checkpoint, ordered_map
from recordfeed.core.rank import Rank
from recordfeed.feed.assembler import Assembler, Chunk, Origin, Tally
from recordfeed.feed.backlog import Backlog, Entry, size_of
from recordfeed.feed.finisher import Mended
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.readers import EpochPlan, EpochReader, Fetch, Fetched
from recordfeed.feed.schedule import Schedule, Share
from recordfeed.source.budget import Scale

T = TypeVar("T")

# A chunk holds the GIL for about 0.3 ms and some microseconds a column, however few its rows.
_CHUNK_BYTES = 16 << 20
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
    entry: Entry


class _Prepared(NamedTuple):
    """The results of a chunk's steps, up to one that raised `error` or cannot skip a record."""

    results: list[Any]
    tallies: list[Tally]
    error: Exception | None = None


class Epoch:
    """Runs a schedule. `heavy` says that the work on a step may far exceed decoding it."""

    def __init__(
        self,
        number: int,
        schedule: Schedule,
        assembler: Assembler,
        options: FeedOptions,
        heavy: bool,
    ) -> None:
        self._number = number
        self._schedule = schedule
        self._assembler = assembler
        self._marks_valid = assembler.marks_valid(schedule.tail)
        self._heavy = heavy
        reading = assembler.feedable.members[0].source.options
        light = not (heavy or reading.threads)
        self._threads = min(reading.workers, _LIGHT_THREADS) if light else reading.workers
        self._ahead = 2 * self._threads
        record_bytes, window_bytes = assembler.feedable.record_bytes, options.window_bytes
        self._stored_bytes = record_bytes * schedule.batch_size
        self._backlog = Backlog(self._ahead, options.prefetch_bytes, self._stored_bytes)
        self._share_bytes = options.prefetch_bytes / self._ahead
        # The next window is loaded while the threads are busy with no more than half of this one.
        chunk_bytes = min(_CHUNK_BYTES, window_bytes / max(16, 2 * self._threads))
        self._most_steps = min(_CHUNK_STEPS, int(chunk_bytes / self._stored_bytes))
        self._heaviest_bytes = 4 * chunk_bytes  # where records are larger than their mean says
        # What random access reads, or a user's function makes, has no known size until some is.
        has_function = any(member.source.keys for member in assembler.feedable.members)
        self._is_unsized = heavy or has_function or options.shuffle == "global"
        self._chunk_steps = 1 if self._is_unsized else self._most_steps // 4
        if record_bytes >= _LARGE_RECORD_BYTES and window_bytes >= _ROOMY_WINDOW_BYTES:
            _keep_freed_memory()
        self._scale = Scale(self._heaviest_bytes)
        self.has_room = False  # for the next epoch's first windows

    def load_ahead(self) -> None:
        """Start on the first windows while the epoch before runs. Then `run` it, or `close` it."""
        if len(self._schedule):
            self._reader.load_ahead(self._schedule.share(0, 1).positions)

    def close(self) -> None:
        self._reader.close()

    def run(self, finish: Callable[[Chunk], Iterator[T]]) -> Generator[tuple[T, Tally], None, None]:
        """For each step, what `finish` made of it, and what to report on handing it out."""

        def prepare(task: _Task | None) -> _Prepared:
            return self._prepare(task, finish) if task else _Prepared([], [])

        with closing(ordered_map(prepare, self._tasks(), self._threads, self._ahead)) as chunks:
            for results, tallies, error in chunks:
                yield from zip(results, tallies, strict=False)
                if len(results) < len(tallies):
                    for bad in tallies[len(results)].bad:
                        bad.report()
                if error:
                    raise error

    def _tasks(self) -> Iterator[_Task | None]:
        schedule, scale, first = self._schedule, self._scale, 0
        with closing(self._reader) as reader:
            while first < len(schedule):
                fitting = int(self._share_bytes / self._backlog.step_bytes)
                # The first batch must not wait for later ones, which may need the next window.
                steps = max(1, min(fitting, self._chunk_steps)) if first else 1
                if entry := self._backlog.admit(self._stop(first, steps) - first):
                    yield scale.fitted(partial(self._read, reader, first, entry), steps)
                    first += entry.steps
                    self.has_room = reader.has_room()
                else:
                    yield None

    @lazy
    def _reader(self) -> EpochReader:
        schedule, feedable = self._schedule, self._assembler.feedable
        needed = sum(member.open_bytes(schedule.lanes) for member in feedable.members)
        plan = EpochPlan(
            self._number,
            schedule.lanes,
            schedule.needs,
            self._ahead,
            self._assembler.meter,
            schedule.lanes_read * len(feedable.members),
            schedule.lanes_read * needed,
            self._scale.weigh,
            self._assembler.keyed,
        )
        return feedable.open(plan)

    def _stop(self, first: int, steps: int) -> int:
        """Padding repeats rows of the step before, so the last two steps stay together."""
        end = len(self._schedule)
        return end if first + steps >= end - (self._schedule.tail == "pad") else first + steps

    def _read(self, reader: EpochReader, first: int, entry: Entry, steps: int) -> _Task:
        entry.steps = self._stop(first, steps) - first
        share = self._schedule.share(first, first + entry.steps)
        fetch = reader.read(share.positions) if len(share.positions) else lambda: Fetched([])
        return _Task(first, share, fetch, entry)

    def _prepare(self, task: _Task, finish: Callable[[Chunk], Iterator[T]]) -> _Prepared:
        started, schedule, steps = time.perf_counter(), self._schedule, task.entry.steps
        positions = range(schedule.position(task.first), schedule.total, schedule.stride)
        rank = Rank(schedule.rank, schedule.world_size)
        origin = Origin(
            self._number, rank, positions, self._assembler.feedable.passed(self._number)
        )
        chunk, tallies = self._assembler.assemble(
            task.fetch(), task.share, origin, self._marks_valid
        )
        results = []
        try:
            for result in finish(chunk):
                results.append(result)
                if self._heavy:
                    if isinstance(result, Mended):
                        step, results[-1] = len(results) - 1, result.batch
                        tallies[step] = chunk.without(result.failures, tallies[step], step)
                    checkpoint()
        except Exception as error:
            return _Prepared(results, tallies, error)
        if results:
            self._backlog.step_bytes = max(self._stored_bytes, size_of(results[0]))
        affordable = self._heaviest_bytes / 2 * steps / (chunk.batch.get_total_buffer_size() or 1)
        if self._is_unsized:  # one light step says little of the next hundred
            affordable = min(affordable, 4 * steps)
        if self._heavy:
            affordable = min(affordable, steps * _CHUNK_SECONDS / (time.perf_counter() - started))
        self._chunk_steps = min(int(affordable), self._most_steps)
        task.entry.is_done = True
        return _Prepared(results, tallies)


def _keep_freed_memory() -> None:
    """Spare each batch of large `bytes` its page faults, a fifth to a half of feeding images.

    glibc returns free memory to the kernel once it passes twice the largest block freed so far, of
    up to 32 MiB. Freeing one such block raises that mark, as any large NumPy temporary would.
    """
    np.empty(31 << 20, np.uint8)
