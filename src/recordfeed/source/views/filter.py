"""The subset of a source's records that match a predicate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import take
from recordfeed.core.errors import SchemaError
from recordfeed.core.lazy import lazy
from recordfeed.source.arrow_block import ArrowBlock, ArrowPiece, Origin
from recordfeed.source.protocol import Block, Fault, Projection, Source
from recordfeed.source.stream import good_rows, has_null, map_blocks
from recordfeed.source.views.predicate import Predicate
from recordfeed.source.views.selection import Bits, Selection, Strided
from recordfeed.source.views.subset import Selected, Subset


class Filter(Subset):
    """Streaming filters as it goes. All else first scans the predicate's columns, once."""

    def __init__(self, parent: Source, predicate: Predicate) -> None:
        super().__init__(parent, f"where {predicate}")
        self._predicate = predicate
        self.thinned = not parent.columnar
        # After the scan: for each of the predicate's columns, whether a match has a null there.
        self._tested: dict[str, bool] | None = None

    def over(self, parent: Source) -> Filter:
        return Filter(parent, self._predicate)

    def with_options(self, **changes: Any) -> Filter:
        view = self.over(self.parent.with_options(**changes))
        if self._tested is not None and changes.keys() <= {"threads"}:
            view.selection, view._tested = self.selection, self._tested
        return view

    def _length(self) -> int | None:
        return None if self._tested is None else len(self.selection)

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        expected, tested = super()._nulls(schema), self._tested or {}
        known = {name: True for name in schema.names if tested.get(name)}
        return {name: sure for name, sure in expected.items() if name not in tested} | known

    @lazy
    def selection(self) -> Selection:
        layout, expression = self.parent.layout(), self._predicate.expression
        searched: Selection = Strided(range(layout.total))
        spans = None if expression is None else self.parent.hints.candidates(expression)
        if spans is not None:
            ranges = map(range, layout.bounds[:-1][spans], layout.bounds[1:][spans])
            searched = Bits.of_ranges(layout.total, ranges)
        return Bits.of_numbers(layout.total, map(searched.parents, self._scan(searched)))

    def _scan(self, searched: Selection) -> Iterator[Ints]:
        def match(block: Block) -> tuple[int, Ints, Sequence[Fault]]:
            batch, faults = decoded = block.decode()
            matches = self._predicate.matches(batch)
            for name, column in zip(columns.names, batch.columns, strict=True):
                if has_null(column) and has_null(column.take(matches)):
                    tested[name] = True
            return len(block), good_rows(decoded)[matches], faults

        columns, start = self._columns(exact=True), 0
        tested = dict.fromkeys(columns.names, False)
        results = map_blocks(Selected(self.parent, searched), Projection(columns), match)
        for count, rows, faults in results:
            for fault in faults:
                self.damage.report(fault.error)
            yield rows + start
            start += count
        self._tested = tested

    def _columns(self, exact: bool) -> pa.Schema:
        schema = self.parent.schema(exact)
        try:
            return self._predicate.columns(schema)
        except SchemaError:
            if exact:
                raise
        return self._columns(exact=True)  # the sample may have missed a column

    def stream(self, projection: Projection) -> Iterator[Block]:
        if self.columnar or self._tested is not None:
            yield from super().stream(projection)
            return
        wanted = projection.schema
        extra = [field for field in self._columns(exact=False) if field.name not in wanted.names]
        wider = Projection(pa.schema([*wanted, *extra], wanted.metadata), projection.whole)
        with closing(map_blocks(self.parent, wider, lambda b: self._kept(b, wanted))) as blocks:
            yield from filter(len, blocks)

    def _kept(self, block: Block, wanted: pa.Schema) -> ArrowBlock:
        """The block's matches, and between them its faults, since those might have matched."""
        batch, faults = decoded = block.decode()
        matches = self._predicate.matches(batch)
        batch, rows = take(batch.select(wanted.names), matches), good_rows(decoded)[matches]
        good = ArrowPiece(batch, len(rows), block.nbytes, (Origin(block, rows),))
        pieces, start = [], 0
        for row, error in faults:
            stop = int(np.searchsorted(rows, row))
            lost = ArrowPiece.of(error, Origin(block, range(row, row + 1)))
            pieces += [good.slice(start, stop), lost]
            start = stop
        return ArrowBlock(wanted, [p for p in (*pieces, good.slice(start, len(rows))) if p.count])
