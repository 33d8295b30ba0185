"""The one way in which a view learns something from all of its parent's records."""

from __future__ import annotations

import json
import logging
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import BinaryIO, Generic, TypeVar

import pyarrow as pa

from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.keys import digest
from recordfeed.core.progress import size_text
from recordfeed.core.warn import warn
from recordfeed.source.block import Block, Decoded, Fault
from recordfeed.source.protocol import Layout, Projection, Source
from recordfeed.source.scans.errors import error_from_json, error_to_json
from recordfeed.source.scans.saved import FOOTERS, INDEX, Saved
from recordfeed.source.scans.scan import Cut, Scan, Team
from recordfeed.source.stream import map_blocks
from recordfeed.source.views.base import until_unfit
from recordfeed.source.views.selection import Strided
from recordfeed.source.views.subset import Selected
from recordfeed.storage.cache import Cache, Uncacheable

B = TypeVar("B")
S = TypeVar("S")
R = TypeVar("R")

# A rank's share starts a multiple of this many records into a span, as a pack's stretches do.
_SHARE_RECORDS = 256
NO_KEY = "Give each function of map() and filter() a key=, by which a later run knows it."


class Measure(Scan, Generic[B, S, R]):
    """Each block is `measure`d on a thread, each rank `fold`s its own, and all `join` those.

    A result comes from memory, `index=`, the cache or a scan, in that order.

    Attributes:
        is_fresh: Whether the result was found in this run, and so by today's functions.
    """

    finds_schema = False

    def __init__(self, source: Source, title: str) -> None:
        self.source, self.title = source, title
        self.is_fresh = False
        self._result: R | None = None
        self._errors: list[CorruptRecordError] = []

    @abstractmethod
    def columns(self) -> pa.Schema: ...

    @abstractmethod
    def settings(self) -> object:
        """Its `str` must change whenever the same columns would give another result."""

    @abstractmethod
    def measure(self, decoded: Decoded) -> B:
        """It may raise `UnfitRowError`."""

    @abstractmethod
    def fold(self, first: int, blocks: Iterator[B]) -> S:
        """What a rank sends to the others of its records, from number `first`. It may have none."""

    @abstractmethod
    def join(self, shares: Sequence[S]) -> R: ...

    @abstractmethod
    def encode(self, result: R) -> bytes: ...

    @abstractmethod
    def decode(self, data: bytes) -> R:
        """Raises ValueError if `data` cannot be a result for this source."""

    def searched(self, team: Team) -> Source:
        """The records to read, in the source's spans."""
        return self.source

    @property
    def is_cached(self) -> bool:
        return not self.why_unsavable()

    def why_unsavable(self) -> str | None:
        return None if self.source.cacheable else NO_KEY

    @property
    def at_hand(self) -> R | None:
        return self._result

    def result(self) -> R:
        if not self.is_known():
            self._warn_if_unsaved()
            self._keep(lambda: self._scan(Team()))
        assert self._result is not None
        return self._result

    def name(self) -> str:
        source, columns = self.source, self.columns()
        kinds = [f"{field.name}: {field.type}" for field in columns]
        return digest(source.fingerprint(), kinds, source.options.check_crc, self.settings())

    def is_known(self) -> bool:
        if self._result is not None or self.why_unsavable():
            return self._result is not None
        name = self.name()
        if (saved := Saved.given(self.source.options)) and name in saved.places:
            try:
                self._load(saved.read(name))
            except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
                raise saved.damaged() from None
        elif self.is_cached and (entry := self._cache().get(self._cache_key())):
            self._load(entry.data.to_pybytes())
        return self._result is not None

    def run(self, team: Team) -> None:
        self._warn_if_unsaved()
        self._scan(team)  # first, since a rank that waited for the cache's lock would stall all
        self._keep(lambda: None)

    def dump(self) -> Iterable[bytes]:
        numbers = {file.path: number for number, file in enumerate(self.source.files)}
        damage = [[numbers[error.path], *error_to_json(error)] for error in self._errors]
        return json.dumps(damage).encode() + b"\n", self.encode(self.result())

    def adopt(self, data: bytes) -> None:
        self._load(data)
        self._keep(lambda: None)

    def _load(self, data: bytes) -> None:
        line, _, rest = data.partition(b"\n")
        files = self.source.files
        errors = [error_from_json(stored, files[n].path) for n, *stored in json.loads(line)]
        self._take(self.decode(rest), errors)

    def _take(self, result: R, errors: list[CorruptRecordError]) -> None:
        for error in errors:
            self.source.damage.report(error)
        self._errors, self._result = errors, result

    def _keep(self, find: Callable[[], None]) -> None:
        """Put the result in the cache. Of the processes that share one, only the first `find`s."""

        def fill(file: BinaryIO) -> None:
            find()
            if self._errors:
                raise Uncacheable  # the damage may be mended, or have been the network's
            file.writelines(self.dump())

        entry = self._cache().fetch(self._cache_key(), fill) if self.is_cached else None
        if self._result is None and entry:
            self._load(entry.data.to_pybytes())
        elif self._result is None:
            find()

    def _cache(self) -> Cache:
        return Cache("scans", self.source.options.cache_bytes)

    def _cache_key(self) -> str:
        return digest(self.name(), [file.key for file in self.source.files])

    def _warn_if_unsaved(self) -> None:
        saved = Saved.given(self.source.options)
        if saved and saved.places.keys() - {INDEX, FOOTERS}:
            warn(
                f"{self.title}: {saved.file.path} was saved for another view, or under other keys, "
                "so the data is scanned again. Save this view with prepare(save=...)."
            )

    def _scan(self, team: Team) -> None:
        source, projection = self.searched(team), Projection(self.columns())
        layout = source.layout()
        start, stop = (_record(layout, cut) for cut in team.share(layout.nbytes, layout.seekable))
        mine = Selected(source, Strided(range(start, stop)))
        total, own = int(layout.nbytes.sum()), int(mine.layout().nbytes.sum())
        errors: dict[object, CorruptRecordError] = {}
        if not team.rank and any(file.remote for file in source.files):
            message = "recordfeed: %s: reading up to %s of remote data."
            logging.getLogger("recordfeed").warning(message, self.title, size_text(total))

        def measure(block: Block) -> tuple[B, Sequence[Fault], int]:
            decoded = block.decode()
            return until_unfit(lambda d: (self.measure(d), d.faults, len(block)), block, decoded)

        def blocks(advance: Callable[[int], None]) -> Generator[B, None, None]:
            with closing(map_blocks(mine, projection, measure)) as results:
                for found, faults, count in results:
                    for _, error in faults:
                        source.damage.report(error)  # which raises all but damage
                        assert isinstance(error, CorruptRecordError)
                        errors.setdefault((error.path, error.offset, error.end), error)
                    advance(own * count // (stop - start))
                    yield found

        def work(advance: Callable[[int], None]) -> tuple[S, list[CorruptRecordError]]:
            with closing(blocks(advance)) as found:
                return self.fold(start, found), list(errors.values())

        shares, damage = zip(*team.run(work, self.title, total), strict=True)
        self._take(self.join(shares), [error for each in damage for error in each])
        self.is_fresh = True


def _record(layout: Layout, cut: Cut) -> int:
    inside = int(cut.fraction * layout.counts[cut.span]) if cut.fraction else 0
    return int(layout.bounds[cut.span]) + inside - inside % _SHARE_RECORDS
