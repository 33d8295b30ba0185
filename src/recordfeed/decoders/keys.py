"""The keys from which random decoders draw: one for each row, and from it one for each decoder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from recordfeed.core.arrays import Ints
from recordfeed.core.keys import derive_key

Keys: TypeAlias = npt.NDArray[np.uint64]

_current: ContextVar[int | None] = ContextVar("key", default=None)


def record_keys(records: Ints, seed: int, epoch: int) -> Keys:
    """The keys of these records in a feed. A resumed run depends on them, so they never change."""
    start = np.uint64(derive_key("decode", seed, epoch))
    return _mixed(start + records.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def fresh_keys(count: int) -> Keys:
    """From the system, since a forked process would repeat any generator's numbers."""
    return np.frombuffer(os.urandom(8 * count), np.uint64)


def named_keys(keys: Keys, name: str) -> Keys:
    """The keys of a decoder whose `random_key` is `name`."""
    return _mixed(keys ^ np.uint64(derive_key("random_key", name)))


def current_key() -> int:
    """The key of the value for which a random decoder's `__call__` is running.

    It is what `decode_into` would get. It comes this way so that it passes through a subclass's
    own `__call__`. When a user calls the decoder, it is fresh each time that it is asked for.
    """
    key = _current.get()
    return int(fresh_keys(1)[0]) if key is None else key


@contextmanager
def using_key(key: int) -> Iterator[None]:
    token = _current.set(key)
    try:
        yield
    finally:
        _current.reset(token)


def _mixed(keys: Keys) -> Keys:
    """SplitMix64's finalizer: one to one, and each bit depends on all."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
