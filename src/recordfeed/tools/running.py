"""How a tool's work is shared out, and how its progress is shown."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from recordfeed.core.progress import progress
from recordfeed.formats.protocol import Source

# Like the builtin `map`: results come in order. The function, the items and the results pickle.
Map: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@contextmanager
def reading(description: str, source: Source) -> Iterator[Callable[[int, int], None]]:
    """A bar for one pass over `source`, and a function to tell it of (records, bytes) read."""
    total, length = sum(file.size for file in source.files), source.known_length()
    with progress(description, total) as advance:
        yield lambda records, nbytes: advance(records * total // length if length else nbytes)
