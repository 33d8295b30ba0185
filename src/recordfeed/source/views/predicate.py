"""Predicates: the columns that one reads, and the rows that it keeps."""

from __future__ import annotations

import pickle
import re
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from recordfeed.collate.to_arrow import to_column
from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import to_numpy
from recordfeed.core.errors import SchemaError
from recordfeed.core.keys import digest
from recordfeed.source.stream import unknown_column
from recordfeed.source.views.function import UserFunction

if TYPE_CHECKING:
    import pyarrow.compute as pc

_ROW = "\0row"
# How Arrow prints a column that is given by number; after ") FieldRef." it is a struct's field.
_NUMBERED = re.compile(r"(?<!\) FieldRef\.)FieldPath\(")


class Predicate(Protocol):
    """What a filter tests. It pickles, and its `str` is the same in every process."""

    @property
    def keys(self) -> tuple[str | None, ...]:
        """The key of the user's function, if it has one; see `Source.keys`."""

    @property
    def identity(self) -> str | None:
        """What tells it from other predicates in the cache, if anything does."""

    @property
    def expression(self) -> pc.Expression | None:
        """The same test for pruning by statistics, if it can be put so."""

    def columns(self, schema: pa.Schema) -> pa.Schema:
        """Those of `schema` that it reads. Raises `SchemaError` if it does not fit them."""

    def matches(self, batch: pa.RecordBatch) -> Ints:
        """The rows for which it is true, ascending. The batch may have other columns too.

        It may raise `UnfitRowError`.
        """


class ArrowPredicate:
    """A `Predicate` that is an Arrow expression."""

    keys = ()

    def __init__(self, expression: pc.Expression) -> None:
        self.expression, self.identity = expression, None
        try:
            self.identity = digest(pickle.dumps(expression))  # fails on any reference by number
        except pa.ArrowNotImplementedError:
            if _NUMBERED.search(str(self)):
                raise SchemaError(
                    f"The filter {self} gives a column by number, which depends on what is read. "
                    'Give its name, as in pc.field("label").'
                ) from None

    def __str__(self) -> str:
        try:
            return str(self.expression)
        except UnicodeDecodeError as error:  # Arrow prints bytes raw, and cuts text anywhere
            return error.object.decode(errors="backslashreplace")

    def columns(self, schema: pa.Schema) -> pa.Schema:
        """Arrow cannot list them, but fails to bind without one."""
        text, test = str(self), self.expression
        needed = [field for field in schema if field.name in text]
        if _objection(test, needed):
            needed = list(schema)
        if problem := _objection(test, needed):
            raise SchemaError(f"The filter {text} does not fit the columns: {problem}.")
        for field in list(needed):
            if not _objection(test, rest := [other for other in needed if other is not field]):
                needed = rest
        return pa.schema(needed)

    def matches(self, batch: pa.RecordBatch) -> Ints:
        return matching_rows(self.expression, batch)


class FunctionPredicate:
    """A `Predicate` that is a user's function."""

    expression = None

    def __init__(self, function: UserFunction) -> None:
        self._function = function
        self.keys = (function.key,)
        self.identity = digest(function, function.columns, function.input)

    def __str__(self) -> str:
        return str(self._function)

    def columns(self, schema: pa.Schema) -> pa.Schema:
        names = self._function.names(schema)
        for name in set(names).difference(schema.names):
            raise unknown_column(name, schema.names)
        return pa.schema(map(schema.field, names))

    def matches(self, batch: pa.RecordBatch) -> Ints:
        kept = [to_numpy(part.column(0)) for part in self._function.apply(batch, _as_booleans)]
        return np.flatnonzero(np.concatenate([np.zeros(0, bool), *kept]))


def _as_booleans(result: Any, rows: int) -> pa.RecordBatch:
    try:
        kept = to_column("", result)
        found = f"{len(kept)} of {kept.type}{' with a null' if kept.null_count else ''}"
        if (len(kept), kept.type, kept.null_count) == (rows, pa.bool_(), 0):
            return pa.RecordBatch.from_arrays([kept], [""])
    except SchemaError:
        found = f"a {type(result).__name__}"
    raise SchemaError(f"gives {found} for {rows}. It must give True or False for each record.")


def matching_rows(predicate: pc.Expression, batch: pa.RecordBatch) -> Ints:
    """The rows for which it is true, ascending."""
    from pyarrow import acero

    table = pa.table([*batch.columns, np.arange(batch.num_rows)], [*batch.schema.names, _ROW])
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    plan = acero.Declaration("filter", acero.FilterNodeOptions(predicate), [source])
    rows: Ints = plan.to_table(use_threads=False)[_ROW].to_numpy()
    return np.sort(rows)


def _objection(predicate: pc.Expression, fields: list[pa.Field]) -> str | None:
    empty = [pa.nulls(0, field.type) for field in fields]
    try:
        matching_rows(predicate, pa.RecordBatch.from_arrays(empty, [f.name for f in fields]))
    except (pa.ArrowException, TypeError) as error:
        return re.sub(r"(?s)(?<=\)) in .*|\n.*", "", str(error))  # without the whole schema
    return None
