"""The mapping by a user's function."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from recordfeed.collate.to_arrow import to_column
from recordfeed.core.arrow import gatherable, is_binary, leaf_type
from recordfeed.core.errors import SchemaError
from recordfeed.core.keys import digest
from recordfeed.core.types import CastError, cast
from recordfeed.decoders.base import Decoder
from recordfeed.source.block import Decoded
from recordfeed.source.protocol import Source
from recordfeed.source.views.base import until_unfit
from recordfeed.source.views.columns import Edited
from recordfeed.source.views.function import UserFunction, head
from recordfeed.source.views.mapped import Function

_INFERRED_FROM = 256
_GIVE_SCHEMA = "Give map() a schema= for what the function returns."


class Map(Edited):
    """What the function returns replaces its columns. `outputs` is its schema, if that is given."""

    def __init__(
        self,
        parent: Source,
        selected: Sequence[str] | None,
        decoders: Mapping[str, Decoder],
        function: UserFunction,
        outputs: pa.Schema | None,
    ) -> None:
        super().__init__(parent, selected, decoders)
        self.keys += (function.key,)
        self._function = function
        # The inputs from which the outputs were inferred, which a sample may have got wrong.
        self._inferred_for = function.inputs(parent) if outputs is None else None
        self._outputs = self._infer() if outputs is None else outputs
        self.schema()

    def _passed(self, name: str) -> str | None:
        return None if name in (self._function.columns or [name]) else name

    def _made(self, exact: bool) -> Sequence[pa.Field]:
        if self._inferred_for is not None:
            self.parent.schema(exact)
            if (inputs := self._function.inputs(self.parent)) != self._inferred_for:
                self._outputs, self._inferred_for = self._infer(), inputs
        return list(self._outputs)

    def _made_names(self) -> Collection[str]:
        return list(self._outputs.names)

    def _clash(self, name: str) -> str:
        return (
            f"{self._function} gives {name!r}, which is already a column. To replace that one, "
            "add it to columns=, or leave it out with select()."
        )

    def _of_parts(self, parts: Sequence[Source]) -> list[Source]:
        """Each has the types of the whole, and infers none from its own first records."""
        self.schema(exact=False)
        views = [self.over(part) for part in parts]
        for view in views:
            view._inferred_for = None
        return list(views)

    def inputs(self, field: pa.Field) -> Sequence[pa.Field]:
        if field.name in self._outputs.names:
            return list(self._function.inputs(self.parent))
        return super().inputs(field)

    def function(self, schema: pa.Schema) -> Function:
        wanted = pa.schema(field for field in schema if field.name in self._outputs.names)
        origins = [None if n in wanted.names else self._origin(n) for n in schema.names]
        finish = partial(self._conformed, wanted)

        def apply(batch: pa.RecordBatch) -> list[pa.Array]:
            parts = self._function.apply(batch, finish) if wanted else []
            # Joining copies, so no column shares memory with another or with the function.
            made = pa.concat_batches(parts) if parts else pa.RecordBatch.from_pylist([], wanted)
            pairs = zip(schema.names, origins, strict=True)
            return [made[name] if origin is None else batch[origin] for name, origin in pairs]

        return apply

    def fingerprint(self) -> str:
        function = self._function
        return digest(self.parent.fingerprint(), "map", repr(function.key), function.columns)

    def describe(self) -> str:
        return f"{self.parent.describe()}, {self._function}"

    def _infer(self) -> pa.Schema:
        def schemas(decoded: Decoded) -> tuple[list[pa.RecordBatch], Decoded]:
            return self._function.apply(decoded.batch, self._as_batch), decoded

        block = head(self.parent, self._function.inputs(self.parent), _INFERRED_FROM)
        parts, decoded = until_unfit(schemas, block, block.decode()) if block else ([], None)
        if not parts:  # otherwise a bad record is reported when it is read, after the good ones
            for fault in decoded.faults if decoded else ():
                self.damage.report(fault.error)
            raise SchemaError(f"There is no record to try {self._function} on. {_GIVE_SCHEMA}")
        for field in parts[0].schema:
            if pa.types.is_null(leaf_type(field.type)):
                raise SchemaError(
                    f"{self._function} gives no value in {field.name!r} for the first "
                    f"{len(parts[0])} records, so its type is not known. {_GIVE_SCHEMA}"
                )
        return pa.schema(map(gatherable, parts[0].schema))

    def _as_batch(self, result: Any, rows: int) -> pa.RecordBatch:
        if isinstance(result, pa.RecordBatch | pa.Table):
            names = result.schema.names
            if len(set(names)) < len(names):
                raise SchemaError(f"returns the columns {names}. Give each a name of its own.")
            result = dict(zip(names, result.columns, strict=True))
        if not isinstance(result, Mapping) or not result:
            found = "no columns" if isinstance(result, Mapping) else f"a {type(result).__name__}"
            raise SchemaError(f'returns {found}. It must return a dict, such as {{"ids": ids}}.')
        columns = {}
        for name, values in _flattened(result, self.nested):
            try:
                columns[name] = to_column(name, values)
            except SchemaError as error:
                raise SchemaError(f"returns what is no column. {error}") from None
            if len(columns[name]) != rows:
                raise SchemaError(
                    f"gives {len(columns[name])} rows of {name!r} for {rows}. It must give one "
                    "for each record: filter() drops records, and pack() cuts and joins them."
                )
        return pa.RecordBatch.from_pydict(columns)

    def _conformed(self, wanted: pa.Schema, result: Any, rows: int) -> pa.RecordBatch:
        batch, names = self._as_batch(result, rows), self._outputs.names
        if set(batch.schema.names) != set(names):
            raise SchemaError(f"gives the columns {batch.schema.names}, and not {names}.")
        return pa.RecordBatch.from_arrays([_typed(batch[f.name], f) for f in wanted], schema=wanted)


def _flattened(result: Mapping[Any, Any], nested: bool) -> Iterator[tuple[str, Any]]:
    for name, values in result.items():
        if not isinstance(name, str):
            raise SchemaError(f"returns a column called {name!r}. Names must be strings.")
        if nested and isinstance(values, Mapping):
            yield from ((f"{name}/{rest}", inner) for rest, inner in _flattened(values, nested))
        else:
            yield name, values


def _typed(array: pa.Array, field: pa.Field) -> pa.Array:
    found, wanted = leaf_type(array.type), leaf_type(field.type)
    try:
        if is_binary(found) != is_binary(wanted) and not pa.types.is_null(found):
            raise CastError("text and numbers are not converted")
        if array.null_count and not field.nullable:
            raise CastError("it is null")
        return cast(array, field.type)
    except CastError as error:
        raise SchemaError(
            f"gives {field.name!r} as {array.type}, which its type {field.type} cannot hold "
            f"({error}). Return one type whatever the batch, or give map() a schema= that fits all."
        ) from None
