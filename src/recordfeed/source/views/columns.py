"""Mappings that change some columns and pass the others through: their base, `rename`, `cast`."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from recordfeed.core.arrays import Bools
from recordfeed.core.arrow import leaf_type
from recordfeed.core.errors import SchemaError
from recordfeed.core.keys import digest
from recordfeed.core.types import CastError, cast, conflict_of
from recordfeed.decoders.base import Decoder
from recordfeed.source.metadata import FEATURE_KEY, INTEGERS_KEY
from recordfeed.source.protocol import Hints, Projection, Source
from recordfeed.source.stream import projection_of, unknown_column
from recordfeed.source.views.base import UnfitRowError, first_unfit
from recordfeed.source.views.mapped import Function, Mapped

if TYPE_CHECKING:
    import pyarrow.compute as pc


class Edited(Mapped):
    """The parent's `selected` columns, or all, of which a subclass renames, replaces or adds some.

    A column that is gone but that a decoder still needs stays, under a name of its own.
    """

    def __init__(
        self, parent: Source, selected: Sequence[str] | None, decoders: Mapping[str, Decoder]
    ) -> None:
        super().__init__(parent)
        projection_of(parent, list(decoders), exact=False)  # to report a wrong name in decode=
        self._selected, self._decoders = selected, decoders

    def _passed(self, name: str) -> str | None:
        """What a column of the parent is called here, if it passes through."""
        return name

    def _made(self, exact: bool) -> Sequence[pa.Field]:
        """The new columns. One takes the place of the parent's column of its name."""
        return ()

    def _made_names(self) -> Collection[str]:
        return ()

    def over(self, parent: Source) -> Self:
        view = copy.copy(self)
        keys = self.keys[len(self.parent.keys) :]
        Mapped.__init__(view, parent)
        view.keys += keys
        return view

    @property
    def names(self) -> tuple[str, ...] | None:
        """The columns to hand out, unless that is all of them."""
        hidden = self._hidden().values()
        if self._selected is None and not hidden:
            return None
        return tuple(name for name in self.schema().names if name not in hidden)

    def schema(self, exact: bool = False) -> pa.Schema:
        made = {field.name: field for field in self._made(exact)}
        stored, fields = self.parent.schema(exact), []
        if self._selected is not None:
            stored = pa.schema(map(stored.field, self._selected), stored.metadata)
        for field in stored:
            if (name := self._passed(field.name)) is not None:
                fields.append(_named(field, name))
            elif field.name in made:
                fields.append(made.pop(field.name))
        fields += made.values()
        fields += [_named(self._field(old), new) for old, new in self._hidden().items()]
        if len({field.name for field in fields}) < len(fields):
            names = [field.name for field in fields]
            raise SchemaError(self._clash(next(n for n in names if names.count(n) > 1)))
        return pa.schema(fields, stored.metadata)

    def _clash(self, name: str) -> str:
        return f"Two columns would be called {name!r}. Rename the other too, or select() only one."

    def decoders(self) -> Mapping[str, Decoder]:
        names = {need: self._passed(need) or need for need in self._needed()} | self._hidden()
        return {
            new: decoder._with_needs(names)
            for old, decoder in self._decoders.items()
            if (new := self._passed(old)) is not None
        }

    def _needed(self) -> list[str]:
        kept = (each for name, each in self._decoders.items() if self._passed(name) is not None)
        return [need for decoder in kept for need in decoder.needs]

    def _hidden(self) -> dict[str, str]:
        return {
            name: f"{name} (as stored)"
            for name in self._needed()
            if self._passed(name) is None or name not in (self._selected or [name])
        }

    def _origin(self, name: str) -> str:
        """The parent's name for a column that passes through."""
        return next((old for old, new in self._hidden().items() if new == name), name)

    def _field(self, name: str) -> pa.Field:
        """The parent's column, which a sample may have missed."""
        schema = self.parent.schema()
        if schema.get_field_index(name) < 0:
            schema = self.parent.schema(exact=True)
        if schema.get_field_index(name) < 0:
            raise unknown_column(name, schema.names)
        return schema.field(name)

    def inputs(self, field: pa.Field) -> Sequence[pa.Field]:
        if (name := self._origin(field.name)) == field.name:
            return [field]
        feature = (self._field(name).metadata or {}).get(FEATURE_KEY)
        metadata = (field.metadata or {}) | ({FEATURE_KEY: feature} if feature else {})
        return [field.with_name(name).with_metadata(metadata)]

    def reads_fields(self, name: str) -> bool:
        return name not in self._made_names() and self.parent.reads_fields(self._origin(name))

    def stored(self, schema: pa.Schema, whole: bool = False) -> Projection:
        return replace(super().stored(schema), whole=whole and self._selected is None)

    @property
    def hints(self) -> Hints:
        return replace(super().hints, candidates=self._candidates)

    def _nulls(self, schema: pa.Schema) -> dict[str, bool]:
        found, made = self.parent.hints.nulls(self.stored(schema).schema), self._made_names()
        sure = (n for n in schema.names if n not in made and found.get(self._origin(n)))
        return super()._nulls(schema) | dict.fromkeys(sure, True)

    def _candidates(
        self,
        test: pc.Expression,
        names: Mapping[str, str] | None = None,
        spans: range | None = None,
    ) -> Bools | None:
        if names is None or any(name in self._made_names() for name in names.values()):
            return None
        stored = {name: self._origin(own) for name, own in names.items()}
        return self.parent.hints.candidates(test, stored, spans)


class Renamed(Edited):
    """`names` gives the new name for an old one."""

    def __init__(
        self,
        parent: Source,
        selected: Sequence[str] | None,
        decoders: Mapping[str, Decoder],
        names: Mapping[str, str],
    ) -> None:
        super().__init__(parent, selected, decoders)
        self._new, self._old = names, {new: old for old, new in names.items()}
        self.schema()

    def _passed(self, name: str) -> str:
        return self._new.get(name, name)

    def _origin(self, name: str) -> str:
        return self._old.get(name) or super()._origin(name)

    def function(self, schema: pa.Schema) -> Function:
        names = list(map(self._origin, schema.names))
        return lambda batch: batch.select(names).columns

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), "rename", sorted(self._new.items()))

    def describe(self) -> str:
        return f"{self.parent.describe()}, renamed {dict(self._new)}"


class Cast(Edited):
    """The columns in `types` get those. A value that its type cannot hold is an error."""

    def __init__(
        self,
        parent: Source,
        selected: Sequence[str] | None,
        decoders: Mapping[str, Decoder],
        types: Mapping[str, pa.DataType],
    ) -> None:
        super().__init__(parent, selected, decoders)
        self._types = types
        for name, kind in types.items():
            if name in decoders and not decoders[name].accepts(leaf_type(kind)):
                raise SchemaError(
                    f"cast() changes stored values, and the decoder of {name!r} does not take "
                    f"{kind}. To change what it decodes to, use map() or the feed's transform."
                )
            (stored,) = self.inputs(self._typed(self._field(name)))
            try:
                cast(pa.nulls(0, stored.type), kind)
            except CastError:
                message = f"{name!r} is {stored.type}, which cannot be cast to {kind}. Use map()."
                raise SchemaError(message) from None

    def schema(self, exact: bool = False) -> pa.Schema:
        schema = super().schema(exact)
        return pa.schema(map(self._typed, schema), schema.metadata)

    def _typed(self, field: pa.Field) -> pa.Field:
        if (kind := self._types.get(field.name)) is None:
            return field
        return pa.field(field.name, kind) if conflict_of(field) else field.with_type(kind)

    def _made_names(self) -> Collection[str]:
        return self._types

    def inputs(self, field: pa.Field) -> Sequence[pa.Field]:
        if field.name not in self._types:
            return super().inputs(field)
        stored = self._field(field.name)
        if conflict_of(stored):  # it has no type of its own, so it is read as schema= would have it
            stored = self._typed(stored)
        if pa.types.is_floating(leaf_type(field.type)):
            stored = stored.with_metadata((stored.metadata or {}) | {INTEGERS_KEY: b""})
        return [stored]

    def function(self, schema: pa.Schema) -> Function:
        def convert(batch: pa.RecordBatch) -> list[pa.Array]:
            return [_cast(batch.column(self._origin(field.name)), field) for field in schema]

        def checked(batch: pa.RecordBatch) -> list[pa.Array]:
            try:
                return convert(batch)
            except UnfitRowError as failure:
                raise first_unfit(convert, batch) or failure from None

        return checked

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), "cast", sorted(self._listed()))

    def describe(self) -> str:
        return f"{self.parent.describe()}, cast {', '.join(self._listed())}"

    def _listed(self) -> list[str]:
        return [f"{name!r} to {kind}" for name, kind in self._types.items()]


def _cast(array: pa.Array, field: pa.Field) -> pa.Array:
    if array.type == field.type:
        return array
    try:
        # Casting a list looks at the values beyond a slice, so it gets a copy.
        return cast(pa.concat_arrays([array]), field.type)
    except CastError as error:
        problem = f"has a value in {field.name!r} that {field.type} cannot hold ({error})"
        raise UnfitRowError(0, f"{problem}. Cast it to another type, or filter() first.") from None


def _named(field: pa.Field, name: str) -> pa.Field:
    """A renamed column is written under its new name, so it forgets its feature's."""
    if name == field.name:
        return field
    metadata = {key: value for key, value in (field.metadata or {}).items() if key != FEATURE_KEY}
    return pa.field(name, field.type, field.nullable, metadata or None)
