"""The subset of a source's records that match a predicate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import take
from recordfeed.core.errors import SchemaError
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.source.arrow_block import ArrowBlock, ArrowPiece, Origin
from recordfeed.source.protocol import Block, Decoded, Fault, Projection, Source
from recordfeed.source.stream import good_rows, has_null, map_blocks
from recordfeed.source.views.base import until_unfit
from recordfeed.source.views.predicate import Predicate
from recordfeed.source.views.selection import Bits, Selection, Strided, is_selected
from recordfeed.source.views.subset import Selected, Subset
from recordfeed.storage.cache import Cache, Uncacheable

# How many records are tested again when their bits come from the cache.
_RETESTED = 256


class Filter(Subset):
    """Streaming filters as it goes. All else first scans the predicate's columns, once.

    What a scan finds through users' functions is kept on disk, if each of them has a key.
    """

    def __init__(self, parent: Source, predicate: Predicate) -> None:
        super().__init__(parent, f"where {predicate}")
        self._predicate = predicate
        self.keys += predicate.keys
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

    def fingerprint(self) -> str:
        own = self._predicate.keys
        return digest(super().fingerprint(), own) if own else super().fingerprint()

    @lazy
    def selection(self) -> Selection:
        faulty: list[Fault] = []
        searched = self._searched()
        total, identity = self.parent.layout().total, self._predicate.identity
        numbers = map(searched.parents, self._scan(searched, faulty))
        scanned = cache(lambda: Bits.of_numbers(total, numbers))
        if not (self.keys and self.cacheable and identity):
            return scanned()

        def fill(file: BinaryIO) -> None:
            bits = scanned()
            if faulty:
                raise Uncacheable  # other processes would lose records untold
            file.write(bits.packed.data)

        files, columns = [file.key for file in self.files], self._columns(exact=True)
        data = digest(self.parent.fingerprint(), files, self.options.check_crc)
        name = digest(data, identity, self.keys, columns.names, columns.types)
        entry = Cache("filters", self.options.cache_bytes).fetch(name, fill)
        if entry is None or self._tested is not None:
            return scanned()
        bits = Bits(np.frombuffer(entry.data, np.uint8))
        self._retest(searched, bits)
        self._tested = {}
        return bits

    def _searched(self) -> Selection:
        """The records that statistics do not rule out."""
        layout, expression = self.parent.layout(), self._predicate.expression
        names = {name: name for name in self._columns(exact=True).names}
        spans = None if expression is None else self.parent.hints.candidates(expression, names)
        if spans is None:
            return Strided(range(layout.total))
        ranges = map(range, layout.bounds[:-1][spans], layout.bounds[1:][spans])
        return Bits.of_ranges(layout.total, ranges)

    def _retest(self, searched: Selection, bits: Bits) -> None:
        """Raise if the first records show that a function has changed while its key has not."""
        if not len(numbers := searched.parents(np.arange(min(len(searched), _RETESTED)))):
            return
        block = self.parent.reader(Projection(self._columns(exact=True))).load(numbers)
        decoded, matches = self._matches(block)
        for fault in decoded.faults:
            self.damage.report(fault.error)
        rows = good_rows(decoded)
        cached = np.flatnonzero(is_selected(bits, numbers[rows]))
        for row in rows[np.setxor1d(cached, matches)]:
            raise SchemaError(
                f"{block.locate(int(row))} does not fare under {self._predicate} as it did when "
                f"that was cached under key={self.keys[-1]!r}. If a function has changed, change "
                "its key. It must give the same answer for a record whatever the batch."
            )

    def _scan(self, searched: Selection, faulty: list[Fault]) -> Iterator[Ints]:
        def match(block: Block) -> tuple[int, Ints, Sequence[Fault]]:
            decoded, matches = self._matches(block)
            batch, faults = decoded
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
            faulty += faults[:1]
            yield rows + start
            start += count
        self._tested = tested

    def _matches(self, block: Block) -> tuple[Decoded, Ints]:
        return until_unfit(lambda d: (d, self._predicate.matches(d.batch)), block, block.decode())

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
        decoded, matches = self._matches(block)
        batch, faults = decoded
        batch, rows = take(batch.select(wanted.names), matches), good_rows(decoded)[matches]
        good = ArrowPiece(batch, len(rows), block.nbytes, (Origin(block, rows),))
        pieces, start = [], 0
        for row, error in faults:
            stop = int(np.searchsorted(rows, row))
            lost = ArrowPiece.of(error, Origin(block, range(row, row + 1)))
            pieces += [good.slice(start, stop), lost]
            start = stop
        return ArrowBlock(wanted, [p for p in (*pieces, good.slice(start, len(rows))) if p.count])
