"""The view of a source that holds the records matching a predicate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place
from recordfeed.core.errors import SchemaError
from recordfeed.core.lazy import lazy
from recordfeed.source.protocol import Block, Decoded, Fault, Projection, Source
from recordfeed.source.stream import good_rows, map_blocks
from recordfeed.source.views.predicate import inputs_of, matching_rows
from recordfeed.source.views.selection import Bits, Selection, Strided
from recordfeed.source.views.subset import Subset

if TYPE_CHECKING:
    import pyarrow.compute as pc


class Filtered(Subset):
    """Streaming filters as it goes. All else first scans the predicate's columns, once."""

    def __init__(self, parent: Source, predicate: pc.Expression) -> None:
        super().__init__(parent, Strided(range(0)), f"where {predicate}")
        del self.selection
        self._predicate = predicate

    def over(self, parent: Source) -> Source:
        return Filtered(parent, self._predicate)

    @lazy
    def selection(self) -> Selection:
        layout = self.parent.layout()
        spans = self.parent.hints.candidates(self._predicate)
        if spans is None:
            searched: Selection = Strided(range(layout.total))
        else:
            ranges = zip(layout.bounds[:-1][spans], layout.bounds[1:][spans], strict=True)
            searched = Bits.of_numbers(layout.total, (np.arange(*bounds) for bounds in ranges))
        return Bits.of_numbers(layout.total, map(searched.parents, self._search(searched)))

    def _search(self, searched: Selection) -> Iterator[Ints]:
        def match(block: Block) -> tuple[int, Ints, Sequence[Fault]]:
            decoded = block.decode()
            rows = good_rows(decoded)[matching_rows(self._predicate, decoded.batch)]
            return len(block), rows, decoded.faults

        projection, start = Projection(self._inputs(exact=True)), 0
        for count, rows, faults in map_blocks(Subset(self.parent, searched), projection, match):
            for fault in faults:
                self.damage.report(fault.error)
            yield rows + start
            start += count

    def _inputs(self, exact: bool) -> pa.Schema:
        schema = self.parent.schema(exact)
        try:
            return inputs_of(self._predicate, schema)
        except SchemaError:
            if exact:
                raise
        return self._inputs(exact=True)  # the sample may have missed a column

    def stream(self, projection: Projection) -> Iterator[Block]:
        if self.columnar or "selection" in vars(self):
            return super().stream(projection)
        wanted = projection.schema
        extra = [field for field in self._inputs(exact=False) if field.name not in wanted.names]
        wider = Projection(pa.schema([*wanted, *extra], wanted.metadata), projection.whole)
        return (_Filtering(b, self._predicate, len(wanted)) for b in self.parent.stream(wider))

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        parts = self.parent.partitions(partition_bytes, exact)
        return [Filtered(part, self._predicate) for part in parts]


class _Filtering(Block):
    """Decodes to the first `width` columns of the rows that match, so it only suits a stream."""

    def __init__(self, inner: Block, predicate: pc.Expression, width: int) -> None:
        self._inner = inner
        self._predicate = predicate
        self._width = width
        self._kept: Ints | None = None

    def __len__(self) -> int:
        return len(self._inner)

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def take(self, rows: Ints) -> Self:
        return type(self)(self._inner.take(rows), self._predicate, self._width)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        first = blocks[0]
        inner = first._inner.concat([block._inner for block in blocks])
        return cls(inner, first._predicate, first._width)

    def decode(self) -> Decoded:
        decoded = self._inner.decode()
        matches = matching_rows(self._predicate, decoded.batch)
        bad = np.array([fault.row for fault in decoded.faults], np.int64)
        self._kept = kept = np.union1d(good_rows(decoded)[matches], bad)
        faults = [Fault(int(np.searchsorted(kept, row)), error) for row, error in decoded.faults]
        return Decoded(decoded.batch.select(range(self._width)).take(matches), faults)

    def locate(self, row: int) -> Place:
        return self._inner.locate(row if self._kept is None else int(self._kept[row]))
