"""Copying batches to a PyTorch device while the step before them runs."""

from __future__ import annotations

import copy
from collections.abc import MutableMapping
from contextlib import closing
from typing import Any

import torch

from recordfeed.collate.to_torch import to_torch
from recordfeed.feed.base import Produced, started_ahead


def copied_ahead(produced: Produced, device: torch.device) -> Produced:
    """The batches on `device`. The next one's copy starts before each is handed on."""
    side = torch.cuda.Stream(device) if device.type == "cuda" else None

    def start(batch: Any) -> tuple[Any, Any]:
        if side is None:
            return _moved(batch, device), None
        # The copy may reuse the memory of a freed batch, which queued steps may still read.
        side.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(side):
            return _moved(batch, device), side.record_event()

    with closing(started_ahead(produced, start, 1)) as started:
        for (batch, copied), tally in started:
            if copied is not None:
                torch.cuda.current_stream(device).wait_event(copied)
            yield batch, tally


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, MutableMapping):
        moved = copy.copy(value)
        moved.update({name: _moved(part, device) for name, part in value.items()})
        return moved
    if isinstance(value, tuple | list):
        parts = [_moved(part, device) for part in value]
        return getattr(value, "_make", type(value))(parts)
    value = to_torch(value)
    # Elsewhere, the host could free or change the memory under a copy that does not block.
    return value.to(device, non_blocking=device.type == "cuda") if hasattr(value, "to") else value
