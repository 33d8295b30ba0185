"""Bagz's row in the registry, and its writer."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from functools import cache, partial
from operator import call

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import bytes_and_offsets
from recordfeed.core.options import ReadOptions, check_choice
from recordfeed.core.pool import ordered_map
from recordfeed.formats.bagz.bag import LIMITS_AT_ONCE, Bag, is_bag_name
from recordfeed.formats.format import WriteOptions
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.container import Job, Loader, Part
from recordfeed.formats.records.format import RecordFormat
from recordfeed.formats.records.index import Index
from recordfeed.storage.codecs import suffixes_of
from recordfeed.storage.files import File
from recordfeed.storage.output import Output
from recordfeed.storage.urls import beside
from recordfeed.storage.zstd import compress_each


class Bagz(RecordFormat):
    name, title, suffixes = "bagz", "Bagz", ("bagz",)
    has_checksums = False

    def recognises(self, file: File, head: bytes) -> bool:
        return is_bag_name(file.path)

    def codec_of(self, file: File, options: ReadOptions) -> str:
        is_packed = suffixes_of(file.path)[0] == "bagz" and options.compression != "none"
        return "zstd" if is_packed else "none"

    def companions(self, files: Sequence[File]) -> set[str]:
        return {beside(file.path, f"limits.{file.name}") for file in files}

    def scan(self, part: Part, options: ReadOptions) -> Generator[Piece, None, None]:
        bag, first = self._bag(part, options), part.first or 0
        if part.stop is None and (lost := bag.damage()):
            yield lost
            return
        stop = bag.count if part.stop is None else first + (part.count or 0)
        firsts = range(first, stop, LIMITS_AT_ONCE)
        reads = (r for n in firsts for r in bag.reads(np.arange(n, min(n + LIMITS_AT_ONCE, stop))))
        for pieces in ordered_map(call, (job for r in reads for job in r()), options.workers):
            yield from pieces

    def loader(
        self, parts: Sequence[Part], index: Index, options: ReadOptions, random: bool
    ) -> Loader:
        bag_of = cache(lambda part: self._bag(parts[part], options))

        def load(read: partial[list[Job]]) -> list[Piece]:
            return [piece for job in read() for piece in job()]

        return lambda part, records: [
            partial(load, read) for read in bag_of(part).reads(records + (parts[part].first or 0))
        ]

    def cut(self, part: Part, index: Index, number: int, limit: int) -> Iterator[tuple[Part, int]]:
        count = part.count or 0
        cuts = min(-(-part.size // limit), count)
        for n in range(cuts):  # only the numbers say which records; the offsets give a size
            start, stop = (part.start + part.size * at // cuts for at in (n, n + 1))
            first, last = ((part.first or 0) + count * at // cuts for at in (n, n + 1))
            yield Part(part.file, start, stop, first=first, count=last - first), stop - start

    def _bag(self, part: Part, options: ReadOptions) -> Bag:
        return Bag(part.file, self.codec_of(part.file, options) != "none")

    def codec(self, options: WriteOptions) -> str:
        check_choice("compression", options.compression, (None, "none", "zstd"))
        suffix, outer = suffixes_of(options.path)
        if outer:
            raise ValueError(f"Bagz is not compressed as a whole. Take .{outer} off the name.")
        return options.compression or ("zstd" if suffix == "bagz" else "none")

    def suffix(self, codec: str) -> str:
        return ".bag" if codec == "none" else ".bagz"

    def writer(
        self, output: Output, schema: pa.Schema | None, options: WriteOptions, threads: int
    ) -> _Writer:
        is_plain = self.codec(options) == "none"
        return _Writer(output, None if is_plain else options.compression_level or 3)


class _Writer:
    def __init__(self, output: Output, level: int | None) -> None:
        self._output, self._level = output, level
        self._limits: list[Ints] = []

    def write_batch(self, frames: pa.LargeBinaryArray) -> None:
        data, offsets = bytes_and_offsets(frames)
        records = list(_native.iter_payloads([data], offsets[:-1]))
        stored, sizes = compress_each(records, self._level)
        self._limits.append(self._output.tell() + np.cumsum(sizes, dtype="<i8"))
        self._output.write(stored)

    def close(self) -> None:
        while self._limits:
            self._output.write(self._limits.pop(0))
