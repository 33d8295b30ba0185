"""Arrow expressions as predicates: the columns that one reads, and the rows that it keeps."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.errors import SchemaError

if TYPE_CHECKING:
    import pyarrow.compute as pc

_ROW = "\0row"


def inputs_of(predicate: pc.Expression, schema: pa.Schema) -> pa.Schema:
    """The columns that it reads. Arrow cannot list them, but fails to bind without one."""
    text = str(predicate)
    needed = [field for field in schema if field.name in text]
    if _objection(predicate, needed):
        needed = list(schema)
    if problem := _objection(predicate, needed):
        raise SchemaError(f"The filter {text} does not fit the columns: {problem}.")
    for field in list(needed):
        if not _objection(predicate, rest := [other for other in needed if other is not field]):
            needed = rest
    return pa.schema(needed)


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
