"""What is known of some parts: where their records are, and what those hold. Each is found once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.core.warn import warn
from recordfeed.formats.example.survey import Survey
from recordfeed.formats.records import catalog
from recordfeed.formats.records.container import Container, Part
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.indexing import TYPICAL_RATIO, sample
from recordfeed.source.protocol import Layout

# Data up to this size is read whole for its schema.
EXACT_BYTES = 256 << 20


class Memory:
    """What has been found so far; a source shares it with its twins. It pickles empty."""

    def __init__(self) -> None:
        self.index: Index | None = None
        self.outline: Index | None = None
        self.layout: Layout | None = None
        self.survey: Survey | None = None
        self.sample: Survey | None = None
        self.reported: Index | None = None
        self.has_other_files = False  # than the given index lists

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()


@dataclass(eq=False, repr=False)
class Known:
    container: Container
    parts: Sequence[Part]
    options: ReadOptions
    memory: Memory

    def index(self, run: Map | None = None) -> Index:
        """An index that says where the records are. It notes damage and raises none."""
        memory = self.memory
        if not self.container.has_outline or memory.index:
            return self.full_index(run)
        if memory.outline is None and not self.ready_index():
            memory.outline = catalog.outline_index(self.container, self.parts, self.options)
        return memory.outline or self.full_index()

    def full_index(self, run: Map | None = None) -> Index:
        """One that is no mere outline: built if need be, by `run` if given."""
        self.memory.index = self.ready_index() or self._built_index(run)
        return self.memory.index

    def ready_index(self) -> Index | None:
        """The index, if it can be had without reading the data."""
        if not (self.given_index() or self.memory.index):
            self.memory.index = catalog.cached_index(self.container, self.parts, self.options)
        return self.memory.index

    def given_index(self) -> Index | None:
        """The one that `index=` names, if any. Raises StateError if it is for other files."""
        if not ((path := self.options.index) and self.parts):
            return None
        if self.memory.index is None:
            files = [part.file for part in self.parts]
            self.memory.index = catalog.shared_index(self.container, path, files, self.options)
        return self.memory.index

    def index_to_confirm(self) -> Index | None:
        """The given index, for reading that needs none, and so may be of other files too."""
        try:
            return None if self.memory.has_other_files else self.given_index()
        except catalog.OtherFilesError as error:
            self.memory.has_other_files = True
            warn(f"{error} Until then, these files are read without it.")
            return None

    def _built_index(self, run: Map | None = None) -> Index:
        return catalog.build_index(self.container, self.parts, self.options, run)

    def survey(self, exact: bool) -> Survey:
        """Unless `exact`, it is of a sample if all the records would take long."""
        memory = self.memory
        index = memory.index if exact or memory.sample else self.ready_index()
        if exact or self.is_surveyed(index) or (not memory.sample and self.is_small()):
            return self._exact_survey()
        memory.sample = memory.sample or sample(self.container, self.parts, self.options)
        wanted = () if self.options.strings == "auto" else self.options.strings
        if not memory.sample.records or not memory.sample.has_all(wanted):
            return self._exact_survey()
        return memory.sample

    def is_surveyed(self, index: Index | None) -> bool:
        """Whether the exact survey can be had without reading the data."""
        return bool(self.memory.survey or (index and index.is_surveyed))

    def _exact_survey(self) -> Survey:
        if self.memory.survey is None:
            index = self.full_index()
            self.memory.survey = (index if index.is_surveyed else self._built_index()).survey
        return self.memory.survey

    def is_small(self) -> bool:
        total = sum(part.size for part in self.parts)
        if total * TYPICAL_RATIO <= EXACT_BYTES or total > EXACT_BYTES:
            return total <= EXACT_BYTES
        largest = max((part.file for part in self.parts), key=lambda file: file.size)
        return self.container.codec_of(largest, self.options) == "none"
