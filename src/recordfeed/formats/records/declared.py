"""Shards whose record counts are declared, as TFDS's are, so that reading needs no index.

A record's number counts the whole records before it in its shard, as in the index. What a shard
lacks is lost rows at its end, and what it has too many of is damage.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import CorruptRecordError, FormatError
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.formats.example.decode import Decoding
from recordfeed.formats.frames import NO_OFFSET, Piece
from recordfeed.formats.records.container import Job, Loader, Part
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.indexing import probe
from recordfeed.formats.records.reader import indexed_loader
from recordfeed.formats.records.source import RecordSource
from recordfeed.source.partitions import pack
from recordfeed.source.protocol import Layout, Projection, Source
from recordfeed.source.scans.scan import Scan
from recordfeed.source.views.subset import sliced
from recordfeed.storage.compression import sampled_ratio
from recordfeed.storage.cursors import CURSOR_BYTES, Cursors

# A look at a few records indexes only their shards.
_FEW_SHARDS = 4
_LEAST_READ = 64 << 10
_DEEP = 512 << 10


@dataclass(eq=False, repr=False, kw_only=True)
class DeclaredSource(RecordSource):
    """Each part has a `count`, which the file named `authority` gives.

    `remedy` ends the message of a `SchemaError`. If `seeks`, all reading goes through the index.
    """

    authority: str
    remedy: str
    seeks: bool = False

    # With the counts known, planning needs no index.
    prepare = Source.prepare
    tasks = Source.tasks

    def scans(self) -> list[Scan]:
        return [replace(self._index_scan(), is_optional=True)] if self.parts else []

    @lazy
    def _layout(self) -> Layout:
        counts = np.array([part.count for part in self.parts], np.int64)
        sizes = np.array([part.file.size for part in self.parts], np.int64)
        return Layout(counts, sizes, np.full(len(counts), self.container.has_outline))

    def layout(self) -> Layout:
        return self._layout

    def compression_ratio(self) -> float | None:
        if self.parts and self.container.has_outline:
            [entry] = self.with_parts(self.parts[:1]).index().entries
            return entry.nbytes / entry.size if entry.nbytes > entry.size else None
        if not self.parts or self._first_codec == "none":
            return None
        return sampled_ratio(self.files[0], self._first_codec)

    def fingerprint(self) -> str:
        sample = probe(self.files[0]) if self.files else 0
        return digest(self._layout.counts, self._layout.nbytes, sample)

    def _damaged(self) -> Ints:
        if not self.parts:
            return np.zeros(0, np.int64)
        damaged = self._damaged_within(self._layout.bounds)
        super().layout()  # which reports it
        return damaged

    def _pieces(self, parts: Sequence[Part]) -> Generator[Piece, None, None]:
        for part in parts:
            yield from _Walk(self, part).pieces()

    def _loader(self, random: bool) -> tuple[Loader, Ints]:
        if random or self.seeks or self.options.index or self.container.has_outline:
            return _IndexLoader(self, random or self.seeks), self._layout.bounds
        return _walking_loader(self), self._layout.bounds

    def _decoding(self, projection: Projection) -> Decoding:
        return Decoding(projection, self._checks_frames, self.raw, self.remedy)

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        found: list[Source] = []
        # An empty shard has a size here, so that it never joins one that is to be cut.
        for group in pack(((part, part.file.size or 1) for part in self.parts), partition_bytes):
            count = group[0].count or 0
            cuts = min(-(-group[0].file.size // partition_bytes), count)
            shards = self.with_parts(group, seeks=cuts > 1)
            runs = (range(count * n // cuts, count * (n + 1) // cuts) for n in range(cuts))
            found += [sliced(shards, run) for run in runs] if cuts > 1 else [shards]
        return found

    def codec_of(self, part: Part) -> str:
        """TFDS never compresses, though people do afterwards. One remote shard speaks for all."""
        if part.file.remote:
            return self._first_codec
        return self.container.codec_of(part.file, self.options)

    def is_entered_again(self, shard: int, record: int) -> bool:
        """Whether a walk is about to begin deep in a compressed shard, as two before it did."""
        part = self.parts[shard]
        if record * part.file.size <= _DEEP * (part.count or 0):
            return False
        self._entries[shard] += 1
        return self._entries[shard] > 2 and self.codec_of(part) != "none"

    @lazy
    def places(self) -> dict[int, set[tuple[int, int]]]:
        """For plain shards: records, and their offsets, that walks have reached with no damage."""
        return {}

    @lazy
    def _entries(self) -> Counter[int]:
        return Counter()

    @lazy
    def _first_codec(self) -> str:
        return self.container.codec_of(self.files[0], self.options)

    def shortfall(self, part: Part, found: int) -> CorruptRecordError:
        ends = f"the shard ends after {found:,} records"
        reason = f"is missing: {ends}, and {self.authority} lists {part.count:,}"
        return corrupt(Place(part.file.path, part.file.size, found), part.file.size, reason)

    def surplus(self, part: Part, offset: int, may_repeat: bool = False) -> CorruptRecordError:
        reason = f"is one too many: {self.authority} lists {part.count:,} records in this shard"
        place = Place(part.file.path, None if offset == NO_OFFSET else offset, part.count)
        return corrupt(place, max(offset, part.file.size), reason, may_repeat)


class _Walk:
    """A place in a shard that is read forward: the byte `offset` of the record `number`."""

    def __init__(self, source: DeclaredSource, part: Part) -> None:
        self.offset = self.number = 0
        self.loss: CorruptRecordError | None = None
        self._source, self._part, self._count = source, part, part.count or 0
        self._options = replace(source.options, compression=source.codec_of(part))
        self.is_compressed = self._options.compression != "none"
        # A compressed shard cannot be entered in the middle, so its scan stays open.
        self._open_scan: Iterator[Piece] | None = None
        self._unread: list[Piece] = []
        self.nbytes = CURSOR_BYTES

    def load(self, records: Ints) -> Iterator[Piece]:
        damage = self._source.damage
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
                        self._source.surplus(self._part, self.offset, piece.may_repeat)
                    )
                    return
        if self.number < last and not self.loss:
            self.loss = self._source.shortfall(self._part, self.number)
            yield Piece.lost(self.loss)

    def _scan(self, last: int) -> Generator[Piece, None, None]:
        scan, file = self._source.container.scan, self._part.file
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


def _walking_loader(source: DeclaredSource) -> Loader:
    """Reads each shard forward from where it last stopped."""
    walks: dict[int, _Walk] = {}
    open_walks: Cursors[_Walk] = Cursors()
    # A compressed shard that would be inflated again and again goes by an index of its own.
    indexed, by_index = set(), _IndexLoader(source, random=False)

    def load(shard: int, records: Ints) -> Iterator[Piece]:
        walk, was_lost = open_walks.take(shard)
        # A load that fails, or is given up as too heavy, leaves the last place as it was.
        walk = walk or copy(walks.get(shard))
        if (
            shard in indexed
            or was_lost
            or (not walk and source.is_entered_again(shard, records[0]))
        ):
            indexed.add(shard)
            yield from (piece for job in by_index(shard, records) for piece in job())
            return
        places = None
        if walk is None or walk.number > records[0]:
            # From its start, a shard would be passed once for each lane that begins in it.
            walk, places = _Walk(source, source.parts[shard]), source.places.get(shard, set())
            walk.number, walk.offset = max(
                (p for p in places if p[0] <= records[0]), default=(0, 0)
            )
        yield from walk.load(records)
        if not walk.is_compressed:
            walks[shard] = walk
            if places is not None and records[0] and not walk.loss:
                source.places[shard] = places | {(walk.number, walk.offset)}
        elif records[-1] + 1 < (source.parts[shard].count or 0):
            open_walks.put(shard, walk, walk.nbytes)

    return lambda shard, records: [partial(load, shard, records)]


class _IndexLoader:
    """Loads through an index: each shard's own, or that of all once `random` has touched a few."""

    def __init__(self, source: DeclaredSource, random: bool) -> None:
        self._source = source
        self._random = random
        self._lock = threading.Lock()
        self._indexed: dict[int, tuple[Index, Loader, int]] = {}  # and the shard's number there

    def __call__(self, shard: int, records: Ints) -> Iterator[Job]:
        source, part = self._source, self._source.parts[shard]
        with self._lock:
            if shard not in self._indexed:
                is_all = source.options.index or (
                    self._random and len(self._indexed) >= _FEW_SHARDS
                )
                self._open(*((source, 0) if is_all else (source.with_parts([part]), shard)))
        index, load, at = self._indexed[shard]
        entry = index.entries[at]
        if len(present := records[records < entry.records]):
            yield from load(at, present)
        if lost := len(records) - len(present):
            gaps = [note.error(part.file.path) for note in entry.notes if not note.keeps_position]
            error = gaps[-1] if gaps else source.shortfall(part, entry.records)
            yield lambda: [Piece.lost(error, lost)]

    def _open(self, shards: DeclaredSource, first: int) -> None:
        index = shards.index()
        load = indexed_loader(shards.container, shards.parts, index, shards.options, self._random)
        for at, (part, entry) in enumerate(zip(shards.parts, index.entries, strict=True)):
            for note in entry.notes:
                if not note.keeps_position:  # it moves the records after it
                    shards.damage.report(note.error(part.file.path))
            if entry.records > (count := part.count or 0):
                [job] = load(at, np.array([count]))
                shards.damage.report(shards.surplus(part, int(next(iter(job())).offsets[0])))
        self._indexed |= {first + at: (index, load, at) for at in range(len(shards.parts))}
