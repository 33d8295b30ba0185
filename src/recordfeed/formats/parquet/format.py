"""Parquet's row in the registry. The rest of this folder is slow to import, so that is put off."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from recordfeed.core.damage import DamageLog
from recordfeed.core.options import ReadOptions, check_choice
from recordfeed.formats.format import FileWriter, Inventory, ReadFormat, WriteFormat, WriteOptions
from recordfeed.source.protocol import Source
from recordfeed.storage.files import File
from recordfeed.storage.output import Output

_CODECS = (None, "none", "snappy", "gzip", "brotli", "lz4", "zstd")


class Parquet(ReadFormat, WriteFormat):
    name, title, suffixes = "parquet", "Parquet", ("parquet", "pq")
    needs_schema = True

    def recognises(self, file: File, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    def open(self, files: Sequence[File], options: ReadOptions, damage: DamageLog) -> Source:
        from recordfeed.formats.parquet.source import open_parquet

        return open_parquet(files, options, damage)

    def open_stored(self, file: File, options: ReadOptions, damage: DamageLog) -> Source:
        from recordfeed.formats.parquet import catalog, source

        return source.ParquetSource(
            catalog.Catalog([catalog.ParquetPart(file, {})], options), damage
        )

    def compare_with_index(self, found: Inventory, path: str, options: ReadOptions) -> None:
        from recordfeed.formats.parquet.catalog import compare_with_saved

        compare_with_saved(found, options)

    def codec(self, options: WriteOptions) -> str:
        check_choice("compression", options.compression, _CODECS)
        if options.compression_level is not None:
            raise ValueError("compression_level does not apply to Parquet. Leave it out.")
        return options.compression or "snappy"

    def writer(
        self, output: Output, schema: pa.Schema | None, options: WriteOptions, threads: int
    ) -> FileWriter:
        from recordfeed.formats.parquet.writer import ParquetWriter

        return ParquetWriter(output, schema, self.codec(options))
