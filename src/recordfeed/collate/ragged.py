"""Lists of differing lengths in a batch: as `Ragged`, or made dense by `Pad`."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from recordfeed.core.imports import when_imported
from recordfeed.core.options import check_choice, check_count


# Not frozen: to change a batch's precision, Lightning sets the fields of a copy.
@dataclass(eq=False, slots=True)
class Ragged:
    """Rows of differing lengths, end to end: row i is `values[offsets[i]:offsets[i + 1]]`.

        ids = batch["ids"]
        ids[0], ids.lengths, len(ids)
        torch.nn.functional.embedding_bag(ids.values, weight, ids.offsets[:-1])

    It is a JAX pytree, whose leaves are its arrays.

    Attributes:
        values: An array; a `Ragged` for lists of lists; a dict for lists of structs and for maps.
        offsets: int64, starting at 0, and one longer than the number of rows.
    """

    values: Any
    offsets: Any

    @property
    def lengths(self) -> Any:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, key: int | slice) -> Any:
        """One row's values, or a run of rows as a `Ragged`. Neither copies the values."""
        if not isinstance(key, slice):
            row = range(len(self))[operator.index(key)]
            return rows_of(self.values, int(self.offsets[row]), int(self.offsets[row + 1]))
        start, stop, step = key.indices(len(self))
        if step != 1:
            raise ValueError("A slice of a Ragged cannot have a step.")
        offsets = self.offsets[start : max(start, stop) + 1]
        return Ragged(rows_of(self.values, int(offsets[0]), int(offsets[-1])), offsets - offsets[0])

    def __iter__(self) -> Iterator[Any]:
        for start, stop in itertools.pairwise(self.offsets.tolist()):
            yield rows_of(self.values, start, stop)

    def tolist(self) -> list[Any]:
        """The rows as nested Python lists."""
        return [_listed(row) for row in self]

    def to(self, *args: Any, **kwargs: Any) -> Ragged:
        """As `torch.Tensor.to`, or as `jax.device_put` if given a JAX device or sharding.

        NumPy arrays move too, but for bytes and text. The offsets follow, and stay integers.
        """
        jax, device = sys.modules.get("jax"), args[0] if args else kwargs.get("device")
        if jax and isinstance(device, jax.Device | jax.sharding.Sharding):
            put = partial(jax.device_put, device=device)
            return self._map(put, put)
        import torch

        device = torch.as_tensor(self.offsets)[:0].to(*args, **kwargs).device
        return self._map(
            lambda values: torch.as_tensor(values).to(*args, **kwargs),
            lambda offsets: torch.as_tensor(offsets).to(device),
        )

    def pin_memory(self) -> Ragged:
        """As `torch.Tensor.pin_memory`. PyTorch's loaders call it."""
        return self._map(_pinned, _pinned)

    def _map(self, on_numbers: Callable[[Any], Any], on_offsets: Callable[[Any], Any]) -> Ragged:
        def convert(values: Any) -> Any:
            if isinstance(values, Ragged):
                return values._map(on_numbers, on_offsets)
            if isinstance(values, dict):
                return {name: convert(part) for name, part in values.items()}
            stays = isinstance(values, np.ndarray) and values.dtype.kind not in "biufc"
            return values if stays or not hasattr(values, "dtype") else on_numbers(values)

        return Ragged(convert(self.values), on_offsets(self.offsets))


when_imported(
    "jax.tree_util", lambda trees: trees.register_dataclass(Ragged, ["values", "offsets"], [])
)


@dataclass(frozen=True)
class Pad:
    """How to make a variable list dense: `feed(pad={"ids": rf.Pad(0, length=128)})`.

    The batch also gets `<name>_length`. In lists of lists every level is padded, and the inner
    lengths come as `<name>_length_1` and so on. A scalar is a list of one, a null is an empty
    list, and a decoder's arrays are padded along their first axis.

    Attributes:
        value: What fills the rest of a row. For bytes and text, 0 means the empty value.
        length: The length of the outermost list; by default the longest in each batch.
        truncate: Cut a row that is longer than `length`. Without this, such a row raises.
        multiple_of: Round the longest in each batch up to a multiple of this.
        side: Where the padding goes.
        keep: Which end of a row survives `truncate`.
    """

    value: Any = 0
    length: int | None = None
    _: KW_ONLY
    truncate: bool = False
    multiple_of: int = 1
    side: Literal["left", "right"] = "right"
    keep: Literal["first", "last"] = "first"

    def __post_init__(self) -> None:
        check_count("multiple_of", self.multiple_of)
        check_choice("side", self.side, ("left", "right"))
        check_choice("keep", self.keep, ("first", "last"))
        if self.keep == "last" and not self.truncate:
            raise ValueError(
                'keep="last" says which end survives a cut, so it needs truncate=True.'
            )
        if self.length is not None:
            check_count("length", self.length, 0)
            if self.length % self.multiple_of:
                raise ValueError(f"length={self.length} is no multiple of {self.multiple_of}.")
        elif self.truncate:
            raise ValueError("truncate=True needs a length to cut at.")


def rows_of(values: Any, start: int, stop: int) -> Any:
    """A run of rows of an array, a `Ragged` or a dict of them."""
    if isinstance(values, dict):
        return {name: rows_of(part, start, stop) for name, part in values.items()}
    return values[start:stop]


def _listed(values: Any) -> Any:
    if isinstance(values, dict):
        fields = zip(*map(_listed, values.values()), strict=True)
        return [dict(zip(values, row, strict=True)) for row in fields]
    return values.tolist()


def _pinned(values: Any) -> Any:
    return values.pin_memory() if hasattr(values, "pin_memory") else values
