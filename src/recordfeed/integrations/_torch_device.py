"""Copying batches to a PyTorch device while the step before them runs."""

from __future__ import annotations

import copy
from collections.abc import MutableMapping
from contextlib import closing, nullcontext
from typing import Any

import torch

from recordfeed.collate.batches import to_torch
from recordfeed.feed.base import Produced


def copied_ahead(produced: Produced, device: torch.device) -> Produced:
    """The batches on `device`. The next one's copy starts before each is handed on."""
    side = torch.cuda.Stream(device) if device.type == "cuda" else None
    held: list[Any] = []
    failure = None
    with closing(produced):
        try:
            for batch, tally in produced:
                _meet(side)
                with torch.cuda.stream(side) if side else nullcontext():
                    held.append((_moved(batch, device), tally))
                if len(held) > 1:
                    yield held.pop(0)
        except Exception as error:
            failure = error  # the batch before it is good, and comes first
        _meet(side)
        yield from held
        if failure:
            raise failure


def _meet(side: Any) -> None:
    """Make each stream wait for what the other has queued.

    The model must not read a batch before its copy ends. And a copy may reuse the memory of a
    freed batch, which steps that are still queued may read.
    """
    if side:
        main = torch.cuda.current_stream(side.device)
        main.wait_stream(side)
        side.wait_stream(main)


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
