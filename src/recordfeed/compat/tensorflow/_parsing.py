"""TensorFlow's four parsing functions, giving NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from recordfeed import _native
from recordfeed.compat._payloads import as_piece, decode
from recordfeed.compat.tensorflow import _tensors
from recordfeed.compat.tensorflow._specs import SparseTensorValue, Spec, settle
from recordfeed.compat.tensorflow.errors import InvalidArgumentError
from recordfeed.core.arrays import as_bytes
from recordfeed.formats.example.schema import ColumnSpec

Features: TypeAlias = Mapping[str, Any]
Parsed: TypeAlias = dict[str, Any]


def parse_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> Parsed:
    """Parse a sequence of serialized Examples into arrays whose first axis is the batch.

    >>> parse_example(payloads, {"label": FixedLenFeature([], "int64")})["label"]

    Bytes come in object arrays, and a `VarLenFeature` as a `SparseTensorValue`. A single payload
    is parsed as by `parse_single_example`. `example_names` and `name` are taken and ignored.

    Raises:
        InvalidArgumentError: A record is not an Example, or does not match `features`.
    """
    if not features:
        raise ValueError("Argument `features` cannot be None or empty.")
    return parse_sequence_example(serialized, features)[0]


def parse_single_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> Parsed:
    """As `parse_example`, for one payload and with no batch axis."""
    return parse_example(_single(serialized), features)


def parse_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed, Parsed]:
    """The context, the feature lists padded with zeros, and the lengths of the dense lists."""
    context, sequences = settle(context_features), settle(sequence_features)
    _check(context, sequences)
    payloads, is_single = _payloads(serialized)
    columns = _columns(payloads, context, sequences)
    steps = list(zip(sequences, columns[len(context) :], strict=True))
    results = (
        {spec.name: _tensors.feature(spec, columns[i]) for i, spec in enumerate(context)},
        {spec.name: _tensors.feature_list(spec, column) for spec, column in steps},
        {spec.name: _tensors.lengths(column) for spec, column in steps if spec.layout != "sparse"},
    )
    for result in results if is_single else ():
        result.update({name: _unbatched(value) for name, value in result.items()})
    return results


def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed]:
    """The context and the feature lists of one SequenceExample."""
    return parse_sequence_example(_single(serialized), context_features, sequence_features)[:2]


def _check(context: Sequence[Spec], sequences: Sequence[Spec]) -> None:
    if not context and not sequences:
        raise ValueError("Both context_features and sequence_features are None or empty.")
    for spec in context:
        if not spec.allow_missing:
            raise ValueError(f"FixedLenSequenceFeature {spec.name} requires allow_missing=True.")
    for spec in sequences:
        if spec.layout == "fixed":
            raise ValueError(f"Feature list {spec.name} needs a FixedLenSequenceFeature.")
        if spec.default is not None:
            raise ValueError(f"Feature list {spec.name} cannot have a default_value.")


def _single(serialized: Any) -> bytes:
    payloads, _ = _payloads(serialized)
    if len(payloads) != 1:
        raise ValueError(f"Input serialized must be a scalar, not {len(payloads)} payloads.")
    return payloads[0]


def _payloads(serialized: Any) -> tuple[list[bytes], bool]:
    """The payloads, and whether there was one with no batch round it."""
    if hasattr(serialized, "numpy"):
        serialized = serialized.numpy()
    if isinstance(serialized, pa.Array | pa.ChunkedArray):
        serialized = serialized.to_pylist()
    elif isinstance(serialized, np.ndarray):
        if serialized.dtype.kind == "S":  # its items lose their trailing zeros
            raise TypeError("Pass a list or an object array: NumPy's bytes type drops final NULs.")
        serialized = serialized.tolist()
    is_single = isinstance(serialized, bytes | bytearray | memoryview | str)
    items = [serialized] if is_single else serialized
    return [item if type(item) is bytes else _encoded(item) for item in items], is_single


def _encoded(item: Any) -> bytes:
    return item.encode() if isinstance(item, str) else as_bytes(item)


def _columns(
    payloads: list[bytes], context: Sequence[Spec], sequences: Sequence[Spec]
) -> list[pa.ListArray]:
    columns = [ColumnSpec(spec.name, spec.kind, "list") for spec in context]
    columns += [ColumnSpec(spec.name, spec.kind, "steps") for spec in sequences]
    batch, faults = decode(as_piece(payloads), tuple(columns))
    if faults:
        row = faults[0].row
        raise InvalidArgumentError(_mismatch(payloads[row], row, context, sequences))
    return list(batch.columns)


def _mismatch(payload: bytes, row: int, context: Sequence[Spec], sequences: Sequence[Spec]) -> str:
    try:
        features, lists = _native.parse_example(payload)
    except ValueError:
        features, lists = {}, {}
    found = [(spec, features.get(spec.name)) for spec in context]
    found += [(spec, step) for spec in sequences for step in lists.get(spec.name, ())]
    for spec, values in found:
        if values is not None and getattr(values, "dtype", np.dtype(object)) != spec.dtype:
            return (
                f"Key: {spec.name}, Index: {row}. Data types don't match. Data type: "
                f"{getattr(values, 'dtype', 'string')} but expected type: {spec.type_name}"
            )
    return f"Could not parse example input at index {row}."


def _unbatched(value: Any) -> Any:
    if isinstance(value, SparseTensorValue):
        return SparseTensorValue(value.indices[:, 1:].copy(), value.values, value.dense_shape[1:])
    return value[0]
