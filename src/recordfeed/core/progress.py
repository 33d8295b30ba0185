"""Progress of work that takes a while: a bar on a terminal, and otherwise lines in the log."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

_LEAST_BYTES = 64 << 20
_QUIET_SECONDS = 10
# The wait for the next line grows with the time so far, up to this.
_LONGEST_SILENCE = 300


class _Log:
    def __init__(self, description: str, total_bytes: int) -> None:
        self._description, self._total, self._done = description, total_bytes, 0
        self._start = monotonic()
        self._due = self._start + _QUIET_SECONDS
        self._lock = threading.Lock()

    def advance(self, nbytes: int) -> None:
        with self._lock:
            self._done += nbytes
            if (now := monotonic()) < self._due or not 0 < self._done < self._total:
                return
            spent, share = now - self._start, self._done / self._total
            self._due = now + min(max(spent / 2, _QUIET_SECONDS), _LONGEST_SILENCE)
        logging.getLogger("recordfeed").warning(
            "recordfeed: %s: %d%% of %s, about %s left.",
            self._description,
            100 * share,
            size_text(self._total),
            timedelta(seconds=round(spent / share - spent)),
        )


@contextmanager
def progress(description: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Give a thread-safe function that moves the work on by so many bytes."""
    if total_bytes < _LEAST_BYTES or not (sys.stderr and sys.stderr.isatty()):
        yield _Log(description, total_bytes).advance
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = *Progress.get_default_columns(), DownloadColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total_bytes)
        yield lambda nbytes: bar.advance(task, nbytes)


def size_text(nbytes: float) -> str:
    """A size as people read it, such as "512 B" or "1.2 GB"."""
    units = ["B", "kB", "MB", "GB", "TB", "PB"]
    while nbytes >= 999.95 and len(units) > 1:
        nbytes, units = nbytes / 1000, units[1:]
    return f"{nbytes:.0f} B" if units[0] == "B" else f"{nbytes:.1f} {units[0]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
