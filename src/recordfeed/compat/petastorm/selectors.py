"""Selectors choose whole row groups through the indexes that `build_rowgroup_index` stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from recordfeed.compat.petastorm.etl import RowGroupIndexerBase

__all__ = [
    "IntersectIndexSelector",
    "RowGroupSelectorBase",
    "SingleIndexSelector",
    "UnionIndexSelector",
]

_Indexes = Mapping[str, RowGroupIndexerBase]


class RowGroupSelectorBase(ABC):
    """Subclass this for a selector of your own."""

    @abstractmethod
    def get_index_names(self) -> list[str]:
        """The indexes that it needs."""

    @abstractmethod
    def select_row_groups(self, index_dict: _Indexes) -> set[int]:
        """The numbers of the row groups to read."""


class SingleIndexSelector(RowGroupSelectorBase):
    """The row groups that hold any of the values: `SingleIndexSelector("by_id", [3, 9])`."""

    def __init__(self, index_name: str, values_list: Iterable[object]) -> None:
        self._name = index_name
        self._values = list(values_list)

    def get_index_names(self) -> list[str]:
        return [self._name]

    def select_row_groups(self, index_dict: _Indexes) -> set[int]:
        return set().union(*map(index_dict[self._name].get_row_group_indexes, self._values))


class _Combination(RowGroupSelectorBase):
    def __init__(self, single_index_selectors: Iterable[RowGroupSelectorBase]) -> None:
        self._selectors = list(single_index_selectors)
        if not self._selectors:
            raise ValueError(f"{type(self).__name__} needs at least one selector.")

    def get_index_names(self) -> list[str]:
        return [name for selector in self._selectors for name in selector.get_index_names()]

    def _selections(self, index_dict: _Indexes) -> list[set[int]]:
        return [set(selector.select_row_groups(index_dict)) for selector in self._selectors]


class IntersectIndexSelector(_Combination):
    """The row groups that every one of the selectors chooses."""

    def select_row_groups(self, index_dict: _Indexes) -> set[int]:
        return set.intersection(*self._selections(index_dict))


class UnionIndexSelector(_Combination):
    """The row groups that any of the selectors chooses."""

    def select_row_groups(self, index_dict: _Indexes) -> set[int]:
        return set.union(*self._selections(index_dict))
