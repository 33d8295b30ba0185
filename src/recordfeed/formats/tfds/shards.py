"""TFRecord shards whose record counts are declared, so that reading can start with no index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import DamageLog
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.core.options import ReadOptions
from recordfeed.formats.example.decode import Decoding
from recordfeed.formats.frames import Frames
from recordfeed.formats.records.indexing import probe
from recordfeed.formats.records.part import Part
from recordfeed.formats.records.source import RecordSource
from recordfeed.formats.tfds.readers import Seeking, Walk, Walking
from recordfeed.source.partitions import pack
from recordfeed.source.protocol import Hints, Layout, Projection, Reader, Source
from recordfeed.source.views.base import View
from recordfeed.source.views.subset import sliced

_REMEDY = "That is not what features.json declares: leave it out with select(), or pass a schema."


class Shards(View):
    """The records of `parts`, each of which has a `count`. If `indexed`, reads always seek."""

    parent: RecordSource

    def __init__(
        self,
        parts: Sequence[Part],
        options: ReadOptions,
        damage: DamageLog,
        raw: bool = False,
        indexed: bool = False,
    ) -> None:
        super().__init__(RecordSource(parts, options, damage, raw))
        self.parts = parts
        self._raw = raw
        self._indexed = indexed

    @lazy
    def _layout(self) -> Layout:
        counts = np.array([part.count for part in self.parts], np.int64)
        sizes = np.array([part.file.size for part in self.parts], np.int64)
        return Layout(counts, sizes, np.zeros(len(counts), bool))

    def layout(self) -> Layout:
        return self._layout

    @property
    def hints(self) -> Hints:
        whole = self.parent.hints
        return replace(whole, length=lambda: self._layout.total, raw=self._raw_twin)

    def over(self, parent: Source) -> Shards:
        return Shards(self.parts, parent.options, parent.damage, self._raw, self._indexed)

    def fingerprint(self) -> str:
        sample = probe(self.files[0]) if self.files else 0
        return digest(self._layout.counts, self._layout.nbytes, sample)

    def _raw_twin(self) -> Shards:
        return Shards(self.parts, self.options, self.damage, True, self._indexed)

    def stream(self, projection: Projection) -> Iterator[Frames]:
        decoding = self._decoding(projection)
        for part in self.parts:
            with closing(Walk(part, self.options).pieces()) as pieces:
                yield from (Frames.of(piece, decoding) for piece in pieces)

    def reader(self, projection: Projection, random: bool = False) -> Reader:
        seeks = random or self._indexed or self.options.index
        return (Seeking if seeks else Walking)(self, self._decoding(projection))

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        options = replace(self.options, index=None)
        found: list[Source] = []
        # An empty shard has a size here, so that it never joins one that is to be cut.
        for group in pack(((part, part.file.size or 1) for part in self.parts), partition_bytes):
            count = group[0].count or 0
            cuts = min(-(-group[0].file.size // partition_bytes), count)
            shards = Shards(group, options, self.damage, self._raw, indexed=cuts > 1)
            runs = (range(count * n // cuts, count * (n + 1) // cuts) for n in range(cuts))
            found += [sliced(shards, run) for run in runs] if cuts > 1 else [shards]
        return found

    def by_shard(self, records: Ints) -> list[tuple[int, Ints]]:
        """The shards that hold these ascending records, each with their numbers in it."""
        bounds = self._layout.bounds
        shards, firsts = np.unique(np.searchsorted(bounds, records, "right") - 1, return_index=True)
        groups = zip(shards.tolist(), np.split(records, firsts[1:]), strict=True)
        return [(shard, group - bounds[shard]) for shard, group in groups]

    def _decoding(self, projection: Projection) -> Decoding:
        return Decoding(projection, self.options.check_crc, self._raw, _REMEDY)
