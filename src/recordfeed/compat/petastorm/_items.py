"""From stored rows to what a reader hands out: rows, batches or NGram windows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from recordfeed.compat.petastorm._field import ExtraField, warn_unused
from recordfeed.compat.petastorm._options import ReaderOptions
from recordfeed.compat.petastorm._store import Rows
from recordfeed.compat.petastorm._values import (
    batch_values,
    from_series,
    row_dicts,
    row_values,
    to_frame,
)
from recordfeed.compat.petastorm.ngram import NGram
from recordfeed.compat.petastorm.transform import transform_schema
from recordfeed.compat.petastorm.unischema import Unischema, check_names


class Items:
    """Decodes and transforms. Thread-safe.

    Attributes:
        fields: The stored fields to read.
        schema: The fields that come out.
    """

    def __init__(self, stored: Unischema, options: ReaderOptions) -> None:
        self._ngram, self._batched = options.ngram, options.is_batched_reader
        self._spec = spec = options.transform_spec
        self._func = spec and spec.func
        view = _view(stored, options.schema_fields)
        self.schema = transform_schema(view, spec) if spec else view
        if not self.schema.fields:
            raise ValueError("The TransformSpec leaves no field.")
        if self._ngram:
            check_names(self.schema, [self._ngram._timestamp.name], "After the transform, NGram")
        if not self._func:
            check_names(view, self.schema.fields, "With no func, the TransformSpec")
        # With no function to look at them, removed fields need not be read.
        self.fields = [view.fields[name] for name in (view if self._func else self.schema).fields]

    def make(self, rows: Rows) -> list[Any]:
        if self._batched:
            return self._batch(rows)
        columns = self._columns(rows)
        if self._ngram:
            return self._windows(self._ngram, dict(zip(self.schema.fields, columns, strict=True)))
        return _tuples(self.schema, columns)

    def _columns(self, rows: Rows) -> list[Any]:
        if not self._func:
            return [row_values(rows, field) for field in self.fields]
        results = [self._func(row) for row in row_dicts(rows, self.fields)]
        expected = self.schema.fields.keys()
        for number, result in enumerate(results):
            if not hasattr(result, "keys"):
                raise TypeError(f"The TransformSpec's func must return a dict, not {result!r}.")
            if result.keys() != expected:
                results[number] = {**result, **dict.fromkeys(self._dropped(result.keys()))}
        return [[result[name] for result in results] for name in expected]

    def _batch(self, rows: Rows) -> list[Any]:
        columns = {field.name: batch_values(rows, field.name) for field in self.fields}
        if self._func:
            frame = self._func(to_frame(columns))
            if not hasattr(frame, "columns"):
                raise TypeError(f"The TransformSpec's func must return a DataFrame: {frame!r}.")
            dropped = self._dropped(frame.columns)
            if not len(frame):
                return []
            columns = {
                name: np.full(len(frame), None) if name in dropped else from_series(frame[name])
                for name in self.schema.fields
            }
        return [self.schema.make_namedtuple(**columns)]

    def _dropped(self, names: Collection[str]) -> list[str]:
        """The extra fields that the function's result lacks. Any other mismatch is an error."""
        assert self._spec
        lacking = [field for name, field in self.schema.fields.items() if name not in names]
        dropped = [field.name for field in lacking if isinstance(field, ExtraField)]
        absent = [field.name for field in lacking if field.name not in dropped]
        removed = names if self._spec.selected_fields is not None else self._spec.removed_fields
        added = [name for name in names if name not in self.schema.fields and name not in removed]
        if absent or added:
            raise ValueError(
                f"What the TransformSpec's func returned lacks {absent} and adds {added}. Declare "
                "new fields in edit_fields, and dropped ones in removed_fields."
            )
        warn_unused(dropped, "are None, since the TransformSpec's func did not return them")
        return dropped

    def _windows(self, ngram: NGram, columns: dict[str, Any]) -> list[Any]:
        starts = ngram._starts(list(columns[ngram._timestamp.name]))
        steps = []
        for distance, offset in enumerate(ngram._offsets):
            schema = ngram.get_schema_at_timestep(self.schema, offset)
            values = [[columns[name][i + distance] for i in starts] for name in schema.fields]
            empty = [] if values else [schema.make_namedtuple()] * len(starts)
            steps.append(_tuples(schema, values) or empty)
        return [dict(zip(ngram._offsets, row, strict=True)) for row in zip(*steps, strict=True)]


def _view(stored: Unischema, wanted: Any) -> Unischema:
    if isinstance(wanted, NGram):
        wanted.resolve_regex_field_names(stored)
        wanted = [*wanted.get_field_names_at_all_timesteps(), wanted._timestamp]
    view = stored if wanted is None else stored.create_schema_view(wanted)
    if not view.fields:
        raise RuntimeError(f"schema_fields={wanted!r} matches none of {list(stored.fields)}.")
    return view


def _tuples(schema: Unischema, columns: Sequence[Iterable[Any]]) -> list[Any]:
    # As `_make` does, without a Python call for each row.
    return list(map(tuple.__new__, repeat(schema._get_namedtuple()), zip(*columns, strict=True)))
