"""What all views share."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import pyarrow as pa

from recordfeed.core.pool import Map
from recordfeed.source.protocol import Source


class View(Source):
    """A source over another. Its `hints` name every field of `Hints`, so that none is forgotten."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.format, self.stored_as, self.files = parent.format, parent.stored_as, parent.files
        self.options, self.damage = parent.options, parent.damage
        self.columnar, self.nested, self.typed = parent.columnar, parent.nested, parent.typed

    @abstractmethod
    def over(self, parent: Source) -> Source:
        """The same view, with the same schema, of a twin or a partition of the parent."""

    def with_options(self, **changes: Any) -> Source:
        return self.over(self.parent.with_options(**changes))

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        return [self.over(part) for part in self.parent.partitions(partition_bytes, exact)]

    def schema(self, exact: bool = False) -> pa.Schema:
        return self.parent.schema(exact)

    def prepare(self, run: Map | None = None) -> None:
        self.parent.prepare(run)

    def describe(self) -> str:
        return self.parent.describe()
