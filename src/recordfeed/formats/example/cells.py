"""One Python value as a feature's values: checked, and copied so the caller may reuse it."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrays import as_bytes, as_ndarray, refuse_file
from recordfeed.core.errors import SchemaError
from recordfeed.formats.example.rules import (
    EMPTY,
    INT64_MAX,
    FeatureLog,
    Form,
    null_in_list,
    too_deep,
    too_large,
    too_wide,
)
from recordfeed.formats.example.schema import Kind

INTS, FLOATS, BYTES = Form("int64", 1), Form("float", 1), Form("bytes", 1)

_INTEGERS = (int, np.integer, np.bool_)
_FLOATS = (float, np.floating)
_STRINGS = (str, bytes, bytearray, memoryview)
_SCALARS = _INTEGERS + _FLOATS + _STRINGS
_FLOAT32_MAX = float(np.finfo(np.float32).max)
# The most that one value adds to a record, besides the content of bytes.
_INT_BYTES, _FLOAT_BYTES, _STRING_BYTES = 10, 4, 6


# A feature list is a list with a cell for each step, or None where the step has no kind.
Cell: TypeAlias = "int | float | bytes | npt.NDArray[Any] | list[bytes] | list[Cell | None]"
# The form, the values, and a bound on their encoded size.
Converted: TypeAlias = tuple[Form, Cell, int]


def to_cell(name: str, value: Any, log: FeatureLog) -> Converted:
    if type(value) is int and -INT64_MAX <= value <= INT64_MAX:
        return INTS, value, _INT_BYTES
    if isinstance(value, _STRINGS):
        data = _bytes(name, value)
        return BYTES, data, len(data) + _STRING_BYTES
    if isinstance(value, _FLOATS):
        is_quiet = log.has_warned("narrow", name) and abs(float(value)) <= _FLOAT32_MAX
        if not is_quiet and array("f", (float(value),))[0] != value:
            log.numbers(name, np.array([value]))
        return FLOATS, float(value), _FLOAT_BYTES
    if isinstance(value, _INTEGERS) and not isinstance(value, np.timedelta64):
        if not -INT64_MAX - 1 <= (number := int(value)) <= INT64_MAX:
            raise too_wide(name, number)
        return INTS, number, _INT_BYTES
    if isinstance(value, list | tuple | range):
        return _from_list(name, value, log)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return _from_list(name, value.to_pylist(), log)
    if hasattr(value, "__array__") or isinstance(value, array):
        return _from_array(name, as_ndarray(value), log)
    refuse_file(name, value)
    remedy = "Convert it to one of those"
    if isinstance(value, Mapping):
        remedy = f'Give each of its values a key of its own, such as "{name}/x"'
    raise _unsupported(name, type(value).__name__, remedy)


def _bytes(name: str, value: str | bytes | bytearray | memoryview) -> bytes:
    if not isinstance(value, str):
        return value if type(value) is bytes else as_bytes(value)
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise SchemaError(
            f"Feature {name!r} holds a string that is not valid Unicode ({error.reason} at "
            f"position {error.start}). Encode it yourself and pass the bytes."
        ) from None


def _from_array(name: str, values: npt.NDArray[Any], log: FeatureLog) -> Converted:
    if type(values) is not np.ndarray:
        if np.ma.is_masked(values):
            raise null_in_list(name)
        values = np.asarray(values)
    if values.dtype.kind in "SUT" and not values.size:
        return BYTES, [], 0
    if values.dtype.kind in "OSUT":
        return _from_list(name, values.ravel().tolist(), log)
    if values.dtype.kind not in "biuf":
        raise _unsupported(name, str(values.dtype), "Convert it to one of those")
    is_float = values.dtype.kind == "f"
    size = values.size * (_FLOAT_BYTES if is_float else _INT_BYTES)
    if size > _native.MAX_RECORD_BYTES:
        raise too_large(f"Feature {name!r}")
    return FLOATS if is_float else INTS, log.numbers(name, values.flatten()), size


def _from_list(name: str, values: Sequence[Any], log: FeatureLog) -> Converted:
    types = set(map(type, values))
    if not types:
        return EMPTY, [], 0
    if np.timedelta64 in types:  # NumPy counts it among the integers
        raise _unsupported(name, "timedelta64", "Convert it to one of those")
    if all(issubclass(each, _STRINGS) for each in types):
        strings = [_bytes(name, value) for value in values]
        return BYTES, strings, sum(map(len, strings)) + _STRING_BYTES * len(strings)
    if all(issubclass(each, _INTEGERS) for each in types):
        numbers = _integers(name, values if types == {int} else map(int, values))
        return INTS, numbers, _INT_BYTES * len(values)
    if all(issubclass(each, _INTEGERS + _FLOATS) for each in types):
        if not all(issubclass(each, _FLOATS) for each in types):
            _check_exact_as_floats(name, values)
        wide = np.array(values, np.longdouble if np.longdouble in types else np.float64)
        return FLOATS, log.numbers(name, wide), _FLOAT_BYTES * len(values)
    if any(getattr(value, "ndim", None) == 0 and _is_tensor(value) for value in values):
        scalars = [as_ndarray(value).tolist() if _is_tensor(value) else value for value in values]
        return _from_list(name, scalars, log)
    if type(None) in types and (len(types) == 1 or any(issubclass(t, _SCALARS) for t in types)):
        if len(types) == 1 and log.forms.get(name, EMPTY).levels == 2:
            return _from_steps(name, values, log)
        raise null_in_list(name)
    if any(issubclass(each, _SCALARS) for each in types):
        raise _mixed(name, " and ".join(sorted(each.__name__ for each in types)))
    return _from_steps(name, values, log)


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def _integers(name: str, values: Any) -> npt.NDArray[np.int64]:
    numbers = values if isinstance(values, list) else list(values)
    try:
        return np.frombuffer(array("q", numbers), np.int64)
    except OverflowError:
        raise too_wide(name, max(numbers, key=abs)) from None


def _check_exact_as_floats(name: str, values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, _INTEGERS) and (
            abs(int(value)) > INT64_MAX or array("f", (int(value),))[0] != int(value)
        ):
            raise _mixed(name, f"floats and the integer {value}, which float32 cannot hold")


def _from_steps(name: str, steps: Sequence[Any], log: FeatureLog) -> Converted:
    kind: Kind = "none"
    cells: list[Cell | None] = []
    total = 0
    for step in steps:
        form, cell, size = (EMPTY, None, 0) if step is None else to_cell(name, step, log)
        if form.levels > 1:
            raise too_deep(name)
        if form != EMPTY:
            if kind not in ("none", form.kind):
                raise _mixed(name, f"{Form(kind, 1)} and {form}")
            kind = form.kind
        cells.append(cell)
        total += size + 3 * _STRING_BYTES  # a step is three messages, one inside the other
    return Form(kind, 2), cells, total


def _mixed(name: str, what: str) -> SchemaError:
    return SchemaError(f"Feature {name!r} mixes {what}. Give all its values one type.")


def _unsupported(name: str, what: str, remedy: str) -> SchemaError:
    return SchemaError(
        f"Feature {name!r} holds a {what}, and TFRecord has only integers, floats, bytes and "
        f"lists of them. {remedy}, or write Parquet."
    )
