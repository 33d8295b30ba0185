"""Batches of NumPy arrays as PyTorch tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from recordfeed.collate.ragged import Ragged


def to_torch(value: Any) -> Any:
    """Numeric arrays as tensors on the same memory, in dicts and `Ragged` too. The rest stays."""
    return all_to_torch([value])[0]


def all_to_torch(steps: list[Any]) -> list[Any]:
    import torch

    # A tensor for each slice: views of one tensor would share autograd's version counter.
    def one(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value) if value.dtype.kind in "biufc" else value
        if isinstance(value, Ragged):
            return Ragged(one(value.values), one(value.offsets))
        return {k: one(v) for k, v in value.items()} if isinstance(value, dict) else value

    return [one(step) for step in steps]
