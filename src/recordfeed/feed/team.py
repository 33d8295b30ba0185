"""The ranks of a job as the team that shares a scan.

Every message says whether its sender has failed. So a rank that fails anywhere sends one more, all
the others get that in place of the one that they expected, and none is left waiting.
"""

from __future__ import annotations

import pickle
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from recordfeed.core.arrays import Bools, Ints, bounds_of
from recordfeed.core.errors import Error, StateError
from recordfeed.core.progress import progress
from recordfeed.feed.collective import Alone, Collective
from recordfeed.source.scans.scan import Cut, S, Team, Work, even_cuts

# The ranks meet this often while they work, so that no collective waits until it times out.
_BEAT_SECONDS = 1
# What one message brings to a rank, from all the others together. With NCCL it lies on the GPU.
_MESSAGE_BYTES = 64 << 20


class _Stopped(BaseException):
    """Unwinds this rank's work, since another has failed."""


class Ranks(Team):
    """With `keeps_bytes`, each rank holds what it has fetched, so it gets the same share again."""

    def __init__(self, collective: Collective) -> None:
        self.rank, self.size = collective.rank
        self.keeps_bytes = False
        self._collective = collective
        self._cuts: list[Cut] = []
        self._is_over = False

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises on any rank, it does on all."""
        try:
            yield
            self.gather(None)
        except Exception as error:
            if not self._is_over:
                self._collective.gather((_portable(error), None))
            raise

    def gather(self, mine: Any) -> list[Any]:
        self._is_over = True  # and stays so if a process is gone, or has failed
        messages = self._collective.gather((None, mine))
        for rank, (failure, _) in enumerate(messages):
            if failure:
                kind, text, facts = failure
                error = kind(f"prepare() failed on rank {rank} of {self.size}: {text}")
                vars(error).update(facts)
                raise error
        self._is_over = False
        return [value for _, value in messages]

    def agree(self, what: str, mine: object) -> None:
        first, *others = self.gather(mine)
        for rank, theirs in enumerate(others, 1):
            if theirs != first:
                self._is_over = True
                raise StateError(
                    f"The ranks disagree on {what}: rank 0 has {first}, and rank {rank} has "
                    f"{theirs}. Call prepare() on the same view of the same data on every rank, "
                    "or pass the group= of those that have it."
                )

    def broadcast(self, data: bytes, root: int) -> bytes:
        length = self.gather(len(data))[root]
        starts = range(0, length, _MESSAGE_BYTES)
        self._is_over = True
        parts = [
            self._collective.broadcast(data[at:stop].ljust(stop - at), root)
            for at, stop in zip(starts, [*starts[1:], length], strict=False)
        ]
        self._is_over = False
        return b"".join(parts)

    def run(self, work: Work[S], title: str, nbytes: int) -> list[S]:
        if isinstance(self._collective, Alone):
            return super().run(work, title, nbytes)
        message = self._finished(work, title, nbytes)
        step = max(_MESSAGE_BYTES // self.size, 1 << 16)
        starts = range(0, max(self.gather(len(message))), step)
        rounds = [self.gather(message[at : at + step]) for at in starts]
        return [pickle.loads(b"".join(parts)) for parts in zip(*rounds, strict=True)]

    def _finished(self, work: Work[S], title: str, nbytes: int) -> bytes:
        """This rank's pickled result, once all have theirs. Rank 0 shows the progress of all."""
        stop, lock, done, shown = threading.Event(), threading.Lock(), 0, 0

        def advance(count: int) -> None:
            nonlocal done
            if stop.is_set():
                raise _Stopped
            with lock:
                done += count

        bar = nullcontext(lambda count: None) if self.rank else progress(title, nbytes)
        thread = ThreadPoolExecutor(1, "recordfeed")
        mine = thread.submit(lambda: pickle.dumps(work(advance)))
        try:
            with bar as show:
                while True:
                    wait([mine], _BEAT_SECONDS)
                    states = self.gather((mine.done() and bool(mine.result()), done))
                    if all(is_done for is_done, _ in states):
                        return mine.result()
                    show((reached := sum(count for _, count in states)) - shown)
                    shown = reached
        finally:
            stop.set()
            thread.shutdown(wait=False)

    def share(self, nbytes: Ints, seekable: Bools) -> tuple[Cut, Cut]:
        # Any cuts give the same result, so other spans of the same number only cost a download.
        fits = bool(self._cuts) and self._cuts[-1].span == len(nbytes)
        if not (self.keeps_bytes and fits):
            self._cuts = even_cuts(nbytes, seekable, self.size)
        return self._cuts[self.rank], self._cuts[self.rank + 1]

    def indexed(self, sizes: Iterable[int], spans: Iterable[int]) -> None:
        nbytes, firsts = np.fromiter(sizes, np.int64), bounds_of(np.fromiter(spans, np.int64))
        cuts = even_cuts(nbytes, np.zeros(len(nbytes), bool), self.size)
        self._cuts = [Cut(int(firsts[cut.span])) for cut in cuts]


def _portable(error: Exception) -> tuple[type[Exception], str, dict[str, Any]]:
    """A type that every rank has, and that takes a message; the message; and its attributes."""
    if isinstance(error, Error):
        return type(error), str(error), vars(error)
    kinds = (kind for kind in (OSError, ValueError, TypeError) if isinstance(error, kind))
    return next(kinds, RuntimeError), f"{type(error).__name__}: {error}", {}
