"""Rules out row groups that cannot match a predicate, by partition values and statistics.

What is known of a column is put as cases (between these bounds; null; NaN), and Arrow simplifies
the predicate under each. Its own pruning takes the bounds to cover NaN, and so loses rows.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as pads
import pyarrow.fs

from recordfeed.core.arrays import Bools
from recordfeed.formats.parquet.catalog import Catalog
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.unify import partition_value
from recordfeed.source.views.predicate import ArrowPredicate

_MAX_CASES = 27  # for one row group; a column that would make more is taken as unknown
_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_CONVERTS_EXACTLY = re.compile(r"(u?int\d+ ?)+|(\w*(string|binary) ?)+|timestamp.* timestamp.*")


def candidates(
    catalog: Catalog,
    schema: pa.Schema,
    predicate: pc.Expression,
    names: Mapping[str, str] | None,
    spans: range | None,
) -> Bools | None:
    """`names` gives the stored column for each one that the predicate reads, if they differ.

    With `spans`, only their footers are read.
    """
    names = names or {name: name for name in schema.names}
    schema = pa.schema(schema.field(stored).with_name(name) for name, stored in names.items())
    test = ArrowPredicate(predicate)
    fields = [field for field in test.columns(schema) if not _has_foreign_set(str(test), field)]
    if not fields or not catalog.parts:
        return None
    owners = catalog.spans()[0]
    parts = np.unique(owners if spans is None else owners[spans.start : spans.stop])
    check = partial(_of_part, catalog, {names[f.name]: f for f in fields}, schema, predicate)
    found = np.ones(len(owners), bool)
    found[np.isin(owners, parts)] = np.concatenate(
        [found[:0], *catalog.each(check, parts.tolist())]
    )
    return found


def _has_foreign_set(text: str, field: pa.Field) -> bool:
    """Whether isin() tests the column against values of a type that it must convert.

    Arrow rounds those to match a row, as 0.1 to a float32, but not to prune. Only the text of an
    expression shows their type.
    """
    sets = re.findall(rf"is_in\({re.escape(field.name)}, \{{value_set=(.+?):\[", text)
    own = str(field.type)
    return any(kind != own and not _CONVERTS_EXACTLY.fullmatch(f"{kind} {own}") for kind in sets)


def _of_part(
    catalog: Catalog,
    fields: Mapping[str, pa.Field],
    schema: pa.Schema,
    predicate: pc.Expression,
    number: int,
) -> Bools:
    part, summary = catalog.parts[number], catalog.summaries()[number]
    if summary.schema is None or not len(summary.counts):
        return np.zeros(0, bool)
    stored = {name: field for name, field in fields.items() if name in summary.schema.names}
    fixed = [
        [_equals(field, partition_value(part.values, field.with_name(name), part.file.path))]
        if part.values.get(name) is not None
        else [pc.field(field.name).is_null()]
        for name, field in fields.items()
        if name not in stored
    ]
    possible = _possible([fixed], schema, predicate)[0]
    if not (possible and stored):
        return np.full(len(summary.counts), possible)
    footer = catalog.footer(part.file)
    groups = range(len(footer.counts))[part.groups]
    known = [fixed + [_cases(footer, group, *each) for each in stored.items()] for group in groups]
    return _possible(known, schema, predicate)


def _equals(field: pa.Field, value: pa.Scalar) -> pc.Expression:
    return pc.field(field.name) == value


def _cases(footer: Footer, group: int, name: str, field: pa.Field) -> list[pc.Expression]:
    """Conditions of which every row of the group meets one; none if nothing is known."""
    stored = footer.schema.field(name).type
    if not _keeps_order(stored, field.type):
        return []
    if not (stats := footer.statistics(group, footer.leaves[name][0])):
        return []
    column = pc.field(field.name)
    if stats.has_null_count and stats.null_count == footer.counts[group]:
        return [column.is_null()]
    if (bounds := _bounds(stats, stored, field.type)) is None:
        return []
    cases = [(column >= bounds[0]) & (column <= bounds[1]) & column.is_valid()]
    if not stats.has_null_count or stats.null_count:
        cases.append(column.is_null())
    if pa.types.is_floating(stored):
        cases.append(_equals(field, pa.scalar(math.nan, field.type)))
    return cases


def _keeps_order(stored: pa.DataType, read: pa.DataType) -> bool:
    kinds = pa.types
    if (stored in _TEXT and read in _TEXT) or (kinds.is_integer(stored) and kinds.is_integer(read)):
        return True
    if stored in (pa.float32(), pa.float64()):
        return bool(read in (stored, pa.float64()))
    ordered = kinds.is_temporal(stored) or kinds.is_decimal(stored) or kinds.is_boolean(stored)
    return bool(ordered and stored == read)


def _bounds(stats: Any, stored: pa.DataType, read: pa.DataType) -> list[pa.Scalar] | None:
    if not stats.has_min_max or stats.physical_type == "INT96":
        return None
    try:
        if pa.types.is_temporal(stored):  # as Python objects, they would lose their nanoseconds
            raw = pa.int32() if stats.physical_type == "INT32" else pa.int64()
            return list(pa.array([stats.min_raw, stats.max_raw], raw).cast(stored))
        low, high = stats.min, stats.max
        if not low <= high:  # old writers let NaN into the bounds
            return None
        if pa.types.is_floating(stored):  # either zero may stand for both
            low, high = low or -1e-30, high or 1e-30
        return list(pa.array([low, high], stored).cast(read))
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None  # such as text that was cut inside a character


def _possible(
    known: Sequence[Sequence[Sequence[pc.Expression]]], schema: pa.Schema, predicate: pc.Expression
) -> Bools:
    """For each row group, given as its columns' cases, whether any combination may match."""
    owners, guarantees = [], []
    for number, columns in enumerate(known):
        usable: list[Sequence[pc.Expression]] = []
        for cases in filter(None, columns):
            if len(cases) * math.prod(map(len, usable)) <= _MAX_CASES:
                usable.append(cases)
        for combination in product(*usable):
            owners.append(str(number))
            guarantees.append(reduce(operator.and_, combination, pc.scalar(True)))
    # Arrow offers its simplifier only for choosing files; these names are never opened.
    files = pads.FileSystemDataset.from_paths(
        owners, schema, pads.IpcFileFormat(), pyarrow.fs.LocalFileSystem(), guarantees
    )
    found = np.zeros(len(known), bool)
    found[[int(fragment.path) for fragment in files.get_fragments(predicate)]] = True
    return found
