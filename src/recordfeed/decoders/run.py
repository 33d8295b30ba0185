"""Running a decoder over the values of a column, and saying where it failed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Array, Ints, objects
from recordfeed.core.arrow import is_binary, leaf_type, plain, to_numpy
from recordfeed.core.damage import Place
from recordfeed.core.errors import DecodeError, SchemaError
from recordfeed.core.pool import checkpoint
from recordfeed.core.structs import is_file
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.keys import Keys, fresh_keys, named_keys, using_key
from recordfeed.decoders.stacking import empty, stack

SKIP_REMEDY = ' Open with on_decode_error="skip" to go on without such records.'


class Failure(NamedTuple):
    """A value that does not decode. `item` is its index in each list that it lies in."""

    row: int
    name: str
    cause: str
    item: tuple[int, ...] = ()

    @property
    def reason(self) -> str:
        """It completes "record 5 ..."."""
        item = "".join(f"[{index}]" for index in self.item)
        return f"has a value in {self.name!r}{item} that cannot be decoded: {self.cause}"

    def error(self, place: Place, remedy: str = SKIP_REMEDY) -> DecodeError:
        return DecodeError(
            f"{place}: feature {self.name!r} cannot be decoded: {self.cause}.{remedy} "
            f"decode={{{self.name!r}: None}} keeps its bytes."
        )


def cause_of(error: Exception) -> str:
    cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
    return cause.rstrip(".")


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
        failures: Where to list the values that fail, and go on. Without it, the first one raises.
        nones: Where to list the rows of that batch whose value has decoded to a null.
    """

    name: str
    locate: Callable[[int], Place]
    needed: Sequence[Sequence[Any]] = ()
    first: int = 0
    levels: tuple[Ints, ...] = ()
    fields: tuple[str, ...] = ()
    column: pa.Array | None = None
    keys: Keys | None = None
    failures: list[Failure] | None = None
    nones: list[int] | None = None

    def inside(self, offsets: Ints) -> Site:
        inner = (*self.levels, offsets), self.fields, self.column, self.keys, self.failures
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
    if is_file(leaf) and not decoder.accepts(leaf):
        leaf = leaf.field("bytes").type
    if not (decoder.accepts(leaf) or pa.types.is_null(leaf)):
        raise SchemaError(
            f"A decoder takes bytes, but {name!r} is {kind}. "
            "Leave it out of decode=, and use transform= to change numbers."
        )


def decode_each(decoder: Decoder, array: pa.Array, site: Site) -> Iterator[Any]:
    """The decoded values in order, with None for a null and for a listed failure."""
    run = Run(decoder, array, site)
    array = run.array
    if not decoder._is_batched:
        for element, data in enumerate(array.to_pylist()):
            yield None if data is None else run.call(element, data)
        return
    for element, value in enumerate(array):
        out = run.fill(array.slice(element, 1), element) if value.is_valid else None
        yield None if out is None or element in run.failed else out[0, ...]


class Run:
    """A decoder at work on one array.

    Attributes:
        array: The values that it decodes: of `{bytes, path}` structs, their bytes.
        nones: The elements for which it has returned None.
        failed: Those that it has listed among the site's failures, each with its error.
    """

    def __init__(self, decoder: Decoder, array: pa.Array, site: Site) -> None:
        self._decoder, self.array, self._site = decoder, array, site
        self._keys: Keys | None = None
        self.nones: list[int] = []
        self.failed: dict[int, Exception] = {}
        if is_file(array.type) and not decoder.accepts(array.type):
            self.array = self._contents(array)
        if decoder._is_random and len(array):
            rows = site.rows(np.arange(len(array)))
            by_row = fresh_keys(rows[-1] + 1) if site.keys is None else site.keys[site.first :]
            self._keys = named_keys(by_row[rows], decoder.random_key)

    def batch(self) -> Array:
        """The decoded values: stacked, with a row undefined where there is none, or as objects."""
        decoder, array = self._decoder, self.array
        if not decoder.stack:
            return objects(list(decode_each(decoder, array, self._site)))
        if (whole := decoder.view(array)) is not None:
            return whole
        stored = array.to_pylist() if self._site.levels or not decoder._is_batched else []
        repeats = self._repeats(stored)
        if decoder._is_batched:
            if repeats:
                array = array.take([None if n in repeats else n for n in range(len(array))])
            result = self.fill(array, 0)
        else:
            result = self._stacked(stored, repeats)
        nones = set(self.nones)
        for element, original in repeats.items():
            result[element] = result[original]
            if original in nones:
                self.nones.append(element)
            elif original in self.failed:
                self._fail(element, self.failed[original])
        return result

    def call(self, element: int, data: Any) -> Any:
        """One element, through `__call__`."""
        checkpoint()
        data, site = data.encode() if isinstance(data, str) else data, self._site
        needed = [values[site.row(element)] for values in site.needed] if site.needed else ()
        try:
            if self._keys is None:
                return self._decoder(data, *needed)
            with using_key(int(self._keys[element])):
                return self._decoder(data, *needed)
        except Exception as error:
            self._fail(element, error)
            return None

    def fill(self, values: pa.Array, start: int) -> Array:
        """The elements from `start` on, through `decode_into`."""
        decoder, count = self._decoder, len(values)
        out = empty((count, *cast("tuple[int, ...]", decoder.shape)), np.dtype(decoder.dtype))
        if values.null_count == count:
            return out
        checkpoint()
        values = values.cast(pa.large_binary()) if is_binary(values.type) else values
        keys = np.zeros(count, np.uint64) if self._keys is None else self._keys[start:][:count]
        errors: Mapping[int, Exception] | None
        try:
            errors = decoder.decode_into(values, out, keys) or {}
        except Exception as error:
            errors = {0: error} if count == 1 else None
        if errors is None:
            for row in range(count):
                out[row] = self.fill(values.slice(row, 1), start + row)[0]
        for row, failure in sorted((errors or {}).items()):
            self._fail(start + int(row), failure)
        return out

    def _contents(self, files: pa.Array) -> pa.Array:
        """A path is never opened: the data would then choose what is read."""
        contents = plain(files.flatten()[files.type.get_field_index("bytes")])
        if contents.null_count > files.null_count:
            is_lost = to_numpy(contents.is_null()) & to_numpy(files.is_valid())
            for element in np.flatnonzero(is_lost).tolist():
                cause, path = "it has no bytes", files[element].as_py().get("path")
                if path:
                    cause += f", only the path {path!r}, which is never opened. Store the bytes"
                self._fail(element, ValueError(cause))
        return contents

    def _stacked(self, stored: list[Any], repeats: Mapping[int, int]) -> Array:
        def results() -> Iterator[tuple[int, Any]]:
            for element, data in enumerate(stored):
                if data is not None and element not in repeats:
                    if (value := self.call(element, data)) is not None:
                        yield element, value
                    elif element not in self.failed:
                        self.nones.append(element)

        if (result := stack(results(), len(stored), self._site.describe)) is not None:
            return result
        shape = [axis or 0 for axis in self._decoder.shape or ()]
        return np.empty((len(stored), *shape), self._decoder.dtype or self._decoder._usual_dtype)

    def _repeats(self, stored: list[Any]) -> dict[int, int]:
        """Each element that must decode as an earlier one does. Windows repeat their frames."""
        decoder, repeats = self._decoder, {}
        is_pure = decoder.deterministic or decoder._is_batched
        if not is_pure or decoder.needs or not is_binary(self.array.type):
            return {}
        keys = [0] * len(stored) if self._keys is None else self._keys.tolist()
        seen: dict[tuple[int, int, bytes], int] = {}
        for element, data in enumerate(stored):
            if data is not None:  # this is cheaper than hashing all the bytes
                first = seen.setdefault((keys[element], len(data), data[-32:]), element)
                if first != element and stored[first] == data:
                    repeats[element] = first
        return repeats

    def _fail(self, element: int, error: Exception) -> None:
        if isinstance(error, ImportError):
            raise error
        site, item, outer = self._site, [], element
        for offsets in reversed(site.levels):
            inner, outer = outer, int(offsets.searchsorted(outer, "right")) - 1
            item.append(inner - int(offsets[outer]))
        failure = Failure(site.first + outer, site.name, cause_of(error), tuple(item[::-1]))
        if isinstance(error, MemoryError):  # no fault of the value's, so it is never skipped
            raise failure.error(site.locate(failure.row), "") from error
        if site.failures is None:
            raise failure.error(site.locate(failure.row)) from error
        site.failures.append(failure)
        self.failed[element] = error
