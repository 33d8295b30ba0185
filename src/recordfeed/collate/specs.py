"""The dtypes and shapes of a batch's arrays, as far as they are known before any is read."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from recordfeed.collate.ragged import Ragged
from recordfeed.decoders.base import Decoder, Shape


class Spec(NamedTuple):
    """An array in a batch, its first axis included. None is what only the data can tell."""

    dtype: np.dtype[Any] | None
    shape: Shape | None


def describe(empty: Any, decoder: Decoder | None) -> Any:
    """The specs of an output, from its form when it has no rows and the decoder that fills it."""
    if isinstance(empty, dict):
        return {name: describe(field, decoder) for name, field in empty.items()}
    if isinstance(empty, Ragged):
        return Ragged(describe(empty.values, decoder), Spec(np.dtype(np.int64), (None,)))
    # With no rows, an axis that only the data can tell has come out as 0.
    shape = tuple(axis or None for axis in empty.shape)
    if decoder:
        return Spec(decoder.dtype, None if decoder.shape is None else shape)
    return Spec(empty.dtype, shape)
