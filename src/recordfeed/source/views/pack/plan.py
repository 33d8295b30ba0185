"""Which documents each packed row draws on, as one pass over their lengths finds it.

A *stretch* is some consecutive documents of one span, and a *slot* is the place of one token,
counted through the rows end to end. The plan has three numbers for each stretch. Where each of its
documents goes is worked out again from their lengths, whenever the stretch is read.

Saved states depend on every number and rounding here: a change needs a new `VERSION`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Ints, bounds_of, changes
from recordfeed.core.arrow import nulls_of, unnest
from recordfeed.core.keys import digest
from recordfeed.core.warn import warn
from recordfeed.source.block import Decoded
from recordfeed.source.protocol import Layout, Source
from recordfeed.source.stream import good_rows, projection_of
from recordfeed.source.views.base import UnfitRowError
from recordfeed.source.views.lengths import Lengths, list_lengths, retest_empty
from recordfeed.source.views.pack.options import PackOptions

VERSION = 1
LOST = -1  # the length of a document that could not be read

_STRETCH_DOCUMENTS = 256  # ranks share a scan in multiples of this
# Long documents make shorter stretches: of about this many tokens, or this many rows if that is
# more, since best fit leaves half a row empty in each.
_STRETCH_TOKENS, _STRETCH_ROWS = 1 << 20, 64
# A shuffled run reads about one stretch more than it delivers, so it should be several long.
_STRETCHES_PER_RUN = 5
# Entering a forward-only span may cost this much of it, in pages and buffers.
_ENTRY_BYTES = 2 << 20


@dataclass(frozen=True, eq=False)
class Plan:
    """Stretch i has the documents from `documents[i]` and the slots from `slots[i]`.

    Both end with the total. In a partition, whose first row is number `first_row` of the whole,
    they are still those of the whole.
    """

    documents: Ints
    slots: Ints
    checksums: Ints
    length: int
    rows: int
    first_row: int = 0

    def stretches(self, rows: Ints) -> tuple[Ints, Ints]:
        """For each row, the first stretch that it draws on, and the one after its last."""
        starts = (rows + self.first_row) * self.length
        stops = np.minimum(starts + self.length, self.slots[-1])
        return self.slots.searchsorted(starts, "right") - 1, self.slots.searchsorted(stops)

    def part(self, rows: range) -> Plan:
        (start, _), (_, stop) = self.stretches(np.array([rows[0], rows[-1]]))
        documents, slots = self.documents[start : stop + 1], self.slots[start : stop + 1]
        first_row = self.first_row + rows.start
        return Plan(documents, slots, self.checksums[start:stop], self.length, len(rows), first_row)

    def layout(self, parent: Layout, token_bytes: int) -> Layout:
        """The parent's spans. A row belongs to that of its first token."""
        stretches = np.minimum(self.documents.searchsorted(parent.bounds), len(self.checksums))
        bounds = np.clip(-(-self.slots[stretches] // self.length) - self.first_row, 0, self.rows)
        counts = np.diff(bounds)
        nbytes = counts * (self.length * token_bytes)
        waste = _typical(np.diff(self.slots)) * token_bytes
        # Runs join short forward-only spans, or else each would enter the next for its last row.
        if (span := _typical(nbytes[~parent.seekable])) < _STRETCHES_PER_RUN * _ENTRY_BYTES:
            waste = max(waste, min(span, _ENTRY_BYTES))
        return Layout(counts, nbytes, parent.seekable, _STRETCHES_PER_RUN * waste)


def _typical(sizes: Ints) -> int:
    """The size of the thing in which the median unit lies."""
    sizes = np.sort(np.append(sizes, 0))
    reach = np.cumsum(sizes)
    return int(sizes[reach.searchsorted(reach[-1] - reach[-1] // 2)])


def checksums(lengths: Ints, bounds: Ints) -> Ints:
    found = (_native.crc32c(lengths[start:stop].data) for start, stop in pairwise(bounds.tolist()))
    return np.fromiter(found, np.int64, len(bounds) - 1)


def document_lengths(batch: pa.RecordBatch) -> Ints:
    """The tokens in each record. It refuses one whose columns differ in that, or have a gap."""
    names = batch.schema.names
    lengths = np.maximum(list_lengths(batch, names), 0)
    for row, column in np.argwhere(lengths != lengths[:, :1])[:1].tolist():
        raise UnfitRowError(
            row,
            f"has {lengths[row, 0]} values of {names[0]!r} but {lengths[row, column]} of "
            f"{names[column]!r}. Columns that are packed together must be equally long.",
        )
    for name, column in zip(names, batch.columns, strict=True):
        if column.values.null_count:
            values, offsets = unnest(column)
            gaps = np.flatnonzero(False if (nulls := nulls_of(values)) is None else nulls)
            rows = offsets.searchsorted(gaps, "right") - 1
            for row in rows[lengths[rows, 0] > 0][:1].tolist():
                raise UnfitRowError(row, f"has a null among its {name!r}. Fill it in with map().")
    return lengths[:, 0]


class Tokens(Lengths[Ints, Ints]):
    """The documents and tokens lost by truncating, and then each stretch's three numbers."""

    def __init__(self, source: Source, options: PackOptions) -> None:
        super().__init__(source, "Counting tokens")
        self._options = options

    def columns(self) -> pa.Schema:
        return projection_of(self.source, self._options.columns, exact=True).schema

    def settings(self) -> object:
        spans = digest(self.source.layout().bounds)
        return "tokens", VERSION, [*map(int, self._options.rules)], self._options.overlong, spans

    def measure(self, decoded: Decoded) -> Ints:
        options, found = self._options, document_lengths(decoded.batch)
        if not options.split and options.overlong == "raise":
            for row in np.flatnonzero(_excess(found, options))[:1].tolist():
                tokens = found[row] + options.added
                raise UnfitRowError(
                    row,
                    f"has {tokens:,} tokens, and a row holds {options.length:,}. "
                    'Pass overlong="split" or overlong="truncate", or leave it out with filter().',
                )
        lengths = np.full(len(found) + len(decoded.faults), LOST)
        lengths[good_rows(decoded)] = found
        return lengths

    def fold(self, first: int, blocks: Iterator[Ints]) -> Ints:
        """The document `first` starts a stretch."""
        options, spans = self._options, self.source.layout().bounds
        truncated = np.zeros(2, np.int64)
        found, held = [truncated], np.zeros(0, np.int64)
        for block in blocks:
            if options.overlong == "truncate":
                excess = _excess(block, options)
                truncated += np.count_nonzero(excess), excess.sum()
            held = np.append(held, block)
            if len(bounds := _cut(held, first, spans, options.length)) > 1:
                rooms = _native.pack_rooms(held, bounds, options.rules)
                found.append(np.stack([np.diff(bounds), rooms, checksums(held, bounds)], 1).ravel())
                held, first = held[bounds[-1] :], first + int(bounds[-1])
        return np.concatenate(found)

    def join(self, shares: Sequence[Ints]) -> Ints:
        return np.concatenate([sum(share[:2] for share in shares), *(s[2:] for s in shares)])

    def is_sound(self, numbers: Ints) -> bool:
        return len(numbers) % 3 == 2 and numbers[2::3].sum() == self.source.layout().total

    def plan(self) -> Plan:
        source, length, numbers = self.source, self._options.length, self.result()
        (cut, dropped), (counts, rooms, sums) = numbers[:2], numbers[2:].reshape(-1, 3).T
        if cut:
            warn(
                f'{source.describe()}: overlong="truncate" drops {dropped:,} tokens from {cut:,} '
                f'documents that are longer than {length:,}. overlong="split" would keep them.'
            )
        documents, slots = bounds_of(counts), bounds_of(rooms)
        for empty in np.flatnonzero(rooms == 0)[:1]:
            retest_empty(source, self.columns(), np.arange(*documents[empty : empty + 2]))
        return Plan(documents, slots, sums.copy(), length, -(-int(slots[-1]) // length))


def _excess(lengths: Ints, options: PackOptions) -> Ints:
    return np.maximum(lengths + options.added - options.length, 0) * (lengths > 0)


def _cut(lengths: Ints, first: int, spans: Ints, length: int) -> Ints:
    """The bounds of those stretches that are complete in these documents, from number `first`."""
    numbers = np.arange(first, first + len(lengths) + 1)
    in_span = numbers - spans[spans.searchsorted(numbers, "right") - 1]
    bounds = np.flatnonzero(in_span % _STRETCH_DOCUMENTS == 0)
    before = bounds_of(np.maximum(lengths[: bounds[-1]], 0))[:-1]
    before -= np.repeat(before[bounds[:-1]], np.diff(bounds))
    return np.union1d(bounds, changes(before // max(_STRETCH_TOKENS, _STRETCH_ROWS * length)))
