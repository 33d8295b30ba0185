"""The saved state of a feed: a few numbers, and what they must be loaded into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordfeed.core.errors import StateError
from recordfeed.feed import order
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.position import Progress
from recordfeed.feed.supply import Stock

VERSION = 1

_FRESH_START = "To start an epoch afresh instead, call set_epoch()."


def save(progress: Progress, stock: Stock, options: FeedOptions) -> dict[str, Any]:
    return {
        "version": VERSION,
        "order": order.VERSION,
        **progress._asdict(),
        "settings": _settings(options),
        "records": stock.total,
        "fingerprint": stock.fingerprint(),
    }


def restore(state: Any, stock: Stock, options: FeedOptions) -> Progress:
    """The progress in a saved state, which must belong to this data and these settings."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError(f"Expected the dict that state_dict() returned, not {state!r:.200}.")
    if (state["version"], state.get("order")) != (VERSION, order.VERSION):
        raise StateError(
            f"The state has version {state['version']!r} and order {state.get('order')!r}, but "
            f"this release of recordfeed reads version {VERSION} and order {order.VERSION}. "
            f"Resume with the release that saved it. {_FRESH_START}"
        )
    saved = state.get("settings")
    for name, value in _settings(options).items():
        if (was := saved.get(name) if isinstance(saved, Mapping) else None) != value:
            raise StateError(
                f"The state was saved with {name}={was!r}, but this feed has {name}={value!r}, "
                f"which gives another order. Pass the saved value. {_FRESH_START}"
            )
    if state.get("fingerprint") != stock.fingerprint():
        records = state.get("records")
        detail = (
            f"it had {records} records an epoch, and this has {stock.total}"
            if records != stock.total
            else "the number of records is the same, but the files, the view or the mix differ"
        )
        raise StateError(
            f"The state was saved on other data: {detail}. Open the same data. {_FRESH_START}"
        )
    return Progress(
        _number(state, "epoch", 0, None),
        _number(state, "position", 0, stock.total),
        _number(state, "lanes", 1, None),
    )


def _settings(options: FeedOptions) -> dict[str, Any]:
    window = {"window_bytes": options.window_bytes} if options.shuffle is True else {}
    return {"shuffle": options.shuffle, "seed": options.seed, **window}


def _number(state: Mapping[str, Any], name: str, least: int, most: int | None) -> int:
    value: Any = state.get(name)
    if not hasattr(value, "__index__") or value < least or (most is not None and value > most):
        raise StateError(f"The state is damaged: its {name} is {value!r}. {_FRESH_START}")
    return int(value)
