"""Views of a source that hold some of its records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.keys import derive_key, digest
from recordfeed.core.lazy import lazy
from recordfeed.source.protocol import Block, Layout, Projection, Reader, Source
from recordfeed.source.views.selection import Bits, Selection, Strided
from recordfeed.storage.files import costs_of

if TYPE_CHECKING:
    from recordfeed.decoders.base import Decoder

_FIRST_LOAD_BYTES = 512 << 10  # small, to keep a peek cheap
_TASK_BYTES = 2 << 20


class View(Source):
    """A source that is its parent in all that a subclass does not override."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.format, self.files = parent.format, parent.files
        self.options, self.damage = parent.options, parent.damage
        self.columnar, self.nested = parent.columnar, parent.nested

    def schema(self, exact: bool = False) -> pa.Schema:
        return self.parent.schema(exact)

    def layout(self) -> Layout:
        return self.parent.layout()

    def stream(self, projection: Projection) -> Iterator[Block]:
        return self.parent.stream(projection)

    def reader(self, projection: Projection, random: bool = False) -> Reader:
        return self.parent.reader(projection, random)

    def fingerprint(self) -> str:
        return self.parent.fingerprint()

    def describe(self) -> str:
        return self.parent.describe()

    def decoders(self) -> Mapping[str, Decoder]:
        return self.parent.decoders()


class Subset(View):
    """The selected records, in the parent's order or `backwards`. `label` is for `repr`."""

    def __init__(
        self, parent: Source, selection: Selection, label: str = "a subset", backwards: bool = False
    ) -> None:
        super().__init__(parent)
        self._selection = selection
        self._label = label
        self._backwards = backwards

    @lazy
    def selection(self) -> Selection:
        return self._selection

    @lazy
    def _layout(self) -> Layout:
        whole = self.parent.layout()
        counts = np.diff(self.selection.before(whole.bounds))
        nbytes = np.ceil(whole.nbytes * (counts / np.maximum(whole.counts, 1))).astype(np.int64)
        if self._backwards:
            seekable = np.ones(len(counts), bool)
            return Layout(counts[::-1].copy(), nbytes[::-1].copy(), seekable, whole.grain)
        return Layout(counts, nbytes, whole.seekable, whole.grain)

    def layout(self) -> Layout:
        return self._layout

    def known_length(self) -> int | None:
        return len(self.selection)

    def stream(self, projection: Projection) -> Iterator[Block]:
        return stream_by_number(self, projection)

    def reader(self, projection: Projection, random: bool = False) -> Reader:
        inner = self.parent.reader(projection, random or self._backwards)
        return _SubsetReader(inner, self.selection, self._backwards)

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), self.selection.digest(), self._backwards)

    def describe(self) -> str:
        return f"{self.parent.describe()}, {self._label}"

    def columns_with_nulls(self) -> frozenset[str]:
        is_all = len(self.selection) == self.parent.layout().total
        return self.parent.columns_with_nulls() if is_all else frozenset()

    def raw(self) -> Source:
        return Subset(self.parent.raw(), self.selection, self._label, self._backwards)

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        parts: list[Source] = []
        start = 0
        for part in self.parent.partitions(partition_bytes, exact=True):
            stop = start + length_of(part)
            if len(selection := self.selection.within(start, stop)):
                parts.append(Subset(part, selection, self._label, self._backwards))
            start = stop
        return parts[::-1] if self._backwards else parts


class _SubsetReader(Reader):
    def __init__(self, inner: Reader, selection: Selection, backwards: bool) -> None:
        self._inner = inner
        self._selection = selection
        self._backwards = backwards

    def load(self, records: Ints) -> Block:
        if not self._backwards:
            return self._inner.load(self._selection.parents(records))
        mirrored = len(self._selection) - 1 - records[::-1]
        block = self._inner.load(self._selection.parents(mirrored))
        return block.take(np.arange(len(records) - 1, -1, -1))


def length_of(source: Source) -> int:
    known = source.known_length()
    return source.layout().total if known is None else known


def sliced(source: Source, numbers: range) -> Subset:
    stride = "" if numbers.step == 1 else f" by {numbers.step}"
    label = f"records {numbers.start} to {numbers.stop}{stride}"
    backwards = numbers.step < 0
    return Subset(source, Strided(numbers[::-1] if backwards else numbers), label, backwards)


def masked(source: Source, mask: Bools) -> Subset:
    return Subset(source, Bits.of_mask(mask))


def split_at_random(source: Source, sizes: list[int], seed: int) -> list[Subset]:
    """Subsets of exactly these sizes. Stored feed states depend on who their members are."""
    total, key = sum(sizes), derive_key("split", seed)
    bounds = np.cumsum([0, *sizes])
    packed = np.zeros((len(sizes), -(-total // 8)), np.uint8)
    for start in range(0, total, 1 << 20):
        ranks = _native.permute(np.arange(start, min(start + (1 << 20), total)), total, key)
        for part, row in enumerate(packed):
            bits = np.packbits((bounds[part] <= ranks) & (ranks < bounds[part + 1]))
            row[start // 8 : start // 8 + len(bits)] = bits
    return [
        Subset(source, Bits(row), f"part {part} of a random split {sizes} with seed {seed}")
        for part, row in enumerate(packed)
    ]


def stream_by_number(source: Source, projection: Projection) -> Iterator[Block]:
    """`Source.stream` for a source that knows how to load."""
    layout = source.layout()
    if not layout.total:
        return
    reader = source.reader(projection)
    load_bytes = costs_of(source.files).load_bytes
    sizes = np.append(0, np.cumsum(np.maximum(layout.nbytes, layout.counts)))
    start, reach, step = 0, 0, _FIRST_LOAD_BYTES
    while start < layout.total:
        reach += step
        step = min(2 * step, load_bytes)
        if (stop := int(np.interp(reach, sizes, layout.bounds))) > start:
            block = reader.load(np.arange(start, stop))
            rows = max(len(block) * _TASK_BYTES // max(block.nbytes, _TASK_BYTES), 1)
            for row in range(0, len(block), rows):
                yield block.slice(row, min(row + rows, len(block)))
            start = stop
