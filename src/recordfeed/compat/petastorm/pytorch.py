"""Loaders that give a reader's rows as dicts of PyTorch tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain, compress, islice, repeat
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import default_collate

from recordfeed.compat.petastorm import _batching
from recordfeed.compat.petastorm._batching import Columns
from recordfeed.compat.petastorm._field import ExtraField, warn_unused
from recordfeed.core.arrays import objects
from recordfeed.core.options import check_count
from recordfeed.core.warn import warn

__all__ = ["BatchedDataLoader", "DataLoader", "InMemBatchedDataLoader", "decimal_friendly_collate"]

_WIDER = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64, np.dtype(bool): np.uint8}
_REMEDY = "Change it in a TransformSpec, or leave it out with schema_fields."


def decimal_friendly_collate(batch: Sequence[Any]) -> Any:
    """PyTorch's default collation, except that Decimals, like strings, are left as they are."""
    first = batch[0]
    if isinstance(first, Decimal | str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: decimal_friendly_collate([row[key] for row in batch]) for key in first}
    if isinstance(first, Sequence):
        return [decimal_friendly_collate(column) for column in zip(*batch, strict=True)]
    return default_collate(batch)


class _Loader:
    def __init__(self, reader: Any, batch_size: int) -> None:
        check_count("batch_size", batch_size)
        self.reader = reader
        self.batch_size = batch_size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.reader.stop()
        self.reader.join()


class _StreamingLoader(_Loader, ABC):
    def __init__(self, reader: Any, batch_size: int, shuffling_queue_capacity: int) -> None:
        super().__init__(reader, batch_size)
        check_count("shuffling_queue_capacity", shuffling_queue_capacity, 0)
        self.shuffling_queue_capacity = shuffling_queue_capacity
        self._pass: Iterator[Columns] | None = None
        self._has_ended = False  # for a reader of the user's own, which need not say so

    @abstractmethod
    def _parts(self) -> Iterator[Columns]: ...

    @abstractmethod
    def _finish(self, batch: Columns) -> Any: ...

    def __iter__(self) -> Iterator[Any]:
        """Go on with an unfinished pass, whose buffer would else be lost, or start a new one."""
        if self._pass is None:
            if getattr(self.reader, "last_row_consumed", self._has_ended):
                self.reader.reset()
            self._has_ended = False
            capacity, key = self.shuffling_queue_capacity, _batching.key_of(self.reader)
            self._pass = _batching.rebatch(self._parts(), self.batch_size, capacity, key)
        try:
            for batch in self._pass:
                yield self._finish(batch)
        except GeneratorExit:
            raise
        except BaseException:
            self._pass = None
            raise
        self._pass, self._has_ended = None, True


class DataLoader(_StreamingLoader):
    """Gives `collate_fn` of each `batch_size` rows, as dicts. The last batch may be short.

        with DataLoader(make_reader(url), batch_size=64) as loader:
            for batch in loader: ...

    A new pass resets the reader, and leaving the `with` block stops it. About
    `shuffling_queue_capacity` rows are shuffled together, by the reader's seed. Arrays of uint16
    become int32, of uint32 int64, and booleans uint8.
    """

    def __init__(
        self,
        reader: Any,
        batch_size: int = 1,
        collate_fn: Callable[[list[Any]], Any] = decimal_friendly_collate,
        shuffling_queue_capacity: int = 0,
    ) -> None:
        super().__init__(reader, batch_size, shuffling_queue_capacity)
        self.collate_fn = collate_fn

    def _parts(self) -> Iterator[Columns]:
        names, items = _usable(self.reader, _has_null)
        if self.reader.batched_output:
            parts: Any = (zip(*map(_widened, batch), strict=True) for batch in items)
        else:
            parts = _batching.take(items, repeat(self.batch_size))
        for part in parts:
            yield {"rows": objects([_as_dict(names, row) for row in part])}

    def _finish(self, batch: Columns) -> Any:
        return self.collate_fn(batch["rows"].tolist())


class BatchedDataLoader(_StreamingLoader):
    """As `DataLoader`, but column by column, which is far faster over `make_batch_reader`.

    `transform_fn` turns each column's array into what is given, by default a tensor.
    """

    def __init__(
        self,
        reader: Any,
        batch_size: int = 1,
        transform_fn: Callable[[Any], Any] | None = None,
        shuffling_queue_capacity: int = 0,
    ) -> None:
        super().__init__(reader, batch_size, shuffling_queue_capacity)
        self.transform_fn = transform_fn or torch.as_tensor

    def _parts(self) -> Iterator[Columns]:
        return _columns(self.reader, self.batch_size)

    def _finish(self, batch: Columns) -> Any:
        return {name: self.transform_fn(values) for name, values in batch.items()}


class InMemBatchedDataLoader(_Loader):
    """Loads up to `rows_capacity` rows, stops the reader, and gives `num_epochs` epochs of them.

    It warns if a reader that is not endless has more. With `shuffle`, each epoch has its own order.
    """

    def __init__(
        self,
        reader: Any,
        batch_size: int = 1,
        transform_fn: Callable[[Any], Any] | None = None,
        num_epochs: int = 1,
        seed: int = 0,
        rows_capacity: int = 1024,
        shuffle: bool = False,
    ) -> None:
        super().__init__(reader, batch_size)
        check_count("num_epochs", num_epochs)
        check_count("rows_capacity", rows_capacity)
        self._epochs, self._seed, self._shuffle = num_epochs, seed, shuffle
        with self:
            ahead = _batching.rebatch(_columns(reader, 256), rows_capacity + 1, 0, "")
            loaded = next(ahead, {})
        count = _batching.length(loaded) if loaded else 0
        if count > rows_capacity and getattr(reader, "num_epochs", 1) is not None:
            warn(f"Only the first {rows_capacity} rows are used. Raise rows_capacity for all.")
        self._count = min(count, rows_capacity)
        convert = transform_fn or torch.as_tensor
        self._tensors = {name: convert(values[: self._count]) for name, values in loaded.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for epoch in range(self._epochs):
            order = np.arange(self._count)
            if self._shuffle and self._count:
                order = _batching.shuffled(self._count, self._seed, epoch)
            for start in range(0, self._count, self.batch_size):
                yield _batching.pick(self._tensors, order[start : start + self.batch_size])


def _columns(reader: Any, size: int) -> Iterator[Columns]:
    if reader.ngram:
        raise TypeError("NGram windows need DataLoader.")
    names, items = _usable(reader, _is_not_numbers)
    if reader.batched_output:
        yield from (_as_dict(names, batch) for batch in items)
        return
    for rows in _batching.take(items, repeat(size)):
        yield _as_dict(names, list(map(_stacked, names, zip(*rows, strict=True))))


def _usable(reader: Any, is_unfit: Callable[[Any], bool]) -> tuple[list[str], Iterator[Any]]:
    """The names and the items, without the extra fields that are unfit in the first item."""
    fields = reader.schema.fields
    is_extra = [isinstance(field, ExtraField) for field in fields.values()]
    if not any(is_extra) or reader.ngram or not (head := list(islice(reader, 1))):
        return list(fields), reader
    keep = [not (extra and is_unfit(v)) for extra, v in zip(is_extra, head[0], strict=True)]
    if all(keep) or not any(keep):
        return list(fields), chain(head, reader)
    names = list(compress(fields, keep))
    unused = [name for name in fields if name not in names]
    warn_unused(unused, "are not in the batches, since a tensor cannot hold them")
    return names, (tuple(compress(item, keep)) for item in chain(head, reader))


def _has_null(value: Any) -> bool:
    is_objects = isinstance(value, np.ndarray) and value.dtype.hasobject
    return any(cell is None for cell in (value.flat if is_objects else [value]))


def _is_not_numbers(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind not in "biufc"
    except ValueError:  # lists of several lengths
        return True


def _stacked(name: str, cells: Sequence[Any]) -> Any:
    try:
        return np.array(cells)
    except ValueError:
        raise TypeError(f"Field {name!r} varies in shape or has a null. {_REMEDY}") from None


def _as_dict(names: Sequence[str], row: Any) -> dict[Any, Any]:
    if isinstance(row, dict):
        return {offset: _as_dict(step._fields, step) for offset, step in row.items()}
    values = dict(zip(names, map(_widened, row), strict=True))
    for name, value in values.items():
        if value is None or (isinstance(value, np.ndarray) and value.dtype.kind in "OSU"):
            found = "a null" if value is None else "strings, nulls or lists of several lengths"
            raise TypeError(f"Field {name!r} holds {found}, which a tensor cannot. {_REMEDY}")
    return values


def _widened(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.bool_) and value.dtype in _WIDER:
        return value.astype(_WIDER[value.dtype])
    return value
