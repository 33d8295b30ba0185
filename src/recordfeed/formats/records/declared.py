"""Shards whose record counts are declared, as TFDS's are, so that reading needs no index.

A record's number counts the whole records before it in its shard, as in the index. What a shard
lacks is lost rows at its end, and what it has too many of is damage.
"""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.formats.example.decode import Decoding
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job, Loader, Part
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.indexing import probe
from recordfeed.formats.records.reader import indexed_loader
from recordfeed.formats.records.scan import IndexScan
from recordfeed.formats.records.shards import Shards, Walk, walking_loader
from recordfeed.formats.records.source import RecordSource
from recordfeed.source.partitions import pack
from recordfeed.source.protocol import Layout, Projection, Source
from recordfeed.source.scans.scan import Scan
from recordfeed.source.views.subset import sliced
from recordfeed.storage.compression import sampled_ratio

# A look at a few records indexes only their shards.
_FEW_SHARDS = 4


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
        return [IndexScan(self.known, is_optional=True)] if self.parts else []

    @lazy
    def shards(self) -> Shards:
        return Shards(self.container, self.parts, self.options, self.damage, self.authority)

    @lazy
    def _layout(self) -> Layout:
        counts = np.array([part.count for part in self.parts], np.int64)
        sizes = np.array([part.file.size for part in self.parts], np.int64)
        return Layout(counts, sizes, np.full(len(counts), self.container.has_outline))

    def layout(self) -> Layout:
        return self._layout

    def compression_ratio(self) -> float | None:
        if self.parts and self.container.has_outline:
            [entry] = self.with_parts(self.parts[:1]).known.index().entries
            return entry.nbytes / entry.size if entry.nbytes > entry.size else None
        if not self.parts or self.shards.first_codec == "none":
            return None
        return sampled_ratio(self.files[0], self.shards.first_codec)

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
            yield from Walk(self.shards, part).pieces()

    def _loader(self, random: bool) -> tuple[Loader, Ints]:
        if random or self.seeks or self.options.index or self.container.has_outline:
            return _IndexLoader(self, random or self.seeks), self._layout.bounds
        return walking_loader(self.shards, _IndexLoader(self, random=False)), self._layout.bounds

    def _decoding(self, projection: Projection) -> Decoding:
        return Decoding(projection, self._checks_frames, self.raw, self.remedy)

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        found: list[Source] = []
        # An empty shard has a size here, so that it never joins one that is to be cut.
        for group in pack(((part, part.file.size or 1) for part in self.parts), partition_bytes):
            count = group[0].count or 0
            cuts = min(-(-group[0].file.size // partition_bytes), count)
            source = self.with_parts(group, seeks=cuts > 1)
            runs = (range(count * n // cuts, count * (n + 1) // cuts) for n in range(cuts))
            found += [sliced(source, run) for run in runs] if cuts > 1 else [source]
        return found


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
            error = gaps[-1] if gaps else source.shards.shortfall(part, entry.records)
            yield lambda: [Piece.lost(error, lost)]

    def _open(self, source: DeclaredSource, first: int) -> None:
        index = source.known.index()
        load = indexed_loader(source.container, source.parts, index, source.options, self._random)
        for at, (part, entry) in enumerate(zip(source.parts, index.entries, strict=True)):
            for note in entry.notes:
                if not note.keeps_position:  # it moves the records after it
                    source.damage.report(note.error(part.file.path))
            if entry.records > (count := part.count or 0):
                [job] = load(at, np.array([count]))
                source.damage.report(source.shards.surplus(part, int(next(iter(job())).offsets[0])))
        self._indexed |= {first + at: (index, load, at) for at in range(len(source.parts))}
