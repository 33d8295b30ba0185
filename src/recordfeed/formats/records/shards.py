"""Reading shards forward with no index, and holding each to the count that is declared for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import DamageLog, Place, corrupt
from recordfeed.core.errors import CorruptRecordError, FormatError
from recordfeed.core.lazy import lazy
from recordfeed.core.options import ReadOptions
from recordfeed.formats.frames import NO_OFFSET, Piece
from recordfeed.formats.records.container import Container, Loader, Part
from recordfeed.storage.cursors import CURSOR_BYTES, Cursors

_LEAST_READ = 64 << 10
_DEEP = 512 << 10


@dataclass(eq=False, repr=False)
class Shards:
    """What all the walks over one source's parts share.

    Attributes:
        authority: The name of the file that gives each part's `count`.
        places: For plain shards: records, and their offsets, that walks reached with no damage.
    """

    container: Container
    parts: Sequence[Part]
    options: ReadOptions
    damage: DamageLog
    authority: str
    places: dict[int, set[tuple[int, int]]] = field(default_factory=dict)
    _entries: Counter[int] = field(default_factory=Counter)

    def codec_of(self, part: Part) -> str:
        """TFDS never compresses, though people do afterwards. One remote shard speaks for all."""
        if part.file.remote:
            return self.first_codec
        return self.container.codec_of(part.file, self.options)

    def is_entered_again(self, shard: int, record: int) -> bool:
        """Whether a walk is about to begin deep in a compressed shard, as two before it did."""
        part = self.parts[shard]
        if record * part.file.size <= _DEEP * (part.count or 0):
            return False
        self._entries[shard] += 1
        return self._entries[shard] > 2 and self.codec_of(part) != "none"

    @lazy
    def first_codec(self) -> str:
        return self.container.codec_of(self.parts[0].file, self.options)

    def shortfall(self, part: Part, found: int) -> CorruptRecordError:
        ends = f"the shard ends after {found:,} records"
        reason = f"is missing: {ends}, and {self.authority} lists {part.count:,}"
        return corrupt(Place(part.file.path, part.file.size, found), part.file.size, reason)

    def surplus(self, part: Part, offset: int, may_repeat: bool = False) -> CorruptRecordError:
        reason = f"is one too many: {self.authority} lists {part.count:,} records in this shard"
        place = Place(part.file.path, None if offset == NO_OFFSET else offset, part.count)
        return corrupt(place, max(offset, part.file.size), reason, may_repeat)


class Walk:
    """A place in a shard that is read forward: the byte `offset` of the record `number`."""

    def __init__(self, shards: Shards, part: Part) -> None:
        self.offset = self.number = 0
        self.loss: CorruptRecordError | None = None
        self._shards, self._part, self._count = shards, part, part.count or 0
        self._options = replace(shards.options, compression=shards.codec_of(part))
        self.is_compressed = self._options.compression != "none"
        # A compressed shard cannot be entered in the middle, so its scan stays open.
        self._open_scan: Iterator[Piece] | None = None
        self._unread: list[Piece] = []
        self.nbytes = CURSOR_BYTES

    def load(self, records: Ints) -> Iterator[Piece]:
        damage = self._shards.damage
        for piece in self.pieces(int(records[-1]) + 1):
            if piece.error:
                # Where it raises, it does so in the turn of the first row that it costs.
                if damage.skip or self.number > records[-1]:
                    damage.report(piece.error)
                continue
            first = self.number - len(piece.starts)
            rows = records[slice(*np.searchsorted(records, [first, self.number]))] - first
            if len(rows):
                yield piece.take(rows) if len(rows) < len(piece.starts) else piece
        if self.loss and (lost := int(np.count_nonzero(records >= self.number))):
            yield Piece.lost(self.loss, lost)

    def pieces(self, wanted: int | None = None) -> Generator[Piece, None, None]:
        """Pieces from here up to the record `wanted`, or to the end, with damage as lost ones."""
        last = self._count if wanted is None else wanted
        with closing(self._scan(last)) as pieces:
            for piece in pieces:
                if piece.error:
                    self.number = min(self.number + len(piece.starts) * (not piece.is_gap), last)
                    self.loss = piece.error if piece.is_gap else self.loss
                    self.offset = piece.error.end or self.offset
                    yield piece
                    continue
                if kept := min(last - self.number, len(piece.starts)):
                    self.offset, self.number = piece.end(kept - 1), self.number + kept
                    yield piece.head(kept)
                if self.number == last < self._count:
                    if self.is_compressed and kept < len(piece.starts):
                        self._unread.append(piece.take(slice(kept, None)))
                    self.nbytes = CURSOR_BYTES + 2 * len(piece.data)
                    return
                if kept < len(piece.starts):
                    yield Piece.lost(
                        self._shards.surplus(self._part, self.offset, piece.may_repeat)
                    )
                    return
        if self.number < last and not self.loss:
            self.loss = self._shards.shortfall(self._part, self.number)
            yield Piece.lost(self.loss)

    def _scan(self, last: int) -> Generator[Piece, None, None]:
        scan, file = self._shards.container.scan, self._part.file
        # A scan reads megabytes ahead, which a window's share of each of many shards cannot afford.
        reach = int(1.1 * (last + 1 - self.number) * file.size / max(self._count, 1)) + 4096
        if self.is_compressed and (self._open_scan or last < self._count):
            part = Part(file, read_bytes=max(reach // 16, _LEAST_READ))
            self._open_scan = self._open_scan or scan(part, self._options)
            while piece := self._unread.pop() if self._unread else next(self._open_scan, None):
                yield piece
            return
        if last < self._count:
            near = Part(file, self.offset, self.offset + reach, first=self.number)
            strict = replace(self._options, on_damage="raise", max_damage=None)
            # Whatever is wrong here is met again below, under the user's own options.
            with suppress(FormatError), closing(scan(near, strict)) as pieces:
                yield from takewhile(lambda piece: not piece.error, pieces)
        yield from scan(Part(file, self.offset, first=self.number), self._options)


def walking_loader(shards: Shards, by_index: Loader) -> Loader:
    """Reads each shard forward from where it last stopped."""
    walks: dict[int, Walk] = {}
    open_walks: Cursors[Walk] = Cursors()
    # A compressed shard that would be inflated again and again goes `by_index`.
    indexed = set()

    def load(shard: int, records: Ints) -> Iterator[Piece]:
        walk, was_lost = open_walks.take(shard)
        # A load that fails, or is given up as too heavy, leaves the last place as it was.
        walk = walk or copy(walks.get(shard))
        if (
            shard in indexed
            or was_lost
            or (not walk and shards.is_entered_again(shard, records[0]))
        ):
            indexed.add(shard)
            yield from (piece for job in by_index(shard, records) for piece in job())
            return
        places = None
        if walk is None or walk.number > records[0]:
            # From its start, a shard would be passed once for each lane that begins in it.
            walk, places = Walk(shards, shards.parts[shard]), shards.places.get(shard, set())
            walk.number, walk.offset = max(
                (p for p in places if p[0] <= records[0]), default=(0, 0)
            )
        yield from walk.load(records)
        if not walk.is_compressed:
            walks[shard] = walk
            if places is not None and records[0] and not walk.loss:
                shards.places[shard] = places | {(walk.number, walk.offset)}
        elif records[-1] + 1 < (shards.parts[shard].count or 0):
            open_walks.put(shard, walk, walk.nbytes)

    return lambda shard, records: [partial(load, shard, records)]
