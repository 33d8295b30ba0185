"""`filters=`: pyarrow's lists of (column, operator, value), applied to folders and to rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recordfeed.compat.petastorm._store import OpenStore
from recordfeed.core.arrays import Ints
from recordfeed.source.views.predicate import matching_rows

_Term = tuple[str, str, Any]


class Filters:
    """Alternatives, each a list of terms that must all hold.

    Attributes:
        columns: The columns to test rows by; none if folder names settle everything.
    """

    def __init__(self, filters: Any, store: OpenStore) -> None:
        self._store = store
        try:
            nested = [filters] if isinstance(filters[0][0], str) else filters
            self._terms = [[self._typed(*term) for term in terms] for terms in nested]
            self.expression = pq.filters_to_expression(self._terms)
            store.arrow_schema.empty_table().filter(self.expression)
        except (pa.ArrowException, TypeError, ValueError, LookupError) as error:
            raise ValueError(
                f"Cannot apply filters={filters!r}: {str(error).splitlines()[0]} Give a list such "
                f"as [('label', '>', 0)], on the columns {store.arrow_schema.names}."
            ) from None
        names = list(dict.fromkeys(name for terms in self._terms for name, _, _ in terms))
        self.columns = [] if set(names) <= set(store.partition_columns) else names

    def _typed(self, name: str, operator: str, value: Any) -> _Term:
        """A folder's name has no type, so `"2020"` and `2020` both mean `year=2020`."""
        kind = self._store.arrow_schema.field(name).type

        def cast(one: Any) -> Any:
            differs = isinstance(one, str) != pa.types.is_string(kind)
            wanted = differs and name in self._store.partition_columns
            return pa.scalar(one).cast(kind).as_py() if wanted else one

        if operator not in ("in", "not in"):
            return name, operator, cast(value)
        if isinstance(value, str | bytes):
            raise TypeError(f"{operator!r} takes a collection.")
        return name, operator, sorted(map(cast, value), key=repr) or pa.array([], kind)

    def __str__(self) -> str:
        return str(self.expression)

    def groups_in_matching_folders(self) -> Ints:
        partitions = self._store.partition_columns
        terms = [[term for term in terms if term[0] in partitions] for terms in self._terms]
        if not all(terms):
            return np.arange(len(self._store.groups))
        return matching_rows(pq.filters_to_expression(terms), self._store.partition_values().batch)

    def matches(self, batch: pa.RecordBatch) -> Ints:
        return matching_rows(self.expression, batch)
