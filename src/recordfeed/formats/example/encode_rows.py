"""Dicts and payloads to framed records: checked one at a time, and encoded many at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import bounds_of
from recordfeed.core.errors import SchemaError
from recordfeed.formats.example.cells import to_cell
from recordfeed.formats.example.encode import encode_columns, frame_bytes
from recordfeed.formats.example.rules import EMPTY, FeatureLog, Form, too_large
from recordfeed.formats.example.scalars import Scalars
from recordfeed.formats.example.schema import Kind

if TYPE_CHECKING:
    from recordfeed._native import _Column, _Level

_BATCH_BYTES = 1 << 20
_BATCH_CELLS = 1 << 17  # rows times columns, which is what sparse keys cost the encoder
_WAIT_BYTES = 64 << 20  # how far to look ahead for the type of a feature that began as `[]`
_ENTRY_BYTES = 48  # the most that framing one key and its value adds to a record
_MAX_LAYOUTS = 8  # each adds its own columns, so rows that vary more take the general path


class RowEncoder:
    """Collects records. `add` either takes one whole or raises and leaves the rest as they were."""

    def __init__(self, log: FeatureLog) -> None:
        self._log = log
        self._features: dict[str, dict[int, Any]] = {}  # name, then row number, to cell
        self._layouts: dict[tuple[tuple[str, ...], tuple[type, ...]], Scalars] = {}
        self._payloads: dict[int, bytes] = {}
        self._untyped: set[str] = set()
        self._rows = 0
        self._size = 0

    def __len__(self) -> int:
        return self._rows

    @property
    def full(self) -> bool:
        """Whether it is time to call `take`."""
        cells = self._rows * len(self._features)
        if self._size < _BATCH_BYTES and cells < _BATCH_CELLS:
            return False
        return not self._untyped or self._size >= _WAIT_BYTES or cells >= 8 * _BATCH_CELLS

    def add(self, record: Mapping[str, Any] | bytes) -> None:
        if isinstance(record, bytes):
            if len(record) > _native.MAX_RECORD_BYTES:
                raise too_large("This payload")
            self._payloads[self._rows] = record
            self._size += len(record) + _ENTRY_BYTES
        else:
            try:
                self._size += self._add_row(record)
            except BaseException:
                self._drop_row()
                raise
        self._rows += 1

    def take(self) -> pa.LargeBinaryArray:
        """The frames of all that was added since the last call."""
        features, payloads, rows = self._features, self._payloads, self._rows
        if len(payloads) == rows:
            frames = frame_bytes(list(payloads.values()))
        else:
            frames = encode_columns([*map(self._column, features), *self._packed_columns()], rows)
            if payloads:
                order = np.arange(rows)
                order[list(payloads)] = np.arange(rows, rows + len(payloads))
                both = pa.concat_arrays([frames, frame_bytes(list(payloads.values()))])
                frames = both.take(order)
        self._features, self._payloads, self._untyped = {}, {}, set()
        self._rows = self._size = 0
        return frames

    def _add_row(self, row: Mapping[str, Any]) -> int:
        values = tuple(row.values())
        layout = tuple(row), tuple(map(type, values))
        scalars = self._layouts.get(layout)
        packed = scalars.pack(values) if scalars else None
        size = _ENTRY_BYTES * (len(row) + 1)
        learnt: list[tuple[str, Form]] = []
        for name in scalars.others if scalars and packed else row:
            if (value := row[name]) is not None:
                size += self._add_value(name, value, learnt)
        if size > _native.MAX_RECORD_BYTES:
            raise too_large("This row")
        for name, form in learnt:
            self._learn(name, form)
        if scalars and packed:
            scalars.rows.append(self._rows)
            scalars.packed.append(packed)
        elif not scalars and len(self._layouts) < _MAX_LAYOUTS:
            self._layouts[layout] = Scalars(*layout, self._log)
        return size

    def _add_value(self, name: str, value: Any, learnt: list[tuple[str, Form]]) -> int:
        cells = self._features.get(name)
        if cells is None:
            _check_name(name)
            cells = self._features[name] = {}
        form, cells[self._rows], size = to_cell(name, value, self._log)
        if form != self._log.forms.get(name) or form.kind == "none":
            learnt.append((name, self._log.merged(name, form)))
        return size + len(name)

    def _learn(self, name: str, form: Form) -> None:
        self._log.forms[name] = form
        if form.kind == "none" and not self._log.has_warned("kindless", name):
            self._untyped.add(name)
        else:
            self._untyped.discard(name)

    def _drop_row(self) -> None:
        for name, cells in list(self._features.items()):
            cells.pop(self._rows, None)
            if not cells:
                del self._features[name]

    def _packed_columns(self) -> Iterator[_Column]:
        """A name may come again here, or among the other columns, but never for the same row."""
        for layout, scalars in list(self._layouts.items()):
            if not scalars.rows:
                del self._layouts[layout]  # to make room for one that is in use
                continue
            levels = [_level(self._rows, scalars.rows, 1)]
            for name, values in scalars.columns():
                yield name, self._log.forms[name].kind, levels, values.view(np.uint8), None
            scalars.rows, scalars.packed = [], []

    def _column(self, name: str) -> _Column:
        form = self._log.forms.get(name, EMPTY)
        if form.kind == "none":
            self._log.warn_kindless(name)
        present = self._features[name]
        rows, cells = list(present), list(present.values())
        levels = []
        count = self._rows
        if form.levels == 2:
            levels.append(_level(count, rows, list(map(len, cells))))
            steps = list(chain.from_iterable(cells))
            rows = [number for number, step in enumerate(steps) if step is not None]
            cells, count = [steps[number] for number in rows], len(steps)
        counts, values = _values(form.kind, cells)
        levels.append(_level(count, rows, counts))
        if form.kind == "bytes":
            return name, form.kind, levels, b"".join(values), bounds_of(list(map(len, values)))
        return name, form.kind, levels, values.view(np.uint8), None


def _check_name(name: object) -> None:
    if not isinstance(name, str) or any("\ud800" <= letter <= "\udfff" for letter in name):
        raise SchemaError(f"A feature's name must be a string of valid Unicode, not {name!r}.")


def _level(size: int, rows: list[int], counts: list[int] | int) -> _Level:
    """The validity and offsets of `size` lists, of which only `rows` are present."""
    where = slice(None) if len(rows) == size else np.array(rows, np.int64)
    valid, lengths = np.zeros(size, np.bool_), np.zeros(size, np.int64)
    valid[where], lengths[where] = True, counts
    return valid, bounds_of(lengths)


def _values(kind: Kind, cells: list[Any]) -> tuple[list[int] | int, Any]:
    """The number of values in each cell, and all the values end to end."""
    dtype = np.float32 if kind == "float" else np.int64
    if set(map(type, cells)) <= {int, float, bytes}:
        return 1, cells if kind == "bytes" else np.array(cells, dtype)
    lists = [cell if isinstance(cell, list | np.ndarray) else [cell] for cell in cells]
    counts = list(map(len, lists))
    if kind == "bytes":
        return counts, list(chain.from_iterable(lists))
    return counts, np.concatenate([np.asarray(values, dtype) for values in lists])
