"""The index as a scan that ranks share out by files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from recordfeed.formats.records import catalog
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.known import Known
from recordfeed.source.scans.saved import INDEX
from recordfeed.source.scans.scan import Scan, Team


@dataclass
class IndexScan(Scan):
    known: Known
    is_optional: bool = False
    _index: Index | None = None
    title = "Indexing"

    def __post_init__(self) -> None:
        self.finds_schema = not isinstance(self.known.options.schema, pa.Schema)

    def name(self) -> str:
        return INDEX

    def is_known(self) -> bool:
        known = self.known
        index = self._index or known.ready_index()
        if index and self.finds_schema and not index.is_surveyed:  # the schema needs another
            index = catalog.cached_index(known.container, known.parts, known.options)
        self._index = index
        return index is not None

    def run(self, team: Team) -> None:
        known = self.known
        index = catalog.index_together(known.container, known.parts, known.options, team)
        spans = (1 if entry.spans is None else len(entry.spans) for entry in index.entries)
        team.indexed((part.size for part in known.parts), spans)
        self._take(index)

    def dump(self) -> Iterator[bytes]:
        assert self._index
        return self._index.chunks()

    def adopt(self, data: bytes) -> None:
        known = self.known
        self._take(catalog.adopted(known.container, known.parts, known.options, data))

    def _take(self, index: Index) -> None:
        self._index, memory = index, self.known.memory
        memory.index = memory.index or index  # a text index stays the one in use
        memory.survey = index.survey

    def why_unsavable(self) -> str | None:
        options, files = self.known.options, [part.file for part in self.known.parts]
        if options.index and self.known.container.text_indexes(options.index, files, options):
            return "A text index does not say what the records hold. Leave index= out."
        return None
