"""Packed rows as the inputs of a causal model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from recordfeed.collate.batches import VALID
from recordfeed.collate.ragged import Ragged
from recordfeed.core.errors import SchemaError
from recordfeed.source.views.pack.options import POSITIONS, SEGMENT_IDS

IGNORED = -100
# FlashAttention's keywords, which a model takes but its signature does not name.
BOUNDARIES = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def packed_inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
    """A batch from `pack("input_ids", ...)` as keywords that keep its documents apart.

        loss = model(**packed_inputs(batch)).loss

    The labels are the tokens, or a packed `labels` column. They are -100 at each segment's first
    token, on padding, where a packed `loss_mask` is 0, and in rows that are false in `_valid`,
    which is passed on. Add no `attention_mask`: with one, the model ignores the boundaries.
    """
    for name in ("input_ids", SEGMENT_IDS, POSITIONS):
        if name not in batch:
            raise SchemaError(
                f"packed_inputs() needs {name!r}, and the batch has {list(batch)}. rename() the "
                'tokens to "input_ids", and then pack() them.'
            )
    if isinstance(batch["input_ids"], Ragged):
        raise SchemaError(
            "packed_inputs() needs rows of one length, and 'input_ids' is of variable length. "
            "In a mix, pack() every source to the same length."
        )
    tokens, positions = (torch.as_tensor(batch[name]).long() for name in ("input_ids", POSITIONS))
    is_padding = torch.as_tensor(batch[SEGMENT_IDS]) == 0
    is_ignored = positions == 0  # nothing in its own document predicts a first token
    if "loss_mask" in batch:
        is_ignored |= torch.as_tensor(batch["loss_mask"]) == 0
    valid = {VALID: torch.as_tensor(batch[VALID])} if VALID in batch else {}
    if valid:
        is_ignored |= ~valid[VALID][:, None]
    labels = torch.as_tensor(batch.get("labels", tokens)).long().masked_fill(is_ignored, IGNORED)

    # The padding is one more segment. Left at 0, it would be one for each of its tokens.
    positions = torch.where(is_padding, is_padding.cumsum(1) - 1, positions)
    starts = (positions.flatten() == 0).nonzero().flatten()
    bounds = torch.cat([starts, starts.new_tensor([positions.numel()])]).int()
    longest = int(positions.max()) + 1 if positions.numel() else 0
    return {
        "input_ids": tokens,
        "position_ids": positions,
        "labels": labels,
        "use_cache": False,  # with a cache, too, the model ignores the boundaries
        **dict(zip(BOUNDARIES, (bounds, bounds, longest, longest), strict=True)),
        **valid,
    }
