"""Frames to Arrow: the native decoder, then casts, with every fault put into words."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import Bytes
from recordfeed.core.arrow import take
from recordfeed.core.errors import Error, SchemaError
from recordfeed.core.types import CastError, cast
from recordfeed.core.warn import warn
from recordfeed.formats.example.schema import ColumnSpec, column_of, feature_of
from recordfeed.formats.frames import Frames
from recordfeed.source.block import Decoded, Fault
from recordfeed.source.metadata import INTEGERS_KEY
from recordfeed.source.protocol import Projection

GIVEN = "Correct the schema, or leave that feature out of it."

_NARROW = (pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32())
_ARRAYS: dict[str, np.dtype[Any]] = {"I": np.dtype(np.int64), "F": np.dtype(np.float32)}


def not_an_example(is_checked: bool) -> str:
    return f"{'passes its checksum but ' if is_checked else ''}is not a valid Example"


@dataclass
class _Exported:
    """A native struct array, in the form that `pa.record_batch` imports without a copy."""

    schema: pa.Schema
    array: Any

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[Any, Any]:
        return self.schema.__arrow_c_schema__(), self.array


class Decoding:
    """How to decode one projection. `remedy` ends the message of a `SchemaError`.

    `given` is the user's own schema, if the projection comes from one. Under it, or with
    `INTEGERS_KEY`, a float column also takes the integers that it holds exactly. The columns
    numbered in `integers` expect them. With `narrows`, lists of narrow integers, such as tokens,
    are decoded straight to their type, which saves two passes over memory.
    """

    def __init__(
        self,
        projection: Projection,
        check_crc: bool,
        raw: bool = False,
        remedy: str = GIVEN,
        given: pa.Schema | None = None,
        integers: tuple[int, ...] = (),
        narrows: bool = True,
    ) -> None:
        self._schema = schema = projection.schema
        self._remedy = remedy
        self.check_crc = check_crc
        self._variant = partial(Decoding, projection, check_crc, raw, remedy, given)
        columns = [ColumnSpec(f.name, "bytes", "payload") if raw else column_of(f) for f in schema]
        for number in integers:
            columns[number] = columns[number]._replace(kind="int64")
        self._integers = integers
        self._floats = {
            column.feature: number
            for number, (column, field) in enumerate(zip(columns, schema, strict=True))
            if column.kind == "float" and (given or INTEGERS_KEY in (field.metadata or {}))
        }
        # Where a feature and a feature list share a name, a record may well have only one of them.
        strict = given is not None and all(feature_of(field) == field.name for field in given)
        narrow = {
            number: field.type.value_type
            for number, (column, field) in enumerate(zip(columns, schema, strict=True))
            if narrows
            and column.shape == "list"
            and getattr(field.type, "value_type", None) in _NARROW
        }
        sizes = [
            (n, kind.byte_width, pa.types.is_signed_integer(kind)) for n, kind in narrow.items()
        ]
        self._narrows = bool(narrow)
        whole = projection.whole and not raw
        self._decoder = partial(_native.Decoder, columns, whole, check_crc, narrow=sizes)
        self._native = self._decoder(strict)
        self._types = {column.feature: f.type for column, f in zip(columns, schema, strict=True)}
        stored = [
            # Arrow's C interface would cut a name at a NUL. `_cast` restores it.
            pa.field(field.name.replace("\0", ""), column.type(), metadata=field.metadata)
            for column, field in zip(columns, schema, strict=True)
        ]
        for number, kind in narrow.items():
            stored[number] = stored[number].with_type(pa.list_(kind))
        self._stored = pa.schema(stored, schema.metadata)
        self._to_convert = [i for i, field in enumerate(schema) if field != stored[i]]
        forms = [_form_of(*each) for each in zip(columns, schema, stored, strict=True)]
        self._forms = "".join(forms) if all(forms) and not narrow else None
        self._arrays = [(at, _ARRAYS[form]) for at, form in enumerate(forms) if form in _ARRAYS]

    def row(self, data: Bytes, start: int) -> list[Any] | None:
        if self._forms is None or not (row := self._native.row(data, start, self._forms)):
            return None
        for at, dtype in self._arrays:
            if row[at] is not None:
                row[at] = np.frombuffer(row[at], dtype)
        return row

    def decode(self, frames: Frames) -> Decoded:
        try:
            array, found = self._native.decode(frames.buffers, frames.refs)
        except OverflowError as error:
            raise SchemaError(f"{frames.locate(0)}: {error}. Use smaller batches.") from None
        except ValueError:  # the checked cast says which record has a value that does not fit
            if not self._narrows:
                raise
            return self._variant(self._integers, narrows=False).decode(frames)
        for row, code, feature, form in found:
            if code == "shape":  # the record may truly lack it, so this is no error
                message = (
                    f"{frames.locate(row)} has {feature!r} as a {form}, but the schema gives it as "
                    f"{self._types[feature]}, so it reads as null. A feature list is a list of "
                    "lists, and a feature is not."
                )
                warn(message)
                self._native = self._decoder(False)  # once is enough
                return self.decode(frames)
        if found and self._floats:
            groups: dict[str, list[int]] = {}
            for row, code, feature, kind in found:
                if code == "kind" and kind == "int64" and feature in self._floats:
                    groups.setdefault(feature, []).append(row)
            if groups:
                return self._decode_groups(frames, groups)
        batch = pa.record_batch(_Exported(self._stored, array))
        faults = [Fault(fault[0], self._explain(frames, *fault)) for fault in found]
        return self._convert(frames, batch, faults) if self._to_convert else Decoded(batch, faults)

    def _decode_groups(self, frames: Frames, groups: dict[str, list[int]]) -> Decoded:
        """Each group with its feature as integers, and the other rows as usual, back in order."""
        parts = [
            (self._variant((*self._integers, self._floats[feature])), np.array(rows))
            for feature, rows in groups.items()
        ]
        others = np.delete(np.arange(len(frames)), np.concatenate([rows for _, rows in parts]))
        batches, good, faults = [], [], []
        for decoding, rows in [*parts, (self, others)]:
            batch, own = decoding.decode(frames.take(rows))
            batches.append(batch)
            good.append(np.delete(rows, [fault.row for fault in own]))
            faults += [Fault(int(rows[fault.row]), fault.error) for fault in own]
        batch = take(pa.concat_batches(batches), np.argsort(np.concatenate(good)))
        return Decoded(batch, sorted(faults, key=lambda fault: fault.row))

    def _explain(self, frames: Frames, row: int, code: str, feature: str, found: str) -> Error:
        if code in ("bounds", "checksum"):
            return frames.damage(row)
        if code == "malformed":
            return frames.damage(row, not_an_example(self.check_crc))
        if code == "unseen":
            problem = f"has the feature {feature!r}, which the schema lacks"
        else:
            held = f"{found} values" if found != "1" else "1 value"
            problem = f"has {held} in {feature!r}, which the schema gives as {self._types[feature]}"
        return SchemaError(f"{frames.locate(row)} {problem}. {self._remedy}")

    def _convert(self, frames: Frames, batch: pa.RecordBatch, faults: list[Fault]) -> Decoded:
        try:
            return Decoded(self._cast(batch), faults)
        except CastError:
            pass
        # A schema error ends the read, so only the first matters: keep the rows before it.
        good = bisect_left(
            range(len(batch)), True, key=lambda n: bool(self._refusal(batch[: n + 1]))
        )
        row = int(np.delete(np.arange(len(frames)), [fault.row for fault in faults])[good])
        problem = self._refusal(batch[: good + 1])
        error = SchemaError(f"{frames.locate(row)} {problem}. {self._remedy}")
        faults = [fault for fault in faults if fault.row < row]
        faults += [Fault(later, error) for later in range(row, len(frames))]
        return Decoded(self._cast(_compact(batch[:good])), faults)

    def _refusal(self, batch: pa.RecordBatch) -> str | None:
        try:
            self._cast(_compact(batch))
        except CastError as error:
            return str(error)
        return None

    def _cast(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = batch.columns
        for number in self._to_convert:
            field = self._schema.field(number)
            if arrays[number].null_count and not field.nullable:
                raise CastError(f"lacks {field.name!r}, which the schema does not allow")
            try:
                arrays[number] = cast(arrays[number], field.type)
            except CastError as error:
                problem = f"has a value in {field.name!r} that {field.type} cannot hold ({error})"
                raise CastError(problem) from None
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


def _form_of(column: ColumnSpec, field: pa.Field, stored: pa.Field) -> str:
    """The column's letter for the native `row`, or "" if it needs more than that gives."""
    is_text = field != stored and field == stored.with_type(column.type(text=True))
    if column.shape == "steps" or not (field == stored or (is_text and column.kind == "bytes")):
        return ""
    letter = "t" if is_text else column.kind[0]
    return letter.upper() if column.shape in ("fixed", "list") else letter


def _compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A copy of a slice, since casting a list looks at values beyond the slice."""
    return pa.concat_batches([batch])
