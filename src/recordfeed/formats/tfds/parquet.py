"""TFDS's Parquet as a container: its one column, `data`, holds an Example in each row."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Ints, runs_of
from recordfeed.core.arrow import bytes_and_offsets
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import CorruptRecordError, FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.formats.frames import FRAMING, NO_OFFSET, Piece
from recordfeed.formats.parquet.format import Parquet
from recordfeed.formats.records.container import Loader, Part
from recordfeed.formats.records.format import ReadRecordFormat
from recordfeed.formats.records.index import FileIndex, Index
from recordfeed.formats.records.indexing import Findings, probe
from recordfeed.source.block import Block, Reader
from recordfeed.source.protocol import Projection, Source
from recordfeed.storage.files import File

_COLUMN = "data"
_OPEN_SHARDS = 256  # as many as a shuffled window reads from


class ParquetExamples(ReadRecordFormat):
    """It is no row of the registry: by themselves, these files are Parquet like any other."""

    name, title = Parquet.name, Parquet.title
    has_outline, stores_frames = True, False

    def recognises(self, file: File, head: bytes) -> bool:
        return Parquet().recognises(file, head)

    def codec_of(self, file: File, options: ReadOptions) -> str:
        return "none"

    def scan(self, part: Part, options: ReadOptions) -> Generator[Piece, None, None]:
        first = 0
        try:
            shard = _Shard(part.file, options)
            for block in shard.source.stream(shard.projection):
                yield from _pieces(part.file, block, np.arange(first, first + len(block)))
                first += len(block)
        except CorruptRecordError as error:
            yield Piece.lost(error)

    def outline(self, part: Part, options: ReadOptions) -> FileIndex:
        try:
            layout = _Shard(part.file, options).source.layout()
            nbytes = int(layout.nbytes.sum()) + FRAMING * layout.total
            found = Findings(content=probe(part.file), records=layout.total, nbytes=nbytes)
        except CorruptRecordError as error:
            found = Findings.of([Piece.lost(error)], False)
        return found.index(part.file, "none")

    def loader(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> Loader:
        @lru_cache(_OPEN_SHARDS)
        def reader(part: int) -> Reader:
            shard = _Shard(parts[part].file, options)
            return shard.source.reader(shard.projection, random=True)

        def load(part: int, records: Ints) -> Iterator[Piece]:
            return _pieces(parts[part].file, reader(part).load(records), records)

        return lambda part, records: [partial(load, part, records)]

    def cut(self, part: Part, index: Index, number: int, limit: int) -> list[tuple[Part, int]]:
        return [(part, part.size)]


class _Shard:
    def __init__(self, file: File, options: ReadOptions) -> None:
        options = replace(options, schema=None, strings=(), compression=None, index=None)
        options = replace(options, on_damage="raise", max_damage=None)
        self.source: Source = Parquet().open_stored(file, options, DamageLog())
        if (schema := self.source.schema()).names != [_COLUMN]:
            raise FormatError(
                f"{file.path} has the columns {schema.names}, where TFDS writes only "
                f'{_COLUMN!r}. Open it as plain Parquet with format="parquet".'
            )
        self.projection = Projection(pa.schema([(_COLUMN, pa.large_binary())]))


def _pieces(file: File, block: Block, numbers: Ints) -> Iterator[Piece]:
    batch, faults = block.decode()
    errors = [fault.error for fault in faults]
    # For each row, which error lost it; -1 if none did.
    causes, done = np.full(len(block), -1), 0
    firsts: dict[str, int] = {}
    for at, (row, error) in enumerate(faults):
        causes[row] = firsts.setdefault(str(error), at)
    for a, b in runs_of(causes):
        if causes[a] < 0:
            frames, bounds = _native.frame(*bytes_and_offsets(batch.column(0).slice(done, b - a)))
            nowhere = np.full(b - a, NO_OFFSET)
            yield Piece(file.path, frames, bounds[:-1], nowhere, numbers[a:b], nowhere)
            done += b - a
        elif isinstance(error := errors[causes[a]], CorruptRecordError):
            yield Piece.lost(error, b - a)
        else:
            raise error
