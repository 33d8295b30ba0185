"""A drop-in for `torch_xla.utils.tf_record_reader`, which torch_xla removed in 2.1."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch

from recordfeed import _native
from recordfeed.compat._payloads import as_piece, decode
from recordfeed.core.arrow import bytes_and_offsets, to_numpy
from recordfeed.core.errors import CorruptRecordError, Error
from recordfeed.formats.example.schema import ColumnSpec
from recordfeed.formats.example.survey import Survey
from recordfeed.formats.tfrecord.reader import RecordReader
from recordfeed.storage.urls import redact

__all__ = ["ReadError", "TfRecordReader"]

Example: TypeAlias = dict[str, Any]

# Decoding many records at once is up to half as fast again as parsing each.
_AHEAD_RECORDS = 1024
_AHEAD_BYTES = 1 << 20
_LARGE_RECORD_BYTES = 16 << 10  # above this, decoding many at once only adds copies
_SHARED_BYTES = 8 << 10  # the most memory that one small tensor keeps alive


class ReadError(Error, RuntimeError):
    """Raised wherever torch_xla raised a `RuntimeError`."""


class TfRecordReader:
    """Reads one TFRecord file, as payloads or as dicts of tensors.

    >>> reader = TfRecordReader("train.tfrecord", transforms={"text": "STR"})
    >>> while (example := reader.read_example()) is not None: ...

    Args:
        path: A path or URL.
        compression: "GZIP", "ZLIB" or "SNAPPY". With anything else it is told from the content.
        buffer_size: Taken and ignored.
        transforms: For each feature, a callable that gets its value, or "STR" to get a string.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        compression: str = "",
        buffer_size: int = 16 * 1024 * 1024,
        transforms: Mapping[str, Callable[[Any], Any] | str | None] | None = None,
    ) -> None:
        self._path = redact(os.fsdecode(path))
        self._transforms = transforms
        self._payloads: deque[bytes] = deque()
        self._examples: Iterator[Example] = iter(())  # empty, or one for each payload
        try:
            codec = compression if compression in ("GZIP", "ZLIB", "SNAPPY") else None
            self._reader = RecordReader(path, compression=codec)
        except (Error, OSError) as error:
            raise ReadError(f"Cannot open {self._path}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Example]:
        return iter(self.read_example, None)

    def close(self) -> None:
        self._payloads.clear()
        self._examples = iter(())
        self._reader.close()

    def read_record(self) -> bytes | None:
        """The next payload, or None at the end of the file."""
        if not self._payloads:
            return self._read()
        next(self._examples, None)
        return self._payloads.popleft()

    def read_example(self) -> Example | None:
        """The next record's features, or None at the end of the file.

        Numbers come as 1-D float32 or int64 tensors. One bytes value comes as a 1-D int8
        tensor, and any other number of them as a list of such tensors.
        """
        if not self._payloads and not self._read_ahead():
            return None
        payload, example = self._payloads.popleft(), next(self._examples, None)
        if example is None:
            example = self._parse(payload)
        for name, transform in self._transforms.items() if self._transforms else ():
            if transform is not None and name in example:
                example[name] = _transformed(example[name], transform)
        return example

    def _read(self) -> bytes | None:
        try:
            return self._reader.read()
        except CorruptRecordError as error:
            message = f"{self._path} offset {error.offset}: the record {error.reason}"
            raise ReadError(message) from error
        except (Error, OSError) as error:
            raise ReadError(f"{self._path} offset {self._reader.offset}: {error}") from error

    def _read_ahead(self) -> bool:
        payloads: list[bytes] = []
        size = 0
        try:
            while len(payloads) < _AHEAD_RECORDS and size < _AHEAD_BYTES:
                if (payload := self._read()) is None:
                    break
                payloads.append(payload)
                size += len(payload)
        except ReadError:
            if not payloads:  # otherwise it comes again once these are used up
                raise
        is_worth_it = len(payloads) > 1 and size <= _LARGE_RECORD_BYTES * len(payloads)
        self._examples = _decode_alike(payloads) if is_worth_it else iter(())
        self._payloads.extend(payloads)
        return bool(payloads)

    def _parse(self, payload: bytes) -> Example:
        try:
            features, _ = _native.parse_example(payload)
        except ValueError:
            raise ReadError(f"Unable to parse TF example from {self._path}") from None
        example: Example = {}
        for name, values in features.items():
            if values is None:
                raise ReadError(f"Unknown data type from {self._path}: {name!r} has no kind")
            if isinstance(values, list):
                tensors = [_own(np.frombuffer(value, np.int8)) for value in values]
                example[name] = tensors[0] if len(tensors) == 1 else tensors
            else:
                example[name] = _own(values)
        return example


def _transformed(value: Any, transform: Callable[[Any], Any] | str) -> Any:
    if callable(transform):
        return transform(value)
    if transform != "STR":
        raise ReadError(f"Invalid transform: {transform}")
    if isinstance(value, list):
        return [_transformed(item, transform) for item in value]
    return value.numpy().tobytes().decode()


def _decode_alike(payloads: Sequence[bytes]) -> Iterator[Example]:
    """Every record if all have the same features with the same kinds, and otherwise none.

    Columns cannot tell an absent feature from a kindless one, which must raise. Tensors are made
    only as each record is asked for: thousands at once would set off the garbage collector, which
    then takes most of the time.
    """
    piece = as_piece(payloads)
    survey, _ = Survey.of(piece, check_crc=False)
    features = [feature for feature in survey.features.values() if not feature.is_list]
    if not features or len(survey.features) > _native.MAX_FEATURES:
        return
    if any(len(f.kinds) != 1 or f.present != len(payloads) for f in features):
        return
    columns = [ColumnSpec(f.name, next(iter(f.kinds)), "list") for f in features]
    batch, faults = decode(piece, tuple(columns))
    if not faults:
        names = [column.feature for column in columns]
        for row in zip(*map(_tensors, batch.columns), strict=True):
            yield dict(zip(names, row, strict=True))


def _tensors(lists: pa.ListArray) -> Iterator[Any]:
    offsets = to_numpy(lists.offsets)
    if not pa.types.is_large_binary(lists.type.value_type):
        return _cut(to_numpy(lists.values), offsets)
    data, starts = bytes_and_offsets(lists.values)
    tensors = _cut(data.view(np.int8), starts)
    counts = np.diff(offsets).tolist()
    return (next(tensors) if count == 1 else list(islice(tensors, count)) for count in counts)


def _cut(values: npt.NDArray[Any], offsets: npt.NDArray[Any]) -> Iterator[Any]:
    """A tensor with a storage of its own for each stretch of `values`."""
    counts = offsets[1:] - offsets[:-1]
    if 0 < values.nbytes <= _SHARED_BYTES and (counts == counts[0]).all():
        return map(torch.from_numpy, values.reshape(len(counts), -1).copy())
    return (_own(values[start:stop]) for start, stop in pairwise(offsets.tolist()))


def _own(values: npt.NDArray[Any]) -> Any:
    return torch.from_numpy(values.copy())
