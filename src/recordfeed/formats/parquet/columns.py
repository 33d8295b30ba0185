"""The columns of a Parquet file. Files that have the same ones share this description."""

from __future__ import annotations

from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.structs import shared_leaves
from recordfeed.formats.parquet.sizes import width_of


class Selected(NamedTuple):
    """What a schema reads from a file: these leaves, and the columns that the file lacks."""

    leaves: list[int]
    absent: list[str]


class Columns:
    """`leaves` are the columns as Parquet stores them, and `by_name` has each field's own."""

    def __init__(self, schema: pa.Schema, reader: Any) -> None:
        self.schema = schema
        self._stored = reader.metadata.schema
        self.by_name: dict[str, list[int]] = {name: [] for name in schema.names}
        for leaf, path in enumerate(reader.column_paths):
            self.by_name.setdefault(path[0], []).append(leaf)
        self.leaves = list(map(self._stored.column, range(len(self._stored))))
        self.widths = np.array([width_of(leaf) for leaf in self.leaves], np.int64)
        self.is_bytes = np.array([leaf.physical_type == "BYTE_ARRAY" for leaf in self.leaves], bool)
        self._last: tuple[pa.Schema, Selected] | None = None

    def describes(self, schema: pa.Schema, reader: Any) -> bool:
        # Parquet's own comparison sees only the leaves, and Arrow's not how they are stored.
        is_alike = self.schema.equals(schema, check_metadata=True)
        return bool(is_alike and self._stored.equals(reader.metadata.schema))

    def select(self, schema: pa.Schema) -> Selected:
        if (last := self._last) is None or last[0] is not schema:
            leaves = sorted(leaf for field in schema for leaf in self._leaves_of(field))
            absent = [name for name in schema.names if name not in self.by_name]
            last = self._last = schema, Selected(leaves, absent)
        return last[1]

    def _leaves_of(self, field: pa.Field) -> list[int]:
        """A column's leaves, but for those of the struct fields that `field` lacks."""
        leaves = self.by_name.get(field.name, [])
        if len(leaves) < 2 or self.schema.get_field_index(field.name) < 0:
            return leaves
        wanted = shared_leaves(self.schema.field(field.name).type, field.type)
        return list(compress(leaves, wanted)) if len(wanted) == len(leaves) else leaves
