"""Predicates: the columns that one reads, and the rows that it keeps."""

from __future__ import annotations

import pickle
import re
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.errors import SchemaError

if TYPE_CHECKING:
    import pyarrow.compute as pc

_ROW = "\0row"
# How Arrow prints a column that is given by number; after ") FieldRef." it is a struct's field.
_NUMBERED = re.compile(r"(?<!\) FieldRef\.)FieldPath\(")


class Predicate(Protocol):
    """What a filter tests. It pickles, and its `str` is the same in every process."""

    @property
    def expression(self) -> pc.Expression | None:
        """The same test for pruning by statistics, if it can be put so."""

    def columns(self, schema: pa.Schema) -> pa.Schema:
        """Those of `schema` that it reads. Raises `SchemaError` if it does not fit them."""

    def matches(self, batch: pa.RecordBatch) -> Ints:
        """The rows for which it is true, ascending. The batch may have other columns too."""


class ArrowPredicate:
    """A `Predicate` that is an Arrow expression."""

    def __init__(self, expression: pc.Expression) -> None:
        self.expression = expression
        try:
            pickle.dumps(expression)  # which fails on any reference by number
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
