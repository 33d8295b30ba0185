"""What makes a container a row of the registry. Written files hold Examples, or ready payloads."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator, Sequence

import pyarrow as pa

from recordfeed.core.bulk import in_bulk
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import StateError
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.formats.example.writing import ExampleEncoding
from recordfeed.formats.format import Advance, Expected, Inventory, Item, WriteFormat, WriteOptions
from recordfeed.formats.records import catalog
from recordfeed.formats.records.container import Container, Part
from recordfeed.formats.records.index import FileIndex
from recordfeed.formats.records.indexing import Findings, is_described
from recordfeed.formats.records.source import RecordSource
from recordfeed.source.protocol import Source
from recordfeed.storage.files import File
from recordfeed.storage.output import Output


class ReadRecordFormat(Container, ABC):
    """One that need only be read."""

    has_index = True

    def open(self, files: Sequence[File], options: ReadOptions, damage: DamageLog) -> Source:
        with in_bulk():
            return RecordSource(self, [Part(file) for file in files], options, damage)

    def open_stored(self, file: File, options: ReadOptions, damage: DamageLog) -> Source:
        return RecordSource(self, [Part(file)], options, damage, raw=True)

    def index(self, part: Part, options: ReadOptions, threads: int, advance: Advance) -> FileIndex:
        """For a container with its own table of where the records are."""
        found = Findings.of(self.scan(part, options), options.check_crc, threads)
        advance(part.size)
        index = found.index(part.file, self.codec_of(part.file, options))
        if not self.has_outline:
            return index
        # A feed's order and fingerprint must be the same by either.
        entry, marks, _ = self.outline(part, options)
        return FileIndex(entry._replace(notes=found.notes), marks, index.survey)

    def build_index(self, source: Source, run: Map | None) -> None:
        assert isinstance(source, RecordSource)
        source.known.full_index(run)

    def save_index(self, source: Source, url: str) -> None:
        assert isinstance(source, RecordSource)
        with Output(url, source.options.storage_options) as output:
            for data in source.known.full_index().chunks():
                output.write(data)

    def compare_with_index(self, found: Inventory, path: str, options: ReadOptions) -> None:
        if found.files and (texts := self.text_indexes(path, found.files, options)):
            for file, (_, read) in zip(found.files, texts, strict=True):
                try:
                    read()
                except StateError as error:
                    found.changed[file.path] = str(error)
            return
        entries = catalog.read_index(path, options).entries
        for file, number in found.match([entry.name for entry in entries]):
            entry = entries[number]
            found.expected.setdefault(file.path, Expected(entry.records, "the index"))
            if file.size != entry.size or not is_described(file, entry):
                found.note_change(file)


class RecordFormat(ReadRecordFormat, WriteFormat, ABC):
    """One that is written too. Its `writer` is given arrays of frames."""

    def encode(self, items: Iterator[Item], options: WriteOptions) -> Iterator[pa.LargeBinaryArray]:
        return ExampleEncoding(options.raw, options.workers).encode(items)
