"""What `Dataset.prepare` knows of a scan, and who does the work: this process, or all ranks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from recordfeed.core.arrays import Bools, Ints, bounds_of
from recordfeed.core.progress import progress, size_text
from recordfeed.core.rank import has_peers
from recordfeed.core.warn import warn

S = TypeVar("S")
# One rank's part of a scan. It is given a function to tell of the bytes that it has got through.
Work: TypeAlias = Callable[[Callable[[int], None]], S]

_WORTH_SHARING = 1 << 30


class Cut(NamedTuple):
    """A span, and how far into it."""

    span: int
    fraction: float = 0


@contextmanager
def unshared(title: str, nbytes: int) -> Iterator[Callable[[int], None]]:
    """The `progress` of a scan that this process does whole, with a warning if it need not."""
    if nbytes > _WORTH_SHARING and has_peers():
        warn(
            f"{title}: this rank is about to read up to {size_text(nbytes)}, as each of the others "
            "may. To share that out, start the process group, and then call ds.prepare() on every "
            "rank before len() or the first batch."
        )
    with progress(title, nbytes) as advance:
        yield advance


class Team:
    """Those who share a scan. This one is a single process, which does all of it."""

    rank, size = 0, 1

    def run(self, work: Work[S], title: str, nbytes: int) -> list[S]:
        """What `work` gives on each rank, in their order. They have `nbytes` to do in all."""
        with unshared(title, nbytes) as advance:
            return [work(advance)]

    def share(self, nbytes: Ints, seekable: Bools) -> tuple[Cut, Cut]:
        """Where this rank starts and stops among spans of these sizes."""
        cuts = even_cuts(nbytes, seekable, self.size)
        return cuts[self.rank], cuts[self.rank + 1]

    def files(self, sizes: Iterable[int]) -> slice:
        """This rank's files, for a scan that cannot cut one."""
        nbytes = np.fromiter(sizes, np.int64)
        cuts = even_cuts(nbytes, np.zeros(len(nbytes), bool), self.size)
        return slice(cuts[self.rank].span, cuts[self.rank + 1].span)

    def indexed(self, sizes: Iterable[int], spans: Iterable[int]) -> None:
        """Note that the `files` of these sizes have been read, and have so many spans each."""


def even_cuts(nbytes: Ints, seekable: Bools, ranks: int) -> list[Cut]:
    """The bounds of about equal shares. A span is cut only if it can be, and exceeds a share."""
    edges = bounds_of(np.maximum(nbytes, 1))
    cuts = [Cut(0)]
    for goal in (int(edges[-1]) * rank / ranks for rank in range(1, ranks)):
        if not len(nbytes):
            return cuts * (ranks + 1)
        span = int(np.searchsorted(edges, goal, "right")) - 1
        size = int(edges[span + 1] - edges[span])
        fraction = (goal - int(edges[span])) / size
        is_cut = seekable[span] and size * ranks > 1.25 * edges[-1]
        cuts.append(Cut(span, fraction) if is_cut else Cut(span + round(fraction)))
    return [*cuts, Cut(len(nbytes))]


class Scan(ABC):
    """One pass that a source needs. Its methods may rely on the scans that are listed before it.

    Attributes:
        title: What it is doing, as a progress bar says it.
        reads_records: Whether it goes through the data, and not only through metadata.
        finds_schema: Whether the exact schema comes from it.
        is_optional: Whether the source can do without it, and it is run only to be saved.
    """

    title: str
    reads_records = True
    finds_schema = True
    is_optional = False

    @abstractmethod
    def name(self) -> str:
        """Tells its result from any other. It is the same on every machine."""

    @abstractmethod
    def is_known(self) -> bool:
        """Whether the result is in memory, or could be taken from `index=` or the cache."""

    @abstractmethod
    def run(self, team: Team) -> None:
        """Find the result. Every rank of the team calls this, and gets all of it."""

    @abstractmethod
    def dump(self) -> Iterable[bytes]:
        """The known result, as docs/index-format.md gives it."""

    @abstractmethod
    def adopt(self, data: bytes) -> None:
        """Take the result that another rank has dumped."""

    def why_unsavable(self) -> str | None:
        """A sentence, if a later run could not trust a stored result."""
        return None
