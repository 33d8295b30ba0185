"""Which row groups a reader reads, and which rows of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordfeed.compat.petastorm._filters import Filters
from recordfeed.compat.petastorm._options import ReaderOptions
from recordfeed.compat.petastorm._store import OpenStore, Rows
from recordfeed.compat.petastorm._values import batch_values, row_dicts, to_frame
from recordfeed.compat.petastorm.errors import NoDataAvailableError
from recordfeed.compat.petastorm.predicates import PredicateBase
from recordfeed.compat.petastorm.unischema import check_names
from recordfeed.core.arrays import Ints
from recordfeed.core.keys import digest


class Selection:
    """Applies filters, the predicate, the selector and sharding.

    Attributes:
        groups: The numbers of the row groups that may hold a wanted row, ascending.
    """

    def __init__(self, store: OpenStore, options: ReaderOptions) -> None:
        self._store, self._options = store, options
        self._filters = Filters(options.filters, store) if options.filters else None
        self._predicate = options.predicate
        names = sorted(options.predicate.get_fields()) if options.predicate else []
        if options.predicate and not names:
            raise ValueError("The predicate's get_fields() must name at least one field.")
        check_names(store.schema, names, "The predicate")
        self._fields = [store.schema.fields[name] for name in names]
        self._tested = store.projection(names)

        wanted = store.counts > 0
        if self._predicate and set(names) <= set(store.partition_columns):
            wanted &= np.array(self._by_row(store.partition_values(), self._predicate), bool)
            self._predicate = None
        if options.rowgroup_selector:
            wanted &= np.isin(np.arange(len(wanted)), self._selected(options.rowgroup_selector))
        if self._filters and self._filters.columns:
            candidates = store.source.hints.candidates(self._filters.expression)
            wanted &= True if candidates is None else candidates
        shard = self._shard()
        self.groups: Ints = shard[wanted[shard]]

    def _shard(self) -> Ints:
        """As in Petastorm, only filters on folders change the numbering that shards go by."""
        count, groups = self._options.shard_count, np.arange(len(self._store.groups))
        if self._filters:
            groups = self._filters.groups_in_matching_folders()
        if count and len(groups) < count:
            raise NoDataAvailableError(
                f"There are {count} shards but only {len(groups)} row groups to share out. Use "
                "fewer shards, or rf.open(...).feed(), which shares out rows evenly."
            )
        return groups[self._options.cur_shard :: count]

    def _selected(self, selector: Any) -> list[int]:
        indexes = self._store.indexes()
        if absent := sorted(set(selector.get_index_names()) - indexes.keys()):
            raise ValueError(
                f"The store has the indexes {sorted(indexes)}, not {absent}. "
                "Make them with build_rowgroup_index."
            )
        return list(selector.select_row_groups(indexes))

    def digest(self) -> str:
        """As much as can be compared between runs; a predicate's code cannot."""
        return digest(self.groups.astype("<i8"), self._filters, [f.name for f in self._fields])

    def narrow(self, group: int, rows: Ints) -> Ints:
        """Those of a row group's `rows` that are wanted. Only the tested columns are read."""
        if self._filters and self._filters.columns and len(rows):
            projection = self._store.projection(self._filters.columns)
            stored = self._store.read(group, projection, rows)
            rows = rows[self._filters.matches(stored.batch)]
        if self._predicate and len(rows):
            stored = self._store.read(group, self._tested, rows)
            rows = rows[np.array(self._mask(stored, self._predicate), bool)]
        return rows

    def _mask(self, rows: Rows, predicate: PredicateBase) -> Sequence[Any]:
        if not self._options.is_batched_reader:
            return self._by_row(rows, predicate)
        return predicate._batch_mask(
            lambda part: self._by_row(rows, part), lambda part: self._by_frame(rows, part)
        )

    def _by_row(self, rows: Rows, predicate: PredicateBase) -> list[bool]:
        fields = [self._store.schema.fields[name] for name in predicate.get_fields()]
        return [bool(predicate.do_include(row)) for row in row_dicts(rows, fields)]

    def _by_frame(self, rows: Rows, predicate: PredicateBase) -> Any:
        frame = to_frame({name: batch_values(rows, name) for name in predicate.get_fields()})
        mask = np.asarray(predicate.do_include(frame), bool)
        if mask.shape != (len(frame),):
            raise ValueError(
                "Under make_batch_reader a predicate gets pandas columns, and must return one "
                f"boolean for each of their {len(frame)} rows, not shape {mask.shape}."
            )
        return mask
