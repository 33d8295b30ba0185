"""Frames to Arrow: the native decoder, then casts, with every failure put into words."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.errors import Error, SchemaError
from recordfeed.core.types import CastError, cast
from recordfeed.formats.example.types import Column, column_of
from recordfeed.formats.frames import Frames
from recordfeed.source.protocol import Decoded, Fault, Projection

SAMPLED = 'The schema came from a sample: open with schema="exact", or pass a schema.'
GIVEN = "Correct the schema, or leave it out to have it inferred."


@dataclass
class _Exported:
    """A native struct array, in the form that `pa.record_batch` imports without a copy."""

    schema: pa.Schema
    array: Any

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[Any, Any]:
        return self.schema.__arrow_c_schema__(), self.array


class Decoding:
    """How to decode one projection. `remedy` ends the message of a `SchemaError`."""

    def __init__(
        self, projection: Projection, check_crc: bool, raw: bool = False, remedy: str = GIVEN
    ) -> None:
        self._schema = schema = projection.schema
        self._remedy = remedy
        self.check_crc = check_crc
        columns = [Column(f.name, "bytes", "payload") if raw else column_of(f) for f in schema]
        self._native = _native.Decoder(columns, projection.whole and not raw, check_crc)
        self._types = {column.feature: f.type for column, f in zip(columns, schema, strict=True)}
        stored = [
            pa.field(field.name, column.type(), metadata=field.metadata)
            for column, field in zip(columns, schema, strict=True)
        ]
        self._stored = pa.schema(stored, schema.metadata)
        self._to_convert = [i for i, field in enumerate(schema) if field != stored[i]]

    def decode(self, frames: Frames) -> Decoded:
        try:
            array, failures = self._native.decode(frames.buffers, frames.refs)
        except OverflowError as error:
            raise SchemaError(f"{frames.locate(0)}: {error}. Use smaller batches.") from None
        batch = pa.record_batch(_Exported(self._stored, array))
        faults = [Fault(failure[0], self._explain(frames, *failure)) for failure in failures]
        return self._convert(frames, batch, faults) if self._to_convert else Decoded(batch, faults)

    def _explain(self, frames: Frames, row: int, code: str, feature: str, found: str) -> Error:
        if code in ("bounds", "checksum"):
            return frames.damage(row)
        if code == "malformed":
            return frames.damage(row, "passes its checksum but is not a valid Example")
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


def _compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A copy of a slice, since casting a list looks at values beyond the slice."""
    return pa.concat_batches([batch])
