"""Writing stores, their metadata and their row-group indexes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

__all__ = ["RowGroupIndexerBase"]


class RowGroupIndexerBase(ABC):
    """A map from values to the row groups that hold them."""

    @property
    @abstractmethod
    def index_name(self) -> str: ...

    @property
    @abstractmethod
    def column_names(self) -> list[str]: ...

    @property
    @abstractmethod
    def indexed_values(self) -> list[Any]: ...

    @abstractmethod
    def get_row_group_indexes(self, value_key: Any) -> set[int]:
        """The numbers of the row groups that hold this value."""

    @abstractmethod
    def build_index(self, decoded_rows: Sequence[Mapping[str, Any]], piece_index: int) -> Any:
        """Note that these rows lie in row group number `piece_index`."""

    @abstractmethod
    def __add__(self, other: Self) -> Self:
        """Take in what another indexer of the same field has seen."""
