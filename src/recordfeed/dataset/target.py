"""Where and how to write: the options of `rf.write` and `rf.Writer`, checked once."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from recordfeed.core.cores import usable_cores
from recordfeed.core.options import check_choice, check_count, codec_named
from recordfeed.dataset.shard_writer import FormatWriter, ShardWriter
from recordfeed.formats.writer import StreamWriter
from recordfeed.storage.codecs import codec_for_name
from recordfeed.storage.output import Output
from recordfeed.storage.patterns import shard_names
from recordfeed.storage.urls import redact

_FORMATS = {"parquet": "parquet", "pq": "parquet", "jsonl": "jsonl", "ndjson": "jsonl"}
_OTHER_FORMATS = {"arrow", "avro", "csv", "feather", "h5", "json", "npy", "npz", "orc", "tsv"}
_OTHER_CODECS = {"br", "bz2", "lz4", "snappy", "xz", "zip", "zst", "zstd"}
_PARQUET_CODECS = (None, "none", "snappy", "gzip", "brotli", "lz4", "zstd")


@dataclass(frozen=True)
class Target:
    """See `rf.write` for the meaning of each field."""

    path: str
    format: str | None = None
    compression: str | None = None
    compression_level: int | None = None
    raw: bool | None = None
    threads: int | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "compression", codec_named(self.compression))
        check_choice("format", self.format, (None, "tfrecord", "parquet", "jsonl"))
        check_choice("raw", self.raw, (None, True, False))
        check_choice("compression_level", self.compression_level, (None, *range(10)))
        if self.threads is not None:
            check_count("threads", self.threads)
        if self.file_format == "parquet":
            check_choice("compression", self.compression, _PARQUET_CODECS)
            if self.compression_level is not None:
                raise ValueError("compression_level applies to TFRecord and JSON Lines only.")
            return
        check_choice("compression", self.compression, (None, "none", "gzip", "zlib"))
        if self.compression is None and self._suffixes[0] in _OTHER_CODECS:
            raise ValueError(
                f"{redact(self.path)}: .{self._suffixes[0]} is not a compression that recordfeed "
                "writes. End the name in .gz or .zlib, or pass compression=."
            )

    @property
    def file_format(self) -> str:
        if self.format:
            return self.format
        last, before = self._suffixes
        suffix = before if last in _OTHER_CODECS or codec_for_name(self.path) != "none" else last
        if suffix in _OTHER_FORMATS:
            raise ValueError(
                f"{redact(self.path)}: .{suffix} is not a format that recordfeed writes. "
                "End the name in .tfrecord, .parquet or .jsonl, or pass format=."
            )
        return _FORMATS.get(suffix, "tfrecord")

    @property
    def names(self) -> list[str]:
        return shard_names(self.path)

    @property
    def workers(self) -> int:
        return self.threads or usable_cores()

    def open(self, length: int | None = None, schema: pa.Schema | None = None) -> ShardWriter:
        """Start the files. Parquet takes batches of `schema`, and the others encoded records."""
        is_parquet = self.file_format == "parquet"

        def start(output: Output, alone: bool) -> FormatWriter:
            if is_parquet:
                from recordfeed.formats.parquet.writer import ParquetWriter

                return ParquetWriter(output, schema, compression=self.compression)
            codec = self.compression or codec_for_name(self.path)
            return StreamWriter(output, codec, self.compression_level, self.workers * alone)

        return ShardWriter(self.names, start, length, self.workers, self.storage_options)

    @property
    def _suffixes(self) -> list[str]:
        """The name's last two suffixes, last first, leaving aside any shard number."""
        name = re.sub(r"@\d+|-\d+-of-\d+", "", os.path.basename(redact(self.path))).lower()
        return [*reversed(name.split(".")[1:]), "", ""][:2]
