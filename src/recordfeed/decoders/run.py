"""Running a decoder over the values of a column, and saying where it failed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Array, Ints, objects
from recordfeed.core.arrow import is_binary, leaf_type
from recordfeed.core.damage import Place
from recordfeed.core.errors import DecodeError, SchemaError
from recordfeed.core.pool import checkpoint
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.keys import Keys, fresh_keys, named_keys, using_key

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
        keys: The random key of every row of that batch, if any decoder needs them.
    """

    name: str
    locate: Callable[[int], Place]
    needed: Sequence[Sequence[Any]] = ()
    first: int = 0
    levels: tuple[Ints, ...] = ()
    fields: tuple[str, ...] = ()
    column: pa.Array | None = None
    keys: Keys | None = None

    def inside(self, offsets: Ints) -> Site:
        inner = (*self.levels, offsets), self.fields, self.column, self.keys
        return Site(self.name, self.locate, self.needed, self.first, *inner)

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
    keys = _keys(decoder, len(array), site)
    for element, data in enumerate(array if decoder._is_batched else array.to_pylist()):
        if not decoder._is_batched:
            yield None if data is None else _decode(decoder, data, site, element, keys)
        else:
            yield _into(decoder, array, site, keys, element, 1)[0] if data.is_valid else None


def decode_batch(decoder: Decoder, array: pa.Array, site: Site) -> Array:
    """One array of the decoded values: stacked, with nulls left undefined, or else of objects."""
    if not decoder.stack:
        return objects(list(decode_each(decoder, array, site)))
    if (whole := decoder.view(array)) is not None:
        return whole
    keys = _keys(decoder, len(array), site)
    if decoder._is_batched:
        return _into(decoder, array, site, keys, 0, len(array))
    stored = array.to_pylist()
    # Overlapping and padded windows hold one frame many times.
    may_share = decoder.deterministic and keys is None and not decoder.needs
    may_share = may_share and is_binary(array.type)
    originals = _first_equals(stored) if may_share else range(len(stored))
    decoded = (
        (element, _decode(decoder, data, site, element, keys))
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


def _keys(decoder: Decoder, count: int, site: Site) -> Keys | None:
    """A random decoder's key for each element."""
    if not decoder._is_random:
        return None
    rows = site.rows(np.arange(count))
    keys = fresh_keys(rows.max(initial=0) + 1) if site.keys is None else site.keys[site.first :]
    return named_keys(keys[rows], decoder.random_key)


def _into(
    decoder: Decoder, array: pa.Array, site: Site, keys: Keys | None, start: int, count: int
) -> Array:
    """`count` elements from `start`, through `decode_into`."""
    checkpoint()
    out = _empty((count, *cast("tuple[int, ...]", decoder.shape)), np.dtype(decoder.dtype))
    values = array.slice(start, count)
    if values.null_count == count:
        return out
    values = values.cast(pa.large_binary()) if is_binary(values.type) else values
    own = np.zeros(count, np.uint64) if keys is None else keys[start : start + count]
    try:
        failures = decoder.decode_into(values, out, own) or {}
    except ImportError:
        raise
    except Exception as error:
        failures = {0: error} if count == 1 else {}
        for row in range(count if count > 1 else 0):
            out[row] = _into(decoder, array, site, keys, start + row, 1)[0]
    for row in sorted(failures):
        raise _failure(site, start + row, failures[row]) from failures[row]
    return out


def _decode(decoder: Decoder, data: Any, site: Site, element: int, keys: Keys | None) -> Any:
    if keys is not None:
        with using_key(int(keys[element])):
            return _decode(decoder, data, site, element, None)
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
        raise _failure(site, element, error) from error


def _failure(site: Site, element: int, error: Exception) -> DecodeError:
    cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
    message = f"{site.describe(element)} cannot be decoded: {cause.rstrip('.')}."
    return DecodeError(f"{message} decode={{{site.name!r}: None}} keeps its bytes.")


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
