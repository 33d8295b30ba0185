"""Struct fields with a decoder or an option of their own.

Each is lifted out as a column "a/b", converted as any column is, and put back in its struct.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from recordfeed.collate.columns import NO_FILL, Rule, field_rule
from recordfeed.collate.ragged import Ragged
from recordfeed.core.arrow import is_list
from recordfeed.core.structs import Path, field_values, fields_of, in_lists, path_of, walk
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.fields import FieldDecoders

_ADDED = re.compile(r"_mask|_length(_\d+)?")


class Lifted:
    """The fields that have decoders, and those among `named`. It is false if there are none.

    Attributes:
        paths: The column and then the fields, by each lifted name. Inner ones come first.
        columns: The given ones, and the lifted ones.
        decoders: For those.
    """

    def __init__(
        self,
        schema: pa.Schema,
        columns: Sequence[str],
        decoders: Mapping[str, Decoder],
        named: Iterable[str] = (),
    ) -> None:
        self.decoders, paths = dict(decoders), []
        for name, decoder in decoders.items():
            if isinstance(decoder, FieldDecoders):
                del self.decoders[name]
                within = decoder.within(schema.field(name).type) if name in columns else {}
                for path, own in within.items():
                    paths.append((name, *path))
                    self.decoders["/".join(paths[-1])] = own
        for path in filter(None, (path_of(name, schema) for name in named if "/" in str(name))):
            above = ["/".join(path[:size]) for size in range(1, len(path))]
            if above and path[0] in columns and self.decoders.keys().isdisjoint(above):
                paths.append(path)
        self.paths = {"/".join(path): path for path in sorted(paths, key=len, reverse=True)}
        self.columns = [*columns, *self.paths]
        self._schema = schema

    def __bool__(self) -> bool:
        return bool(self.paths)

    @property
    def schema(self) -> pa.Schema:
        """That of what `lift` gives."""
        empty = {field.name: pa.nulls(0, field.type) for field in self._schema}
        return self.lift(pa.record_batch(empty)).schema

    def inherited(self, rules: Mapping[str, Rule]) -> dict[str, Rule]:
        """The rules, with a struct's `fill` and `mask` passed on to its lifted fields."""
        rules = dict(rules)
        for name, (column, *fields) in reversed(self.paths.items()):
            kinds, own, outer = dict(walk(self._schema.field(column).type)), rules[name], Rule()
            for size, field in enumerate(fields):
                given = rules.get("/".join((column, *fields[:size])), outer)
                fill = outer.fill if given.fill is NO_FILL else given.fill
                outer = field_rule(Rule(None, fill, outer.masked or given.masked), field)
                if _varies(kinds[tuple(fields[:size])]):
                    if own.masked or own.pad:
                        raise ValueError(
                            f"{name!r} lies in a list, and mask and pad are for a row's own "
                            "value. Use fill for its nulls."
                        )
                    outer = Rule(None, outer.fill)
            if own.fill is NO_FILL and not own.pad:
                rules[name] = replace(own, fill=outer.fill, masked=own.masked or outer.masked)
        return rules

    def lift(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with the fields as columns, and empty structs in their places."""
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, (column, *fields) in self.paths.items():
            arrays[name] = _taken(arrays[column], tuple(fields))
            arrays[column] = in_lists(arrays[column], partial(_emptied, tuple(fields)))
        return pa.record_batch(arrays)

    def into_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        for name, (*outer, field) in reversed(self.paths.items()):
            struct, values = batch, batch.pop(name)
            for key in outer:
                struct = struct[key]
                while isinstance(struct, Ragged):
                    struct, values = struct.values, values.values
            struct[field] = values
            for key in [k for k in batch if k.startswith(name) and k not in self.columns]:
                if _ADDED.fullmatch(suffix := key.removeprefix(name)):
                    struct[field + suffix] = batch.pop(key)
        return batch

    def into_row(self, row: dict[str, Any]) -> dict[str, Any]:
        for name, path in reversed(self.paths.items()):
            _put(row, path, row.pop(name))
        return row


def _varies(kind: pa.DataType) -> bool:
    return is_list(kind) and (not pa.types.is_fixed_size_list(kind) or _varies(kind.value_type))


def _taken(array: pa.Array, path: Path) -> pa.Array:
    for name in path:
        array = field_values(array, [field.name for field in fields_of(array.type)].index(name))
    return array


def _emptied(path: Path, structs: pa.Array) -> pa.Array:
    if not path:
        return pa.Array.from_buffers(pa.struct([]), len(structs), [None], children=[])
    fields, number = structs.flatten(), structs.type.names.index(path[0])
    change = partial(_emptied, path[1:])
    fields[number] = in_lists(fields[number], change) if path[1:] else change(structs)
    nulls = structs.is_null() if structs.null_count else None
    return pa.StructArray.from_arrays(fields, structs.type.names, mask=nulls)


def _put(struct: Any, path: Path, value: Any) -> None:
    if isinstance(struct, list):
        for each, own in zip(struct, value, strict=True):
            _put(each, path, own)
    elif struct is not None and path[1:]:
        _put(struct[path[0]], path[1:], value)
    elif struct is not None:
        struct[path[0]] = value
