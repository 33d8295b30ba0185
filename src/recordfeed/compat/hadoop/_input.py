"""The input format, its splits and its record reader."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Self

from recordfeed.compat.hadoop._conf import INPUT, Conf, flag, read_options, size
from recordfeed.compat.hadoop._paths import input_files
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.core.remedies import restate, restating
from recordfeed.formats.frames import FRAMING
from recordfeed.formats.records.container import Part
from recordfeed.formats.records.indexing import TYPICAL_RATIO
from recordfeed.formats.records.source import RecordSource
from recordfeed.formats.tfrecord.format import TFRecord
from recordfeed.formats.tfrecord.sniff import codec_of_file
from recordfeed.source.stream import payloads
from recordfeed.storage.compression import Inflater
from recordfeed.storage.packed import BrokenStream
from recordfeed.storage.stores import stat

_BLOCK_BYTES = 128 << 20
# Hadoop lets a split be this much too long rather than leave a sliver.
_SLOP = 1.1
_LONGEST_MEMBER = 16 << 20
_REMEDIES = {
    "on_damage": 'Here, set "recordfeed.on.damage" to "skip" in the conf.',
    "retry_seconds": 'Here, "retry_seconds" is a key of "recordfeed.storage.options" in the conf.',
}


@dataclass(frozen=True)
class FileSplit:
    """`length` stored bytes of a file from `start`. It pickles.

    Those from `get_splits` begin on records. One made by hand stands for the records that begin
    in its range, which are found by search, as with `Dataset.partitions(exact=False)`.
    """

    path: str
    start: int
    length: int
    _part: Part | None = field(default=None, repr=False, compare=False)


class TFRecordFileInputFormat:
    """Each record is a key, as bytes, and the value is None. `conf` is a dict of Hadoop's keys."""

    @restating(_REMEDIES)
    def get_splits(self, conf: Conf) -> list[FileSplit]:
        """Splits that hold each record once, in order. Every file has at least one."""
        options = read_options(conf)
        most = size(conf, INPUT + "split.maxsize", 2**63 - 1)
        block = size(conf, "dfs.blocksize", _BLOCK_BYTES)
        limit = max(size(conf, INPUT + "split.minsize", 1), min(most, block), 1)
        if not (files := input_files(conf, options)):
            return []
        source = _source([Part(file) for file in files], options)
        groups = source.cut(limit, flag(conf, "recordfeed.split.exact", True))
        return list(_splits([part for group in groups for part in group], limit))

    def is_splitable(self, conf: Conf, path: str | os.PathLike[str]) -> bool:
        """True for a plain file, and for one that is compressed in short members or blocks."""
        file = stat(path, read_options(conf))
        if (codec := codec_of_file(file)) == "none":
            return True
        with closing(Inflater(file, codec)) as stream:
            with suppress(BrokenStream):  # it is the record reader that reports damage
                stream.skip(_LONGEST_MEMBER)
            return len(stream.members) > 1

    def create_record_reader(self, split: FileSplit, conf: Conf | None = None) -> RecordReader:
        return RecordReader(split, conf or {})


class RecordReader:
    """The records of one split. It is also a context manager, and iterates (key, None) pairs."""

    def __init__(self, split: FileSplit, conf: Conf) -> None:
        options = replace(read_options(conf), index=None)  # it is of all the splits together
        self._part = part = split._part or _searching(split, options)
        self._keys = payloads(_source([part], replace(options, threads=1)))  # a task has one core
        self._key: bytes | None = None
        self._failure: Exception | None = None
        self._taken = 0
        self._progress: float | None = None  # fixed once the reader has ended or closed
        self._is_closed = False
        self._expected = 0

    def next_key_value(self) -> bool:
        """Move to the next record; false at the end. Damage raises, after the good records."""
        if self._is_closed:
            raise ValueError(f"The reader of {self._part.file.path} is closed.")
        if self._failure:  # or a caller that tries again would take it for the end
            raise self._failure
        try:
            self._key = key = next(self._keys, None)
        except Exception as error:
            restate(error, _REMEDIES)
            self._key, self._failure = None, error
            raise
        if key is None:
            self._progress = 1.0
            return False
        self._taken += len(key) + FRAMING
        return True

    def get_current_key(self) -> bytes | None:
        return self._key

    def get_current_value(self) -> None:
        return None

    def get_progress(self) -> float:
        """From 0 to 1. It is an estimate in the last split of a compressed file."""
        if self._progress is not None:
            return self._progress
        self._expected = self._expected or max(_unpacked_size(self._part), 1)
        return min(self._taken / self._expected, 1.0)

    def close(self) -> None:
        self._is_closed = True
        self._keys = iter(())  # which ends the read

    def __iter__(self) -> Iterator[tuple[bytes, None]]:
        while self.next_key_value() and self._key is not None:
            yield self._key, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _source(parts: list[Part], options: ReadOptions) -> RecordSource:
    return RecordSource(TFRecord(), parts, options, DamageLog(options.skip), raw=True)


def _splits(parts: list[Part], limit: int) -> Iterator[FileSplit]:
    starts = [part.entrance for part in parts]
    for number, (part, start) in enumerate(zip(parts, starts, strict=True)):
        file = part.file
        if file.size > limit * _SLOP:
            stop = file.size if part.stop is None else starts[number + 1]
            yield FileSplit(file.path, start, stop - start, part)
        elif not part.start:
            yield FileSplit(file.path, 0, file.size, Part(file))


def _searching(split: FileSplit, options: ReadOptions) -> Part:
    file, stop = stat(split.path, options), split.start + split.length
    if split.start < 0 or split.length < 0:
        raise ValueError(f"{split} has a negative start or length.")
    if not split.start and stop >= file.size:
        return Part(file)
    if codec_of_file(file) != "none":
        raise FormatError(f"{file.path} is compressed, so only get_splits can cut it.")
    start, first = min(split.start, file.size), None if split.start else 0
    return Part(file, start, stop if stop < file.size else None, first=first, searches=True)


def _unpacked_size(part: Part) -> int:
    if part.stop is not None:
        return part.stop - part.start
    return part.size * (1 if codec_of_file(part.file) == "none" else TYPICAL_RATIO)
