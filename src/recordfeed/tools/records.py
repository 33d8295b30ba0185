"""Records in the form that is best for showing: images left encoded, and classes named."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.collate.rows import to_rows
from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place
from recordfeed.core.structs import Path
from recordfeed.dataset.dataset import Dataset
from recordfeed.decoders.image.decoder import Image
from recordfeed.source.block import Block
from recordfeed.source.metadata import labels
from recordfeed.source.protocol import PAYLOAD_SCHEMA, Projection
from recordfeed.source.stream import batches, field_path, good_rows, settle

# Features by name, or else a payload that is not an Example.
Record: TypeAlias = Mapping[str, Any] | bytes

_ROWS_AT_ONCE = 16


@dataclass(frozen=True)
class Label:
    number: int
    name: str

    def __str__(self) -> str:
        return f"{self.number} ({self.name})"


def first_records(dataset: Dataset, count: int | None) -> Iterator[Record]:
    """The first `count` records, or all. Those before any damage come before it is raised.

    Examples are parsed one by one with no schema, so this starts at once, and works on
    files that no schema fits.
    """
    source = dataset._source
    if not source.typed and dataset._columns is None and not source.options.strings:
        return map(parsed, islice(dataset.records(), count))
    return islice(_every_row(dataset), count)


def first_batches(dataset: Dataset, count: int | None) -> Iterator[pa.RecordBatch]:
    """The first `count` records, or all, in Arrow batches."""
    projection = dataset._projection(exact=count is None)
    with closing(batches(dataset._source, projection, min(count or 256, 256))) as stream:
        while count != 0 and (batch := next(stream, None)) is not None:
            yield (batch := batch[:count])
            count = None if count is None else count - len(batch)


def records_at(dataset: Dataset, numbers: Ints) -> Iterator[tuple[int, Place, Record]]:
    """The records with these ascending numbers, one in memory at a time."""
    rows = _Rows(dataset, dataset._projection(exact=True))
    reader = dataset._source.reader(rows.projection)
    for number in numbers.tolist():
        block = reader.load(np.array([number]))
        yield from ((number, block.locate(0), record) for record in rows.of(block))


def parsed(payload: bytes) -> Record:
    """An Example's features by name, with single values out of their lists; else `payload`."""
    try:
        features, lists = _native.parse_example(payload, strict=True)
    except ValueError:
        return payload
    record = {name: _single(values) for name, values in features.items()}
    for name, steps in lists.items():
        record[f"{name}[]" if name in features else name] = list(map(_single, steps))
    return dict(sorted(record.items()))


def _single(values: Any) -> Any:
    return values[0] if values is not None and len(values) == 1 else values


def _every_row(dataset: Dataset) -> Iterator[Record]:
    rows = _Rows(dataset, dataset._projection(exact=False))
    for block in dataset._source.stream(rows.projection):
        for start in range(0, len(block), _ROWS_AT_ONCE):
            yield from rows.of(block.slice(start, min(start + _ROWS_AT_ONCE, len(block))))


class _Rows:
    """Turns blocks into records. Arrays are decoded; images are not, as their headers say more."""

    def __init__(self, dataset: Dataset, projection: Projection) -> None:
        self.projection = projection
        self._damage = dataset._source.damage
        self._labels = [
            (field_path(name, projection.schema), names)
            for name, names in labels(projection.schema).items()
        ]
        self._decoders = {n: d for n, d in dataset._decoders.items() if not isinstance(d, Image)}

    def of(self, block: Block) -> Iterator[Record]:
        decoded = block.decode()

        def locate(row: int) -> Place:
            return block.locate(int(good_rows(decoded)[row]))

        for batch in settle(decoded, self._damage):
            for row in to_rows(batch, batch.schema.names, self._decoders, False, locate):
                if batch.schema == PAYLOAD_SCHEMA and row["record"] is not None:
                    yield row["record"]
                else:
                    for path, names in self._labels:
                        row = _named(row, path, names)
                    yield row


def _named(value: Any, path: Path, names: Sequence[str]) -> Any:
    if isinstance(value, list | np.ndarray):
        return [_named(item, path, names) for item in value]
    if isinstance(value, dict) and path:
        return value | {path[0]: _named(value[path[0]], path[1:], names)}
    is_class = isinstance(value, int | np.integer) and 0 <= value < len(names)
    return Label(int(value), names[value]) if is_class else value
