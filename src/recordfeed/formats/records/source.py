"""The files of any container as a `Source`."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import DamageLog
from recordfeed.core.keys import digest
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.core.progress import size_text
from recordfeed.core.types import with_strings
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.formats.example.decode import GIVEN, Decoding
from recordfeed.formats.example.schema import column_of
from recordfeed.formats.frames import Frames, Piece
from recordfeed.formats.records import catalog
from recordfeed.formats.records.container import Container, Loader, Part
from recordfeed.formats.records.known import Known, Memory
from recordfeed.formats.records.partitions import by_index, by_search, uncut
from recordfeed.formats.records.reader import PartReader, indexed_loader
from recordfeed.formats.records.scan import IndexScan
from recordfeed.source.budget import ALONE, Budget
from recordfeed.source.partitions import is_cheap
from recordfeed.source.protocol import (
    NO_HINTS,
    PAYLOAD_SCHEMA,
    SAMPLED,
    Hints,
    Layout,
    Projection,
    Source,
)
from recordfeed.source.scans.scan import Scan
from recordfeed.storage.files import LOCAL, costs_of


@dataclass(eq=False, repr=False)
class RecordSource(Source):
    """The records of `parts`: as Examples or, if `raw` or if they are none, as payloads.

    A partition gets the schema of the whole, as `inherited`, so that it infers none of its own.
    """

    container: Container
    parts: Sequence[Part]
    options: ReadOptions
    damage: DamageLog
    raw: bool = False
    inherited: pa.Schema | None = None
    _memory: Memory = field(default_factory=Memory)

    def __post_init__(self) -> None:
        self.format = self.stored_as = self.container.name
        self.files = [part.file for part in self.parts]
        self._schemas: dict[bool, pa.Schema] = {}
        if isinstance(given := self.options.schema, pa.Schema):
            for column in given:
                column_of(column)
            if (strings := self.options.strings) != "auto":
                self.options = replace(self.options, schema=with_strings(given, strings))
        self.known = Known(self.container, self.parts, self.options, self._memory)

    def schema(self, exact: bool = False) -> pa.Schema:
        if self.inherited is not None:
            return self.inherited
        if self.raw:
            return PAYLOAD_SCHEMA
        if isinstance(self.options.schema, pa.Schema):
            return self.options.schema
        survey = self.known.survey(exact or self.options.schema == "exact")
        is_exact = survey is not self._memory.sample
        if is_exact not in self._schemas:
            self._schemas[is_exact] = survey.schema(self.options)
        return self._schemas[is_exact]

    def layout(self) -> Layout:
        index, memory = self.known.index(), self._memory
        if memory.reported is not index:
            for file, entry in zip(self.files, index.entries, strict=True):
                for note in entry.notes:
                    if self.options.check_crc or not note.keeps_position:
                        self.damage.report(note.error(file.path))
            memory.reported = index
        if memory.layout is None:
            grain = self.container.grain(self.parts, index) if index.bounds[-1] else 0
            memory.layout = replace(index.layout, grain=grain) if grain else index.layout
        return memory.layout

    def implied_decoders(self) -> Mapping[str, Decoder]:
        return self.container.implied_decoders(self)

    def slack_bytes(self) -> int:
        if self._memory.layout and self._memory.layout.grain:
            return self._memory.layout.grain // 2
        return self.container.slack_bytes(self.files, self.known.ready_index()) if self.parts else 0

    def prepare(self, run: Map | None = None) -> None:
        self.known.index(run)

    def scans(self) -> list[Scan]:
        return [IndexScan(self.known, self._is_spared)]

    @property
    def _is_spared(self) -> bool:
        """Whether a feed needs no pass. An outline does not say what the records hold."""
        return self.container.has_outline and isinstance(self.options.schema, pa.Schema)

    def fingerprint(self) -> str:
        return digest([(entry.records, entry.content) for entry in self.known.index().entries])

    def with_options(self, **changes: Any) -> Self:
        options, damage = self._changed(changes)
        memory = self._memory if changes.keys() <= {"threads"} else Memory()
        return replace(self, options=options, damage=damage, _memory=memory)

    def with_parts(self, parts: Sequence[Part], **changes: Any) -> Self:
        self.known.index_to_confirm()  # which compares it with the files, as the new source cannot
        options = replace(self.options, index=None)
        return replace(self, parts=parts, options=options, _memory=Memory(), **changes)

    @property
    def hints(self) -> Hints:
        return replace(
            NO_HINTS,
            length=self._length,
            nulls=self._nulls,
            damaged=self._damaged,
            raw=lambda: replace(self, raw=True, inherited=None),
        )

    def _length(self) -> int | None:
        counts = [part.count for part in self.parts if part.count is not None]
        return sum(counts) if len(counts) == len(self.parts) else None

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        """From the survey. Declared counts and a text index have none, and exist to save a pass."""
        if not self.parts or self.gives_payloads(schema):
            return {}
        known = self.known
        is_at_hand = known.is_surveyed(known.ready_index())
        if not is_at_hand and (self._is_spared or self.files[0].remote or not known.is_small()):
            return {}
        survey = known.survey(exact=True)
        return {field.name: True for field in schema if survey.is_ever_absent(column_of(field))}

    def _damaged(self) -> Ints:
        return self._damaged_within(self.known.full_index().bounds)

    def _damaged_within(self, bounds: Ints) -> Ints:
        """The records that fail their checksums, or that `bounds` counts and a part lacks."""
        ends, entries = pairwise(bounds.tolist()), self.known.full_index().entries
        numbers: list[int] = []
        for (first, stop), part, entry in zip(ends, self.parts, entries, strict=True):
            if self.options.check_crc:
                bad = (first + number - (part.first or 0) for number in entry.bad_records())
                numbers += [number for number in bad if number < stop]
            numbers += range(first + entry.records, stop)
        return np.array(numbers, np.int64)

    def stream(self, projection: Projection) -> Iterator[Frames]:
        decoding = self._decoding(projection)
        # A scan needs no index, but only an index shows a file that was cut between two records.
        index = self.known.index_to_confirm()
        for first in range(0, len(self.parts), catalog.MOST_PROBES):
            parts = self.parts[first : first + catalog.MOST_PROBES]
            if index:
                catalog.confirm(index, self.files, range(first, first + len(parts)), self.options)
            with closing(self._pieces(parts)) as pieces:
                yield from (Frames.of(piece, decoding) for piece in pieces)

    def _pieces(self, parts: Sequence[Part]) -> Generator[Piece, None, None]:
        return self.container.scan_all(parts, self.options)

    def reader(
        self, projection: Projection, random: bool = False, budget: Budget = ALONE
    ) -> PartReader:
        (loader, bounds), costs = self._loader(random), costs_of(self.files[:1])
        threads, is_quick = costs.threads(self.options), random and costs is LOCAL
        return PartReader(loader, bounds, self._decoding(projection), threads, is_quick, budget)

    def _loader(self, random: bool) -> tuple[Loader, Ints]:
        """It comes with the number of each part's first record."""
        self.layout()  # which reports known damage
        index = self.known.index()
        return indexed_loader(self.container, self.parts, index, self.options, random), index.bounds

    def _decoding(self, projection: Projection) -> Decoding:
        remedy = SAMPLED if self.options.schema is None else GIVEN
        raw = self.gives_payloads(projection.schema)
        given = self.options.schema if isinstance(self.options.schema, pa.Schema) else None
        return Decoding(projection, self._checks_frames, raw, remedy, given)

    @property
    def _checks_frames(self) -> bool:
        container = self.container
        return self.options.check_crc and container.has_checksums and container.stores_frames

    def gives_payloads(self, schema: pa.Schema) -> bool:
        """A column named `record` may also be a feature, so the data decides."""
        if self.raw or self.inherited is not None or schema.names not in ([], PAYLOAD_SCHEMA.names):
            return self.raw
        return not self.known.survey(exact=False).holds_examples

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        if exact:
            self.layout()
            groups = by_index(self.container, self.parts, self.known.index(), partition_bytes)
        else:
            groups = by_search(self.container, self.parts, self.options, partition_bytes)
        return self._of_parts(groups)

    def tasks(self, task_bytes: int, exact: bool) -> list[Source]:
        self.schema(exact=is_cheap(self))
        tasks = self._of_parts(self.cut(task_bytes, exact))
        if self.known.ready_index():
            self.layout()  # reports known damage, which an engine that only counts would never meet
        return tasks

    def cut(self, limit: int, exact: bool) -> list[list[Part]]:
        """By an index that is at hand or cheap; failing that, no file is cut unless not `exact`.

        Damage is left for the task that meets it.
        """
        largest = max(self.parts, key=lambda part: part.size)
        is_large = largest.size > limit
        is_at_hand = self.known.ready_index() or (is_large and self.container.has_outline)
        if is_at_hand or (is_large and exact and is_cheap(self)):
            return by_index(self.container, self.parts, self.known.index(), limit)
        if not exact:
            return by_search(self.container, self.parts, self.options, limit)
        if is_large:
            warn(
                f"With no index, each file is read by one task, and {largest.file.path} has "
                f'{size_text(largest.size)}. Run "recordfeed index --out URL" once, and give that '
                "URL as the index."
            )
        return uncut(self.parts, limit)

    def _of_parts(self, groups: Sequence[Sequence[Part]]) -> list[Source]:
        """A source for each group. None needs an index or a sample in order to stream."""
        raw = self.gives_payloads(schema := self.schema())
        return [self.with_parts(group, raw=raw, inherited=schema) for group in groups]
