"""TFRecord files as a `Source`."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from recordfeed.core.damage import DamageLog
from recordfeed.core.keys import digest
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.formats.example.decode import GIVEN, SAMPLED, Decoding
from recordfeed.formats.example.schema import PAYLOAD_SCHEMA, column_of
from recordfeed.formats.example.survey import Survey
from recordfeed.formats.frames import Frames, Piece
from recordfeed.formats.records import catalog
from recordfeed.formats.records.index import Index
from recordfeed.formats.records.indexing import TYPICAL_RATIO, sample
from recordfeed.formats.records.part import Part
from recordfeed.formats.tfrecord import partitions
from recordfeed.formats.tfrecord.content import codec_of_file
from recordfeed.formats.tfrecord.load import IndexedReader
from recordfeed.formats.tfrecord.scan import scan
from recordfeed.source.protocol import NO_HINTS, Hints, Layout, Projection, Source
from recordfeed.source.strings import with_strings
from recordfeed.storage.ahead import with_heads

# Data up to this size is read whole for its schema.
EXACT_BYTES = 256 << 20


class _IndexCache:
    """What has been learnt of the files; a source shares it with its raw twin. It pickles empty."""

    def __init__(self) -> None:
        self.index: Index | None = None
        self.survey: Survey | None = None
        self.sample: Survey | None = None
        self.has_reported = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _IndexCache, ()


class RecordSource(Source):
    """The records of `parts`: as Examples or, if `raw` or if they are none, as payloads.

    A partition is given the `schema` of the whole, so that it infers none of its own.
    """

    format = "tfrecord"

    def __init__(
        self,
        parts: Sequence[Part],
        options: ReadOptions,
        damage: DamageLog,
        raw: bool = False,
        schema: pa.Schema | None = None,
    ) -> None:
        self.parts = parts
        self.files = [part.file for part in parts]
        self.options = options
        self.damage = damage
        self._raw = raw
        self._schema = schema
        self._known = _IndexCache()
        self._schemas: dict[bool, pa.Schema] = {}
        if isinstance(options.schema, pa.Schema):
            for field in options.schema:
                column_of(field)
            if options.strings != "auto":
                asked = with_strings(options.schema, options.strings)
                self.options = replace(options, schema=asked)

    def index(self, run: Map | None = None) -> Index:
        """The index, built if need be, by `run` if given. It notes damage and raises none."""
        known = self._known
        known.index = self.ready_index() or catalog.build_index(self.parts, self.options, run)
        return known.index

    def ready_index(self) -> Index | None:
        """The index, if it can be had without reading the data."""
        known, options = self._known, self.options
        if known.index is None and options.index:
            known.index = catalog.shared_index(options.index, self.files, options)
        elif known.index is None:
            known.index = catalog.cached_index(self.parts, options)
        return known.index

    def schema(self, exact: bool = False) -> pa.Schema:
        if self._schema is not None:
            return self._schema
        if self._raw:
            return PAYLOAD_SCHEMA
        if isinstance(self.options.schema, pa.Schema):
            return self.options.schema
        survey = self._survey(exact or self.options.schema == "exact")
        is_exact = survey is not self._known.sample
        if is_exact not in self._schemas:
            self._schemas[is_exact] = survey.schema(self.options)
        return self._schemas[is_exact]

    def _survey(self, exact: bool) -> Survey:
        known = self._known
        index = known.index if exact or known.sample else self.ready_index()
        if exact or (index and index.is_surveyed) or (not known.sample and self._is_small()):
            return self._exact_survey()
        known.sample = known.sample or sample(self.parts, self.options)
        wanted = () if self.options.strings == "auto" else self.options.strings
        if not known.sample.records or not known.sample.has_all(wanted):
            return self._exact_survey()
        return known.sample

    def _exact_survey(self) -> Survey:
        known, parts, options = self._known, self.parts, self.options
        if known.survey is None:
            index = self.index()
            if not index.is_surveyed:
                index = catalog.cached_index(parts, options) or catalog.build_index(parts, options)
            known.survey = index.survey
        return known.survey

    def _is_small(self) -> bool:
        total = sum(part.size for part in self.parts)
        if total * TYPICAL_RATIO <= EXACT_BYTES or total > EXACT_BYTES:
            return total <= EXACT_BYTES
        largest = max(self.files, key=lambda file: file.size)
        return codec_of_file(largest, self.options) == "none"

    def layout(self) -> Layout:
        index = self.index()
        if not self._known.has_reported:
            for file, entry in zip(self.files, index.entries, strict=True):
                for note in entry.notes:
                    if self.options.check_crc or not note.keeps_position:
                        self.damage.report(note.error(file.path))
            self._known.has_reported = True
        return index.layout

    def prepare(self, run: Map | None = None) -> None:
        self.index(run)

    def with_options(self, **changes: Any) -> RecordSource:
        twin = RecordSource(self.parts, *self._changed(changes), self._raw, self._schema)
        if changes.keys() <= {"threads"}:
            twin._known = self._known
        return twin

    @property
    def hints(self) -> Hints:
        return replace(NO_HINTS, length=self._length, nulls=self._nulls, raw=self._raw_twin)

    def _length(self) -> int | None:
        counts = [part.count for part in self.parts if part.count is not None]
        return sum(counts) if len(counts) == len(self.parts) else None

    def fingerprint(self) -> str:
        return digest([(entry.records, entry.content) for entry in self.index().entries])

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        """From the survey. Declared counts and a text index have none, and exist to save a pass."""
        if not self.parts or self._gives_payloads(schema):
            return {}
        index = self.ready_index()
        is_at_hand = self._known.survey or (index and index.is_surveyed)
        if not is_at_hand and (self.files[0].remote or not self._is_small()):
            return {}
        survey = self._exact_survey()
        return {field.name: True for field in schema if survey.is_ever_absent(column_of(field))}

    def _raw_twin(self) -> RecordSource:
        twin = RecordSource(self.parts, self.options, self.damage, raw=True)
        twin._known = self._known
        return twin

    def stream(self, projection: Projection) -> Iterator[Frames]:
        decoding = self._decoding(projection)
        return (Frames.of(piece, decoding) for piece in self._pieces())

    def _pieces(self) -> Generator[Piece, None, None]:
        # Later files are fetched ahead only once the first is done, so that a peek stays cheap.
        later = with_heads(self.parts[1:], lambda part: (part.file, part.entrance, part.stop))
        with closing(later):
            for part in chain(self.parts[:1], later):
                yield from scan(part, self.options)

    def reader(self, projection: Projection, random: bool = False) -> IndexedReader:
        self.layout()
        decoding = self._decoding(projection)
        return IndexedReader(self.parts, self.index(), self.options, decoding, random)

    def _decoding(self, projection: Projection) -> Decoding:
        remedy = SAMPLED if self.options.schema is None else GIVEN
        raw = self._gives_payloads(projection.schema)
        given = self.options.schema if isinstance(self.options.schema, pa.Schema) else None
        return Decoding(projection, self.options.check_crc, raw, remedy, given)

    def _gives_payloads(self, schema: pa.Schema) -> bool:
        """A column named `record` may also be a feature, so the data decides."""
        if self._raw or self._schema is not None or schema.names not in ([], PAYLOAD_SCHEMA.names):
            return self._raw
        return not self._survey(exact=False).holds_examples

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        if exact:
            self.layout()
            groups = partitions.by_index(self.parts, self.index(), partition_bytes)
        else:
            groups = partitions.by_search(self.parts, self.options, partition_bytes)
        return self.of_parts(groups)

    def of_parts(self, groups: Sequence[Sequence[Part]]) -> list[Source]:
        """A source for each group. None needs an index or a sample in order to stream."""
        schema, options = self.schema(), replace(self.options, index=None)
        raw = self._gives_payloads(schema)
        return [RecordSource(group, options, self.damage, raw, schema) for group in groups]
