"""The kind of view that has some of its parent's records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.keys import derive_key, digest
from recordfeed.core.lazy import lazy
from recordfeed.source.block import Block, Reader, ReaderOf
from recordfeed.source.budget import ALONE, Budget
from recordfeed.source.protocol import Hints, Layout, Projection, Source, length_of
from recordfeed.source.views.base import View
from recordfeed.source.views.selection import Bits, Selection, Strided, is_selected


class Subset(View):
    """A subclass gives the `selection`, which comes in the parent's order or `backwards`."""

    selection: Selection

    def __init__(self, parent: Source, label: str, backwards: bool = False) -> None:
        super().__init__(parent)
        self._label, self._backwards = label, backwards

    @property
    def hints(self) -> Hints:
        whole = self.parent.hints
        return Hints(
            length=self._length,
            nulls=self._nulls,
            candidates=self._candidates,
            decoders=whole.decoders,
            damaged=self._damaged,
            raw=lambda: Selected(whole.raw(), self.selection, self._label, self._backwards),
        )

    def _length(self) -> int | None:
        return len(self.selection)

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        is_all = len(self.selection) == length_of(self.parent)
        return {name: sure and is_all for name, sure in self.parent.hints.nulls(schema).items()}

    def _candidates(
        self, test: Any, names: Mapping[str, str] | None = None, spans: range | None = None
    ) -> Bools | None:
        found = self.parent.hints.candidates(test, names, None if self._backwards else spans)
        return found[::-1] if self._backwards and found is not None else found

    def _damaged(self) -> Ints:
        numbers, selection = self.parent.hints.damaged(), self.selection
        places = selection.before(numbers[is_selected(selection, numbers)])
        return len(selection) - 1 - places[::-1] if self._backwards else places

    @lazy
    def _layout(self) -> Layout:
        whole = self.parent.layout()
        counts = np.diff(self.selection.before(whole.bounds))
        nbytes = np.ceil(whole.nbytes * (counts / np.maximum(whole.counts, 1))).astype(np.int64)
        if self._backwards:
            counts, nbytes = counts[::-1].copy(), nbytes[::-1].copy()
        seekable = whole.seekable | self._backwards
        return replace(whole, counts=counts, nbytes=nbytes, seekable=seekable)

    def layout(self) -> Layout:
        return self._layout

    def reads_fields(self, name: str) -> bool:
        return self.parent.columnar and self.parent.reads_fields(name)

    def lead_bytes(self, records: Ints) -> int:
        # Going backwards reads at random.
        return 0 if self._backwards else self.parent.lead_bytes(self.selection.parents(records))

    def reader(
        self, projection: Projection, random: bool = False, budget: Budget = ALONE
    ) -> Reader:
        inner = self.parent.reader(projection, random or self._backwards, budget)
        selection = self.selection

        def load(records: Ints) -> Block:
            if not self._backwards:
                return inner.load(selection.parents(records))
            block = inner.load(selection.parents(len(selection) - 1 - records[::-1]))
            return block.take(np.arange(len(records) - 1, -1, -1))

        return ReaderOf(load)

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), self.selection.digest(), self._backwards)

    def describe(self) -> str:
        return f"{self.parent.describe()}, {self._label}"


class Selected(Subset):
    """The records with given numbers. `label` is for `repr`."""

    def __init__(
        self, parent: Source, selection: Selection, label: str = "a subset", backwards: bool = False
    ) -> None:
        super().__init__(parent, label, backwards)
        self.selection = selection

    def over(self, parent: Source) -> Source:
        return Selected(parent, self.selection, self._label, self._backwards)

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        parts: list[Source] = []
        start = 0
        for part in self.parent.partitions(partition_bytes, exact=True):
            stop = start + length_of(part)
            if len(selection := self.selection.within(start, stop)):
                parts.append(Selected(part, selection, self._label, self._backwards))
            start = stop
        return parts[::-1] if self._backwards else parts


def sliced(source: Source, numbers: range) -> Selected:
    stride = "" if numbers.step == 1 else f" by {numbers.step}"
    label = f"records {numbers.start} to {numbers.stop}{stride}"
    backwards = numbers.step < 0
    return Selected(source, Strided(numbers[::-1] if backwards else numbers), label, backwards)


def split_at_random(source: Source, sizes: list[int], seed: int) -> list[Selected]:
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
        Selected(source, Bits(row), f"part {part} of a random split {sizes} with seed {seed}")
        for part, row in enumerate(packed)
    ]
