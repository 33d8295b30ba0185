"""The two kinds of row-group index."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from recordfeed.compat.petastorm.etl import RowGroupIndexerBase

__all__ = ["FieldNotNullIndexer", "SingleFieldIndexer"]


class _FieldIndexer(RowGroupIndexerBase):
    def __init__(self, index_name: str, index_field: str) -> None:
        self._name = index_name
        self._field = index_field
        self._groups: dict[Any, set[int]] = {}

    @property
    def index_name(self) -> str:
        return self._name

    @property
    def column_names(self) -> list[str]:
        return [self._field]

    def __add__(self, other: Self) -> Self:
        if type(other) is not type(self):
            raise TypeError(f"Cannot add a {type(other).__name__} to a {type(self).__name__}.")
        if other._field != self._field:
            raise ValueError(f"Cannot add indexes of {self._field!r} and {other._field!r}.")
        return self._absorb(other._groups)

    def _absorb(self, groups: Mapping[Any, Iterable[int]]) -> Self:
        for key, numbers in groups.items():
            self._groups.setdefault(key, set()).update(numbers)
        return self


class SingleFieldIndexer(_FieldIndexer):
    """Indexes the values of one field; an array, by each of its elements."""

    @property
    def indexed_values(self) -> list[Any]:
        return list(self._groups)

    def get_row_group_indexes(self, value_key: Any) -> set[int]:
        return set(self._groups.get(value_key, ()))

    def build_index(self, decoded_rows: Sequence[Mapping[str, Any]], piece_index: int) -> Any:
        for row in decoded_rows:
            value = row[self._field]
            for key in value.flat if isinstance(value, np.ndarray) else [value]:
                if key is not None and key == key:  # NaN could never be looked up
                    self._groups.setdefault(key, set()).add(piece_index)
        return self._groups


class FieldNotNullIndexer(_FieldIndexer):
    """Indexes the row groups in which a field is not null in some row. Any value selects them."""

    @property
    def indexed_values(self) -> list[Any]:
        return ["Field is Not Null"]

    def get_row_group_indexes(self, value_key: Any = None) -> set[int]:
        return set(self._groups.get(None, ()))

    def build_index(self, decoded_rows: Sequence[Mapping[str, Any]], piece_index: int) -> Any:
        numbers = self._groups.setdefault(None, set())
        if any(row[self._field] is not None for row in decoded_rows):
            numbers.add(piece_index)
        return numbers
