"""One pass of one rank: its steps, prepared on the threads a *chunk* of several at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recordfeed.core.pool import checkpoint, ordered_map
from recordfeed.feed.schedule import Schedule, Share
from recordfeed.feed.steps import Assembler, Steps, Trouble
from recordfeed.feed.supply import Demand, Draw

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


class _Chunk(NamedTuple):
    first: int
    share: Share
    draw: Callable[[], Draw]


class _Prepared(NamedTuple):
    """The results of a chunk's steps, up to one that raised `error` or has a fatal trouble."""

    results: list[Any]
    troubles: Mapping[int, list[Trouble]]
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
        options = assembler.stock.sources[0].options
        light = not (heavy or options.threads)
        self._threads = min(options.workers, _LIGHT_THREADS) if light else options.workers
        self._ahead = 2 * self._threads
        step_bytes = assembler.stock.record_bytes * schedule.batch_size
        chunk_bytes = min(_CHUNK_BYTES, window_bytes / 8)
        self._most_steps = max(1, min(_CHUNK_STEPS, int(chunk_bytes / step_bytes)))
        self._heavy = heavy
        self._chunk_steps = 1 if heavy else self._most_steps
        if (
            assembler.stock.record_bytes >= _LARGE_RECORD_BYTES
            and window_bytes >= _ROOMY_WINDOW_BYTES
        ):
            _keep_freed_memory()

    def run(
        self, finish: Callable[[Steps], Iterator[T]]
    ) -> Generator[tuple[T, Sequence[Trouble]], None, None]:
        """For each step, what `finish` made of it, and the damage to report on handing it out."""
        chunks = ordered_map(
            lambda chunk: self._prepare(chunk, finish), self._chunks(), self._threads, self._ahead
        )
        with closing(chunks):
            for results, troubles, error in chunks:
                for step, result in enumerate(results):
                    yield result, troubles.get(step, ())
                for log, fault in troubles.get(len(results), ()):
                    log.report(fault)
                if error:
                    raise error

    def _chunks(self) -> Iterator[_Chunk]:
        schedule, first = self._schedule, 0
        demand = Demand(self._number, schedule.lanes, schedule.needs, self._ahead)
        with closing(self._assembler.stock.open(demand)) as supply:
            while first < len(schedule):
                # The first batch must not wait for later ones, which may need the next window.
                stop = first + self._chunk_steps if first else 1
                # Padding repeats rows of the step before, so the last two steps stay together.
                if stop >= len(schedule) - (schedule.tail == "pad"):
                    stop = len(schedule)
                share = schedule.share(first, stop)
                if len(share.positions):
                    yield _Chunk(first, share, supply.draw(share.positions))
                else:
                    yield _Chunk(first, share, lambda: Draw([]))
                first = stop

    def _prepare(self, chunk: _Chunk, finish: Callable[[Steps], Iterator[T]]) -> _Prepared:
        started = time.perf_counter()
        schedule, count = self._schedule, len(chunk.share.bounds) - 1
        first = schedule.position(chunk.first) + schedule.rank * schedule.batch_size
        origins = [(self._number, first + step * schedule.stride) for step in range(count)]
        steps, troubles = self._assembler.assemble(
            chunk.draw(), chunk.share, origins, self._marks_valid
        )
        results = []
        try:
            for result in finish(steps):
                results.append(result)
                if self._heavy:
                    checkpoint()
        except Exception as error:
            return _Prepared(results, troubles, error)
        if self._heavy:
            affordable = int(count * _CHUNK_SECONDS / (time.perf_counter() - started))
            self._chunk_steps = max(1, min(affordable, 4 * count, self._most_steps))
        return _Prepared(results, troubles, None)


def _keep_freed_memory() -> None:
    """Spare each batch of large `bytes` its page faults, a fifth to a half of feeding images.

    glibc returns free memory to the kernel once it passes twice the largest block freed so far, of
    up to 32 MiB. Freeing one such block raises that mark, as any large NumPy temporary would.
    """
    np.empty(31 << 20, np.uint8)
