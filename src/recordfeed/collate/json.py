"""JSON Lines from any Arrow data: strictly valid, exact, and safe to show on a terminal.

| Value | JSON |
|-|-|
| bytes that are text | a string |
| other bytes | `{"base64": "..."}` |
| NaN and the infinities | `"NaN"`, `"Infinity"`, `"-Infinity"` |
| dates, times, timestamps, durations | an ISO 8601 string |
| decimals, UUIDs | a string |
| maps | a list of `{"key": ..., "value": ...}` |
| tensors | nested lists |
"""

from __future__ import annotations

import base64
import datetime
import json
import math
import re
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import as_bytes, as_ndarray
from recordfeed.core.arrow import is_list, nulls_of, plain, to_numpy, unnest
from recordfeed.core.errors import SchemaError
from recordfeed.core.types import as_text

# JSON lets these through raw, but terminals act on them, and some readers split lines at them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False)
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def json_lines(batch: pa.RecordBatch) -> list[str]:
    """One JSON object for each row, with no line ending."""
    return [_line(row) for row in _objects(batch.schema.names, batch.columns, len(batch))]


def json_line(value: Any) -> str:
    """Any Python or NumPy value as one line of JSON."""
    return _line(json_value(value))


def json_value(value: Any) -> Any:
    """Any Python or NumPy value as one that `json.dumps` takes."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(as_bytes(value))
    if isinstance(value, list | tuple | range):
        return [json_value(item) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise SchemaError(f"Keys must be strings in JSON, and these are not: {list(value)}.")
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return _duration(value // datetime.timedelta(microseconds=1), "us")
    if isinstance(value, Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, pa.Array):
        return _values(value)
    if hasattr(value, "__array__"):
        array = as_ndarray(value)
        if array.dtype.kind == "M":
            return np.datetime_as_string(array).tolist()
        if array.dtype.kind not in "mcV" and array.dtype.char != "g":
            return json_value(array.tolist())
    what = getattr(value, "dtype", type(value).__name__)
    raise SchemaError(f"JSON cannot hold a {what}. Convert it to numbers, strings or bytes.")


def _line(value: Any) -> str:
    text = _ENCODER.encode(value)
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _from_bytes(data: bytes) -> str | dict[str, str]:
    text = as_text(data)
    return {"base64": base64.b64encode(data).decode()} if text is None else text


def _duration(count: int, unit: str) -> str:
    return f"{'-' if count < 0 else ''}PT{Decimal(abs(count)).scaleb(-_DIGITS[unit]):f}S"


def _objects(names: list[str], columns: Sequence[pa.Array], rows: int) -> list[dict[str, Any]]:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SchemaError(f"Two columns are named {twice!r}. Rename one of them.")
    if not names:
        return [{} for _ in range(rows)]
    values = zip(*map(_values, columns), strict=True)
    return [dict(zip(names, row, strict=True)) for row in values]


def _values(array: pa.Array) -> list[Any]:
    if isinstance(array.type, pa.FixedShapeTensorType) and not array.type.shape:
        return [one and one[0] for one in _values(array.storage)]
    if isinstance(array.type, pa.UuidType):
        return [json_value(value) for value in array.to_pylist()]
    array = plain(array)
    type = array.type
    if is_list(type) or pa.types.is_map(type):
        elements, offsets = unnest(array)
        flat = _values(elements)
        return _with_nulls([flat[start:stop] for start, stop in pairwise(offsets.tolist())], array)
    if pa.types.is_struct(type):
        return _with_nulls(_objects(type.names, array.flatten(), len(array)), array)
    if pa.types.is_duration(type):
        counts = to_numpy(array.view(pa.int64())).tolist()
        return _with_nulls([_duration(count, type.unit) for count in counts], array)
    if pa.types.is_temporal(type) and not pa.types.is_interval(type):
        if getattr(type, "tz", None):  # the instant is what is stored, and UTC needs no database
            array = array.view(pa.timestamp(type.unit))
        zone = "Z" if getattr(type, "tz", None) else ""
        texts = array.cast(pa.string()).to_pylist()
        return [text and text.replace(" ", "T") + zone for text in texts]
    if pa.types.is_integer(type) or pa.types.is_boolean(type) or pa.types.is_floating(type):
        values = to_numpy(array)
        items = values.tolist()
        return _with_nulls(items if np.isfinite(values).all() else json_value(items), array)
    return [json_value(value) for value in array.to_pylist()]


def _with_nulls(values: list[Any], array: pa.Array) -> list[Any]:
    if (nulls := nulls_of(array)) is not None:
        for row in np.flatnonzero(nulls).tolist():
            values[row] = None
    return values
