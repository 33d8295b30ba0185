"""Under `repeat`, an epoch's first windows are loaded while the epoch before it ends."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from recordfeed.feed.epoch import Epoch


class Lookahead:
    """Holds the next epoch, once that has been started. `follows(number)` says if one will run."""

    def __init__(self, follows: Callable[[int], bool] = lambda _: False) -> None:
        self.follows = follows
        self._held: tuple[Hashable, Epoch] | None = None

    def start(self, key: Hashable, epoch: Epoch) -> None:
        self._held = key, epoch
        epoch.load_ahead()

    def take(self, key: Hashable) -> Epoch | None:
        """The epoch that was started, unless the feed has been moved, or its rank has changed."""
        if self._held is None or self._held[0] != key:
            self.close()
            return None
        (_, epoch), self._held = self._held, None
        return epoch

    def close(self) -> None:
        if self._held:
            self._held[1].close()
        self._held = None
