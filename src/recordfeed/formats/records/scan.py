"""The index as a scan that ranks share out by files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordfeed.core.options import ReadOptions
from recordfeed.formats.records import catalog
from recordfeed.formats.records.container import Container, Part
from recordfeed.formats.records.index import Index
from recordfeed.source.scans.saved import INDEX
from recordfeed.source.scans.scan import Scan, Team


@dataclass
class IndexScan(Scan):
    """`ready` gives the index if it needs no pass, and `keep` takes the one that was built."""

    container: Container
    parts: Sequence[Part]
    options: ReadOptions
    ready: Callable[[], Index | None]
    keep: Callable[[Index], None]
    is_optional: bool = False
    _index: Index | None = None
    title = "Indexing"

    def __post_init__(self) -> None:
        self.finds_schema = not isinstance(self.options.schema, pa.Schema)

    def name(self) -> str:
        return INDEX

    def is_known(self) -> bool:
        index = self._index or self.ready()
        if index and self.finds_schema and not index.is_surveyed:
            index = catalog.cached_index(self.container, self.parts, self.options)  # for the schema
        self._index = index
        return index is not None

    def run(self, team: Team) -> None:
        index = catalog.index_together(self.container, self.parts, self.options, team)
        spans = (1 if entry.spans is None else len(entry.spans) for entry in index.entries)
        team.indexed((part.size for part in self.parts), spans)
        self._take(index)

    def dump(self) -> Iterator[bytes]:
        assert self._index
        return self._index.chunks()

    def adopt(self, data: bytes) -> None:
        self._take(catalog.adopted(self.container, self.parts, self.options, data))

    def _take(self, index: Index) -> None:
        self._index = index
        self.keep(index)

    def why_unsavable(self) -> str | None:
        if self.options.index and self.container.text_indexes(
            self.options.index, [part.file for part in self.parts], self.options
        ):
            return "A text index does not say what the records hold. Leave index= out."
        return None
