"""One Arrow column as it appears in a batch: an array, a `Ragged` or a dict, without nulls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.ragged import Pad, Ragged
from recordfeed.core.arrays import Array, Bools
from recordfeed.core.arrow import (
    borrow,
    dtype_of,
    is_binary,
    is_list,
    leaf_type,
    nulls_of,
    offsets_of,
    plain,
    to_numpy,
    unnest,
)
from recordfeed.core.errors import SchemaError
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.run import Run, Site
from recordfeed.decoders.stacking import is_boxed

NO_FILL: Any = ...  # None is a value to fill with, and this keeps its identity when pickled


@dataclass(frozen=True, eq=False)
class Rule:
    """How one column is converted. With `masked` and no `fill`, a null becomes zero."""

    decoder: Decoder | None = None
    fill: Any = NO_FILL
    masked: bool = False
    pad: Pad | None = None
    ragged_bytes: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether a column with no null comes as it is stored."""
        return not (self.decoder or self.masked or self.pad)

    def makes_ragged(self, kind: pa.DataType) -> bool:
        """Whether each value of this type comes as a row of uint8."""
        return self.ragged_bytes and self.decoder is None and is_binary(kind)

    def allows_nulls(self, kind: pa.DataType) -> bool:
        """Whether a null in a column of this type can be handed out."""
        if self.fill is not NO_FILL or self.masked:
            return True
        if isinstance(kind, pa.BaseExtensionType):
            return self.allows_nulls(kind.storage_type)
        if pa.types.is_fixed_size_list(kind) or pa.types.is_dictionary(kind):
            return self.allows_nulls(kind.value_type)
        if pa.types.is_struct(kind) and not self.decoder:
            return all(self.allows_nulls(field.type) for field in kind)
        if is_list(kind) or pa.types.is_map(kind):
            return True
        if self.decoder:
            return not self.decoder.stack
        return is_binary(kind) or pa.types.is_null(kind)


def null_error(where: str, name: str) -> SchemaError:
    return SchemaError(
        f"{where}, and an array cannot hold a null. Pass fill={{{name!r}: value}}, or "
        f"mask=[{name!r}] to fill with zero and get {name}_mask, or leave it out with select()."
    )


def convert(array: pa.Array, rule: Rule, site: Site) -> Any:
    """The column, on the array's own memory where that is possible."""
    if rule.decoder is None and isinstance(rule.fill, list | tuple | np.ndarray):
        array, rule = _with_whole_rows(array, rule.fill), replace(rule, fill=NO_FILL)
    site.column = array
    return _convert(array, rule, site, None)


def _convert(array: pa.Array, rule: Rule, site: Site, absent: Bools | None) -> Any:
    """`absent` marks the slots that are null because a struct or fixed list above them is."""
    array = plain(array)
    kind, nulls = array.type, nulls_of(array)
    if nulls is not None:
        absent = nulls if absent is None else nulls | absent
    if isinstance(kind, pa.FixedSizeListType):
        values, offsets = unnest(array)
        below = None if absent is None else np.repeat(absent, kind.list_size)
        return _fold(_convert(values, rule, site.inside(offsets), below), offsets, kind.list_size)
    if is_list(kind) or pa.types.is_map(kind):  # a map is a list of structs
        values, offsets = unnest(array)
        return Ragged(_convert(values, rule, site.inside(offsets), None), offsets)
    if rule.decoder is not None:
        return _decoded(array, rule, rule.decoder, site, absent)
    if rule.makes_ragged(kind):
        return _ragged_bytes(array, rule.fill, absent)
    if isinstance(kind, pa.StructType):
        return {
            field.name: _convert(child, field_rule(rule, field.name), site.at(field.name), absent)
            for field, child in zip(kind, array.flatten(), strict=True)
        }
    if pa.types.is_null(kind) and rule.fill is not NO_FILL and rule.fill is not None:
        fill = np.array(rule.fill, object if isinstance(rule.fill, str | bytes) else None)
        return np.full(len(array), fill)
    fill = zero_of(kind) if rule.masked and rule.fill is NO_FILL else rule.fill
    if fill is not NO_FILL:
        fill = exactly(fill, dtype_of(kind))  # with no null too, so that a bad one fails at once
    if absent is None:
        return to_numpy(array)
    _check_nulls(kind, rule, site, absent)
    values = to_numpy(array)
    values[absent] = None if fill is NO_FILL else fill
    return values


def _ragged_bytes(array: pa.Array, fill: Any, absent: Bools | None) -> Ragged:
    """A null is an empty row, as a null list is, unless there is something to fill it with."""
    if not isinstance(fill := b"" if fill in (NO_FILL, None) else fill, str | bytes):
        raise ValueError(f"bytes cannot hold {fill!r}")
    if absent is not None or array.type not in (pa.large_binary(), pa.large_string()):
        array = array.cast(pa.large_binary())
    if absent is not None:
        rows = np.where(absent, len(array), np.arange(len(array)))
        array = pa.concat_arrays([array, pa.array([fill], array.type)]).take(rows)
    offsets = offsets_of(array)
    first, last = offsets.item(0), offsets.item(-1)
    values = borrow(array.buffers()[2], np.dtype(np.uint8), first, last - first)
    return Ragged(values, offsets - first if first else offsets)


def _check_nulls(kind: pa.DataType, rule: Rule, site: Site, absent: Bools) -> None:
    """Raise for a null that cannot be handed out, and warn of one that a mask calls present."""
    may_hide = rule.masked and rule.fill is NO_FILL and (site.levels or site.fields)
    if rule.allows_nulls(kind) and not may_hide:
        return
    elements, null_rows = np.flatnonzero(absent), nulls_of(plain(site.column))
    inner = elements if null_rows is None else elements[~null_rows[site.rows(elements)]]
    fill = "value"
    for name in reversed((site.name, *site.fields)):
        fill = f"{{{name!r}: {fill}}}"
    what = f"in its field {'.'.join(site.fields)!r}" if site.fields else "among its values"
    if not rule.masked:
        if not len(inner):
            raise null_error(f"{site.describe(int(elements[0]))} is null", site.name)
        raise SchemaError(
            f"{site.describe(int(inner[0]))} has a null {what}, which neither an array nor a mask "
            f"can show. Pass fill={fill}, or leave it out with select()."
        )
    if len(inner):  # no record is named, so that Python shows it once
        message = (
            f"{site.name!r} has a null {what}. That becomes zero, and the mask shows only null "
            f"rows. Pass fill={fill} to tell it from a real zero."
        )
        warn(message)


def _decoded(array: pa.Array, rule: Rule, decoder: Decoder, site: Site, absent: Any) -> Array:
    present = array
    if absent is not None:
        if decoder.stack:
            _check_nulls(array.type, rule, site, absent)
        present = array.take(pa.array(np.arange(len(array)), mask=absent))
    run = Run(decoder, present, site)
    values = run.batch()
    if absent is None and not run.nones:
        return values
    stored_nulls = np.zeros(len(array), bool) if absent is None else absent
    absent = stored_nulls.copy()
    absent[[*run.nones, *run.failed]] = True
    # A batch with no value at all is taken for numbers only if it has something to fill them with.
    is_text = bool(run.nones) and isinstance(rule.fill, str | bytes | None)
    may_fill = decoder.stack and rule.allows_nulls(array.type) and not is_text
    if is_boxed(values) and not (may_fill and absent.all()):
        for element in np.flatnonzero(stored_nulls) if rule.fill is not NO_FILL else ():
            values[element] = np.copy(rule.fill) if isinstance(rule.fill, np.ndarray) else rule.fill
        return values
    if run.nones and site.levels:
        _check_nulls(array.type, rule, site, np.isin(np.arange(len(array)), run.nones))
    elif run.nones and not rule.allows_nulls(array.type):
        raise null_error(f"{site.describe(min(run.nones))} decodes to None", site.name)
    elif site.nones is not None:
        site.nones += map(site.row, run.nones)
    fill = 0 if rule.fill is NO_FILL else rule.fill
    if absent.all() and (decoder.shape is None or None in decoder.shape):
        if not np.ndim(fill):
            raise SchemaError(
                f"{site.describe(0)} is null, as in its whole batch, so the shape to fill is not "
                "known. Give the decoder a shape=, or fill with a whole array."
            )
        values = np.empty((len(array), *np.shape(fill)), decoder.dtype or np.asarray(fill).dtype)
    values[absent] = exactly(fill, values.dtype)
    return values


def _fold(values: Any, offsets: Array, size: int) -> Any:
    """Rows taken `size` at a time, as a new axis where the values are dense."""
    if isinstance(values, dict):
        return {name: _fold(field, offsets.copy(), size) for name, field in values.items()}
    if isinstance(values, Ragged):
        return Ragged(values, offsets)
    return values.reshape(len(offsets) - 1, size, *values.shape[1:])


def field_rule(rule: Rule, name: str) -> Rule:
    if not isinstance(rule.fill, Mapping):
        return rule
    return replace(rule, fill=rule.fill.get(name, NO_FILL))


def _with_whole_rows(array: pa.Array, row: Any) -> pa.Array:
    """The list array with `row` in place of each null."""
    array = plain(array)
    leaf = leaf_type(array.type)
    try:
        if dtype_of(leaf).kind in "biuf" and not isinstance(row, list):
            row = exactly(row, dtype_of(leaf)).tolist()
        stand_in = pa.array([list(row)], array.type)
    except (pa.ArrowException, OverflowError, TypeError):
        raise ValueError(f"{array.type} cannot hold {row!r}") from None
    if (nulls := nulls_of(array)) is None:
        return array
    rows = np.where(nulls, len(array), np.arange(len(array)))
    return pa.concat_arrays([array, stand_in]).take(rows)


def zero_of(kind: pa.DataType) -> Any:
    """What a mask or the default padding fills a column of this type with."""
    if is_binary(kind):
        return "" if "string" in str(kind) else b""
    if pa.types.is_decimal(kind):
        return pa.scalar(0, kind).as_py()
    return None if dtype_of(kind).hasobject else 0


def exactly(value: Any, dtype: np.dtype[Any]) -> Any:
    """`value` in `dtype`. Raises ValueError if that changes it by more than a float's rounding."""
    if dtype.hasobject:
        return value
    try:
        given = np.asarray(value)
        with np.errstate(invalid="raise", over="raise"):
            cast = given.astype(dtype)
        is_number = given.dtype.kind in "biuf"
        if dtype.kind in "mM" or (is_number and (dtype.kind in "fc" or (cast == given).all())):
            return cast
    except (ArithmeticError, TypeError, ValueError):
        pass
    raise ValueError(f"{dtype} cannot hold {value!r}")
