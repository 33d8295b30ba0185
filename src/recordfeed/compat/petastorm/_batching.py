"""A reader's items regrouped into batches of one size, for the loaders."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Array, Ints
from recordfeed.core.keys import derive_key

Columns = dict[str, Array]


def shuffled(size: int, *key: Any) -> Ints:
    return _native.shuffled(size, derive_key(*key))


def key_of(reader: Any) -> str:
    """A key for a loader's shuffle: it follows the reader's seed, and differs with each pass."""
    return reader._shuffle_key() if hasattr(reader, "_shuffle_key") else secrets.token_hex()


def take(items: Iterator[Any], sizes: Iterable[int]) -> Iterator[list[Any]]:
    """Lists of these sizes, until the items end. Those before an error are delivered first."""
    for size in sizes:
        taken: list[Any] = []
        try:
            taken.extend(itertools.islice(items, size))
        except Exception:
            if taken:
                yield taken
            raise
        if taken:
            yield taken
        if len(taken) < size:
            return


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def pick(columns: Columns, rows: slice | Ints) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def join(parts: list[Columns]) -> Columns:
    for name, first in parts[0].items():
        if len(shapes := {first.shape[1:], *(part[name].shape[1:] for part in parts)}) > 1:
            raise ValueError(
                f"Field {name!r} has the shapes {sorted(shapes)}, which do not make one batch. "
                "Pad it in a TransformSpec."
            )
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rebatch(parts: Iterable[Columns], size: int, capacity: int, key: str) -> Iterator[Columns]:
    """Batches of `size` rows and a shorter last one. About `capacity` rows are shuffled at once."""
    held: list[Columns] = []
    count = 0
    for turn, part in enumerate(itertools.chain(parts, [None])):
        if part is not None:
            held.append(part)
            count += length(part)
        if not count or (part is not None and count < max(size, capacity)):
            continue
        pool = pick(join(held), shuffled(count, key, turn)) if capacity else join(held)
        # Half stays behind, to mix with the rows that come next.
        out = count if part is None else max((count - capacity // 2) // size, 1) * size
        held, count = [pick(pool, slice(out, None))] if count > out else [], count - out
        for start in range(0, out, size):
            yield pick(pool, slice(start, start + size))
