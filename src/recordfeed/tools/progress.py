"""How a tool's progress is shown."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recordfeed.core.progress import progress
from recordfeed.source.protocol import Source


@contextmanager
def pass_progress(description: str, source: Source) -> Iterator[Callable[[int, int], None]]:
    """A bar for one pass over `source`, and a function to tell it of (records, bytes) read."""
    total, length = sum(file.size for file in source.files), source.hints.length()
    with progress(description, total) as advance:
        yield lambda records, nbytes: advance(records * total // length if length else nbytes)
