"""Running a decoder over the values of a column, and saying where it failed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Array, Ints, objects
from recordfeed.core.arrow import is_binary, leaf_type
from recordfeed.core.damage import Place
from recordfeed.core.errors import DecodeError, SchemaError
from recordfeed.core.pool import checkpoint
from recordfeed.decoders.base import Decoder

# Below this, the C library recycles memory well enough by itself.
_RECYCLE_BYTES = 1 << 20


@dataclass(slots=True)
class Site:
    """Where an array lies in its column, so that an element leads back to its record.

    Attributes:
        name: The column.
        locate: The place of a row of the whole batch.
        needed: For each column that the decoder needs, its value in every row of that batch.
        first: The row of that batch at which the column's array starts.
        levels: The offsets of each list between the column and the array, outermost first.
        fields: The name of each struct's field between the two.
        column: The column's array, once it is being made into a batch.
    """

    name: str
    locate: Callable[[int], Place]
    needed: Sequence[Sequence[Any]] = ()
    first: int = 0
    levels: tuple[Ints, ...] = ()
    fields: tuple[str, ...] = ()
    column: pa.Array | None = None

    def inside(self, offsets: Ints) -> Site:
        levels = (*self.levels, offsets)
        return Site(
            self.name, self.locate, self.needed, self.first, levels, self.fields, self.column
        )

    def at(self, field: str) -> Site:
        return replace(self, fields=(*self.fields, field))

    def rows(self, elements: Any) -> Any:
        """The row in `column` of one element, or of each in an array."""
        for offsets in reversed(self.levels):
            elements = offsets.searchsorted(elements, "right") - 1
        return elements

    def row(self, element: int) -> int:
        return self.first + int(self.rows(element))

    def describe(self, element: int) -> str:
        return f"{self.locate(self.row(element))}: feature {self.name!r}"


def check_decodable(name: str, kind: pa.DataType, decoder: Decoder) -> None:
    leaf = leaf_type(kind)
    if not (decoder.accepts(leaf) or pa.types.is_null(leaf)):
        raise SchemaError(
            f"A decoder takes bytes, but {name!r} is {kind}. "
            "Leave it out of decode=, and use transform= to change numbers."
        )


def decode_each(decoder: Decoder, array: pa.Array, site: Site) -> Iterator[Any]:
    """The decoded values in order, with None for a null."""
    for element, data in enumerate(array.to_pylist()):
        yield None if data is None else _decode(decoder, data, site, element)


def decode_batch(decoder: Decoder, array: pa.Array, site: Site) -> Array:
    """One array of the decoded values: stacked, with nulls left undefined, or else of objects."""
    if not decoder.stack:
        return objects(list(decode_each(decoder, array, site)))
    if (whole := decoder.view(array)) is not None:
        return whole
    stored = array.to_pylist()
    # Overlapping and padded windows hold one frame many times.
    may_share = decoder.deterministic and not decoder.needs and is_binary(array.type)
    originals = _first_equals(stored) if may_share else range(len(stored))
    decoded = (
        (element, _decode(decoder, data, site, element))
        for element, data in enumerate(stored)
        if data is not None and originals[element] == element
    )
    result = stack(decoded, len(stored), site)
    if result is None:
        shape = [axis or 0 for axis in decoder.shape or ()]
        return np.empty((len(stored), *shape), decoder.dtype or decoder._usual_dtype)
    for element, original in enumerate(originals):
        if original != element:
            result[element] = result[original]
    return result


def stack(values: Iterable[tuple[int, Any]], count: int, site: Site) -> Array | None:
    """`count` rows, of which `values` gives some by number; None if it gives none.

    Each is copied into place as it comes, while it is still in the cache.
    """
    result = None
    for element, value in values:
        if _is_numeric(value) and (result is None or not _is_boxed(result)):
            value = np.asarray(value)
            if result is None:
                result = _empty((count, *value.shape), value.dtype)
            elif value.dtype != result.dtype or value.shape != result.shape[1:]:
                result = _widened(result, value, site.describe(element))
            result[element, ...] = value
            continue
        if result is None:
            result = np.full(count, None, object)
        elif not _is_boxed(result):
            raise _unstackable(site.describe(element), type(value).__name__, result)
        result[element] = value
    return result


def _decode(decoder: Decoder, data: Any, site: Site, element: int) -> Any:
    checkpoint()
    data = data.encode() if isinstance(data, str) else data
    try:
        if not site.needed:
            return decoder(data)
        row = site.row(element)
        return decoder(data, *(values[row] for values in site.needed))
    except ImportError:
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        message = f"{site.describe(element)} cannot be decoded: {cause.rstrip('.')}."
        raise DecodeError(f"{message} decode={{{site.name!r}: None}} keeps its bytes.") from error


def _first_equals(stored: list[bytes | None]) -> list[int]:
    """For each value, the number of an equal one no later. Cheaper than hashing all the bytes."""
    seen: dict[tuple[int, bytes], int] = {}
    originals = list(range(len(stored)))
    for element, data in enumerate(stored):
        if data is not None:
            first = seen.setdefault((len(data), data[-32:]), element)
            originals[element] = first if stored[first] == data else element
    return originals


def _is_numeric(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return False
    return hasattr(value, "__array__") or isinstance(value, int | float | complex)


def _is_boxed(result: Array) -> bool:
    return result.ndim == 1 and result.dtype.hasobject


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _RECYCLE_BYTES or dtype.hasobject:
        return np.empty(shape, dtype) if dtype.kind not in "SU" else np.zeros(shape, dtype)
    from recordfeed import _native

    return _native.allocate(nbytes).view(dtype).reshape(shape)


def _widened(result: Array, value: Array, where: str) -> Array:
    """`result`, able to take `value`. Only strings may differ in dtype: numbers never mix."""
    kinds = result.dtype.kind + value.dtype.kind
    if value.shape != result.shape[1:] or kinds not in ("SS", "UU"):
        raise _unstackable(where, f"{value.dtype} of shape {value.shape}", result)
    return result.astype(np.promote_types(result.dtype, value.dtype), copy=False)


def _unstackable(where: str, found: str, result: Array) -> DecodeError:
    return DecodeError(
        f"{where} decodes to {found}, but those before it to {result.dtype} of shape "
        f"{result.shape[1:]}, so they do not stack. Make them alike, as rf.Image(channels=3, "
        "size=(224, 224)) does, or get an object array by giving the decoder stack=False "
        "(for a function: rf.Apply(function, stack=False))."
    )
