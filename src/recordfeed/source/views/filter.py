"""The subset of a source's records that match a predicate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Bools, Bytes, Ints
from recordfeed.core.arrow import take
from recordfeed.core.errors import SchemaError
from recordfeed.core.keys import digest
from recordfeed.core.lazy import lazy
from recordfeed.source.arrow_block import ArrowBlock, ArrowPiece, Origin
from recordfeed.source.block import Block, Decoded
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.scans.scan import Scan, Team
from recordfeed.source.stream import good_rows, has_null, map_blocks
from recordfeed.source.views.base import until_unfit
from recordfeed.source.views.measure import NO_KEY, Measure
from recordfeed.source.views.predicate import Predicate
from recordfeed.source.views.selection import Bits, Selection, Strided, is_selected
from recordfeed.source.views.subset import Selected, Subset

# How many records are tested again when their bits come from the cache.
_RETESTED = 256


class _Found(NamedTuple):
    """The matches, and for each of the predicate's columns, whether one has a null there."""

    bits: Bits
    nulls: dict[str, bool]


class _Tested(NamedTuple):
    """A block's records, a bit for each, and the columns in which a match has a null."""

    records: int
    packed: Bytes
    nulls: list[str]


class _Matches(Measure[_Tested, list[_Tested], _Found]):
    def __init__(self, source: Source, predicate: Predicate) -> None:
        super().__init__(source, "Filtering")
        self._predicate = predicate
        self._searched: Selection = Strided(range(0))

    def columns(self) -> pa.Schema:
        return _tested_columns(self.source, self._predicate, exact=True)

    def settings(self) -> object:
        return self._predicate.identity or str(self._predicate), self._predicate.keys

    @property
    def is_cached(self) -> bool:
        return super().is_cached and bool(self.source.keys or self._predicate.keys)

    def why_unsavable(self) -> str | None:
        if not self._predicate.identity:
            return f"Arrow cannot store the filter {self._predicate}. Write it as a function."
        return NO_KEY if None in self._predicate.keys else super().why_unsavable()

    def searched(self, team: Team) -> Source:
        """The records that statistics do not rule out. Each rank asks about some of the spans."""
        layout, expression = self.source.layout(), self._predicate.expression
        self._searched = Strided(range(layout.total))
        if expression is not None and self.source.columnar:
            names = {name: name for name in self.columns().names}
            mine = range(len(layout.counts))[team.files(layout.nbytes)]

            def prune(advance: object) -> Bools:
                found = self.source.hints.candidates(expression, names, mine)
                return np.ones(len(mine), bool) if found is None else found[mine.start : mine.stop]

            if not (spans := np.concatenate(team.run(prune, "Reading statistics", 0))).all():
                ranges = map(range, layout.bounds[:-1][spans], layout.bounds[1:][spans])
                self._searched = Bits.of_ranges(layout.total, ranges)
        return Selected(self.source, self._searched)

    def measure(self, decoded: Decoded) -> _Tested:
        batch, matches = decoded.batch, self._predicate.matches(decoded.batch)
        mask = np.zeros(len(batch) + len(decoded.faults), bool)
        mask[good_rows(decoded)[matches]] = True
        columns = zip(batch.schema.names, batch.columns, strict=True)
        nulls = [name for name, each in columns if has_null(each) and has_null(each.take(matches))]
        return _Tested(len(mask), np.packbits(mask), nulls)

    def fold(self, first: int, blocks: Iterator[_Tested]) -> list[_Tested]:
        return list(blocks)

    def join(self, shares: Sequence[list[_Tested]]) -> _Found:
        blocks = [block for share in shares for block in share]
        starts = accumulate((block.records for block in blocks), initial=0)
        rows = (
            np.flatnonzero(np.unpackbits(b.packed)) + at
            for b, at in zip(blocks, starts, strict=False)
        )
        bits = Bits.of_numbers(self.source.layout().total, map(self._searched.parents, rows))
        self._searched = Strided(range(0))  # it may be as large as the result
        nulls = {name for block in blocks for name in block.nulls}
        return _Found(bits, {name: name in nulls for name in self.columns().names})

    def encode(self, result: _Found) -> bytes:
        return bytes(result.nulls.values()) + result.bits.packed.tobytes()

    def decode(self, data: bytes) -> _Found:
        names, total = self.columns().names, self.source.layout().total
        bits = Bits(np.frombuffer(data, np.uint8, offset=len(names)))
        if len(bits.packed) != -(-total // 8) or bits.before(np.array([total]))[0] != len(bits):
            raise ValueError("there is not one bit for each record")
        return _Found(bits, dict(zip(names, map(bool, data), strict=False)))


def _tested_columns(source: Source, predicate: Predicate, exact: bool) -> pa.Schema:
    schema = source.schema(exact)
    try:
        return predicate.columns(schema)
    except SchemaError:
        if exact:
            raise
    return _tested_columns(source, predicate, exact=True)  # the sample may have missed a column


class Filter(Subset):
    """Streaming filters as it goes. All else first scans the predicate's columns, once.

    What a scan finds through users' functions is kept on disk, if each of them has a key.
    """

    def __init__(self, parent: Source, predicate: Predicate) -> None:
        super().__init__(parent, f"where {predicate}")
        self._predicate = predicate
        self.keys += predicate.keys
        self.thinned = not parent.columnar
        self._scan = _Matches(parent, predicate)

    def over(self, parent: Source) -> Filter:
        return Filter(parent, self._predicate)

    def with_options(self, **changes: Any) -> Filter:
        view = self.over(self.parent.with_options(**changes))
        if changes.keys() <= {"threads"}:
            view._scan = self._scan
        return view

    def scans(self) -> list[Scan]:
        return [*self.parent.scans(), self._scan]

    def _length(self) -> int | None:
        return None if self._scan.at_hand is None else len(self.selection)

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        expected, tested = super()._nulls(schema), self._scan.result().nulls
        known = {name: True for name in schema.names if tested.get(name)}
        return {name: sure for name, sure in expected.items() if name not in tested} | known

    def fingerprint(self) -> str:
        own = self._predicate.keys
        return digest(super().fingerprint(), own) if own else super().fingerprint()

    @lazy
    def selection(self) -> Selection:
        bits = self._scan.result().bits
        if self.keys and not self._scan.is_fresh:
            self._retest(bits)
        return bits

    def _retest(self, bits: Bits) -> None:
        """Raise if the first records show that a function has changed while its key has not."""
        layout, start = self.parent.layout(), 0
        if self._predicate.expression is not None and len(bits):  # earlier spans may be ruled out
            first = bits.parents(np.zeros(1, np.int64))[0]
            start = int(layout.bounds[layout.bounds.searchsorted(first, "right") - 1])
        if not len(numbers := np.arange(start, min(start + _RETESTED, layout.total))):
            return
        block = self.parent.reader(Projection(self._scan.columns())).load(numbers)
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

    def _matches(self, block: Block) -> tuple[Decoded, Ints]:
        return until_unfit(lambda d: (d, self._predicate.matches(d.batch)), block, block.decode())

    def stream(self, projection: Projection) -> Iterator[Block]:
        if self.columnar or self._scan.at_hand is not None:
            yield from super().stream(projection)
            return
        wanted = projection.schema
        tested = _tested_columns(self.parent, self._predicate, exact=False)
        extra = [field for field in tested if field.name not in wanted.names]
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
