"""The saved state of a feed: a few numbers, and what they must be loaded into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordfeed.core.errors import StateError
from recordfeed.feed import order
from recordfeed.feed.feedable import Feedable
from recordfeed.feed.mix import Mixture
from recordfeed.feed.named_mix import NamedMixture
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.position import Progress

VERSION = 1

_FRESH_START = "To start an epoch afresh instead, call set_epoch()."


def save(progress: Progress, feedable: Feedable, options: FeedOptions) -> dict[str, Any]:
    return {
        "version": VERSION,
        "order": options.order,
        **progress._asdict(),
        "settings": _settings(options),
        "records": feedable.total,
        "fingerprint": feedable.fingerprint() + _small_sources(feedable, options, progress.lanes),
        **({"mix": feedable.history} if isinstance(feedable, NamedMixture) else {}),
    }


def restore(state: Any, feedable: Feedable, options: FeedOptions) -> tuple[Feedable, Progress]:
    """What to feed after a saved state, and from where. It must fit the data and the settings."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError(f"Expected the dict that state_dict() returned, not {state!r:.200}.")
    if state["version"] != VERSION or state.get("order") not in order.VERSIONS:
        raise StateError(
            f"The state has version {state['version']!r} and order {state.get('order')!r}, but "
            f"this release of recordfeed reads version {VERSION} and orders {order.VERSIONS}. "
            f"Resume with the release that saved it. {_FRESH_START}"
        )
    saved = state.get("settings")
    saved = {**(saved if isinstance(saved, Mapping) else {}), "order": state["order"]}
    for name, value in {**_settings(options), "order": options.order}.items():
        if (was := saved.get(name)) != value:
            raise StateError(
                f"The state was saved with {name}={was!r}, but this feed has {name}={value!r}, "
                f"which gives another order. Pass the saved value. {_FRESH_START}"
            )
    epoch, lanes = _number(state, "epoch", 0, None), _number(state, "lanes", 1, None)
    if isinstance(feedable, NamedMixture):
        position = _number(state, "position", 0, _number(state, "records", 0, None))
        progress = Progress(epoch, position, lanes)
        return feedable.resumed(state.get("mix"), state.get("fingerprint"), progress)
    fingerprint, slash, small = str(state.get("fingerprint")).partition("/")
    if (
        fingerprint != feedable.fingerprint()
        and fingerprint not in feedable.released_fingerprints()
    ):
        records = state.get("records")
        detail = (
            f"it had {records} records an epoch, and this has {feedable.total}"
            if records != feedable.total
            else "the number of records is the same, but the files, the view or the mix differ, or "
            "only one of the two runs has a text index="
        )
        raise StateError(
            f"The state was saved on other data: {detail}. Open the same data. {_FRESH_START}"
        )
    if slash and slash + small != _small_sources(feedable, options, lanes):
        raise StateError(
            "The state was saved with another window_bytes, which gives this mix another order. "
            f"Pass the saved value. {_FRESH_START}"
        )
    return feedable, Progress(epoch, _number(state, "position", 0, feedable.total), lanes)


def _settings(options: FeedOptions) -> dict[str, Any]:
    window = {"window_bytes": options.window_bytes} if options.shuffle is True else {}
    return {"shuffle": options.shuffle, "seed": options.seed, **window}


def _small_sources(feedable: Feedable, options: FeedOptions, lanes: int) -> str:
    """How many sources of an unshuffled mix fit their windows, and so are not cut into lanes.

    It follows the fingerprint, as a state may gain no key. The first release's states lack it, and
    so do those of a named mix, which hold its windows.
    """
    if options.shuffle or lanes == 1 or type(feedable) is not Mixture:
        return ""
    return f"/{sum(member.fits_window for member in feedable.members)}"


def _number(state: Mapping[str, Any], name: str, least: int, most: int | None) -> int:
    value: Any = state.get(name)
    if not hasattr(value, "__index__") or value < least or (most is not None and value > most):
        raise StateError(f"The state is damaged: its {name} is {value!r}. {_FRESH_START}")
    return int(value)
