"""TensorFlow: a feed as a typed `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import tensorflow as tf

from recordfeed.collate.ragged import Ragged
from recordfeed.collate.specs import Spec
from recordfeed.feed.feed import Feed

__all__ = ["to_dataset"]


def to_dataset(feed: Feed, *, signature: Any = None) -> tf.data.Dataset:
    """A dataset of the feed's batches. Each pass over it is one pass over the feed.

    Bytes and text become `tf.string` (a null is empty) and a `Ragged` a `tf.RaggedTensor`. Types
    come from the schema; behind a transform or a callable decoder they come from a look at the
    first batch, unless `signature` gives them as a structure of `tf.TypeSpec`. The feed's state
    counts what TensorFlow has taken, which includes what it has prefetched.

        model.fit(to_dataset(ds.feed(256, shuffle=True, transform=to_pair)), epochs=10)
    """
    if feed._options.output != "numpy":
        raise ValueError(f'to_dataset needs output="numpy", not {feed._options.output!r}.')

    def batches() -> Iterator[Any]:
        with closing(iter(feed)) as epoch:
            for batch in epoch:
                yield _map(_value, batch)

    signature = _signature(feed) if signature is None else signature
    return tf.data.Dataset.from_generator(batches, output_signature=signature)


def _signature(feed: Feed) -> Any:
    specs, rows = feed._specs()
    known: list[Spec | Ragged] = []
    _map(known.append, specs)
    if feed._options.transforms or not all(map(_is_typed, known)):
        # Where the input varies in shape, one batch says nothing about the sizes of the next.
        steady = all(isinstance(s, Spec) and s.shape and None not in s.shape[1:] for s in known)
        if (first := feed._first_batch()) is None:
            raise ValueError("The feed has no batch from which to tell the types. Pass signature=.")
        seen = _map(lambda value: _describe(value, steady), first)
        return _map(lambda spec: _type_spec(spec, None), seen)
    return _map(lambda spec: _type_spec(spec, rows), specs)


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of each array, Ragged or Spec. A Ragged of fields becomes a Ragged for each."""
    if isinstance(value, Ragged):
        return _map(lambda inner: function(Ragged(inner, value.offsets)), value.values)
    if isinstance(value, dict):
        return {name: _map(function, part) for name, part in value.items()}
    if isinstance(value, tuple | list) and not isinstance(value, Spec):
        return tuple(_map(function, part) for part in value)
    return function(value)


def _is_typed(spec: Spec | Ragged) -> bool:
    return _is_typed(spec.values) if isinstance(spec, Ragged) else spec.dtype is not None


def _describe(value: Any, steady: bool) -> Spec | Ragged:
    if isinstance(value, Ragged):
        return Ragged(_describe(value.values, steady), None)
    array = np.asarray(value)
    shape = [size if axis and steady else None for axis, size in enumerate(array.shape)]
    return Spec(array.dtype, tuple(shape))


def _type_spec(spec: Spec | Ragged, rows: int | None) -> tf.TypeSpec:
    depth = 0
    while isinstance(spec, Ragged):
        spec, depth = spec.values, depth + 1
    assert spec.dtype is not None
    dtype = {"O": tf.string, "M": tf.int64, "m": tf.int64}.get(spec.dtype.kind, spec.dtype)
    shape = spec.shape and (rows, *[None] * depth, *spec.shape[1:])
    return tf.RaggedTensorSpec(shape, dtype, depth) if depth else tf.TensorSpec(shape, dtype)


def _value(value: Any) -> Any:
    if isinstance(value, Ragged):
        return tf.RaggedTensor.from_row_splits(_value(value.values), value.offsets, validate=False)
    array = np.asarray(value)
    if array.dtype.kind in "Mm":
        return array.astype(np.int64)
    if array.dtype.kind != "O":
        return array
    cells = [b"" if cell is None else cell for cell in array.flat]
    if not all(isinstance(cell, bytes | str) for cell in cells):
        raise TypeError(
            "A column holds objects that are neither bytes nor text, such as images of several "
            "sizes. Give them one shape in a decoder or a transform, or leave the column out."
        )
    return tf.constant(cells, tf.string, array.shape)
