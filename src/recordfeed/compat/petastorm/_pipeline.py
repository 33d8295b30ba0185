"""A reader's order, and reading along it from any position.

An epoch is a list of *pieces*: each chosen row group, whole or cut in `shuffle_row_drop_partitions`
slices. The order is a pure function of the seed, the number of resets and the epoch. Saved states
depend on it, so a change needs a new state version.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from recordfeed.compat.petastorm._batching import shuffled
from recordfeed.compat.petastorm._items import Items
from recordfeed.compat.petastorm._options import ReaderOptions
from recordfeed.compat.petastorm._selection import Selection
from recordfeed.compat.petastorm._store import OpenStore, Rows
from recordfeed.compat.petastorm.errors import NoDataAvailableError
from recordfeed.core.arrays import Ints
from recordfeed.core.pool import ordered_map

# Rows are decoded this many at a time, so that a large row group is never all decoded at once.
_TASK_ROWS, _TASK_BYTES = 1024, 1 << 20


class Position(NamedTuple):
    """The next item is number `item` of piece number `piece` in this epoch's order."""

    seed: int
    resets: int = 0
    epoch: int = 0
    piece: int = 0
    item: int = 0

    def shuffled(self, size: int, *salt: Any) -> Ints:
        return shuffled(size, self.seed, self.resets, self.epoch, *salt)


class _Task(NamedTuple):
    start: Position
    rows: Rows | None


class Pipeline:
    def __init__(self, store: OpenStore, options: ReaderOptions) -> None:
        self._store, self._options = store, options
        self.items = Items(store.schema, options)
        self.selection = Selection(store, options)
        self._projection = store.projection(field.name for field in self.items.fields)
        self._item_is_row = not (options.ngram or options.is_batched_reader)
        self.started = self.finished = 0  # pieces, for a reader's diagnostics

    def run(self, start: Position) -> Generator[tuple[Position, list[Any]], None, None]:
        """The items from `start` on, in lists, each with the position of its first."""
        options, fruitful = self._options, start.epoch
        self.started = self.finished  # an earlier run's unfinished pieces were dropped
        loaders = options.threads(waiting=self._store.source.files[0].remote)
        with (
            closing(ordered_map(self._load, self._pieces(start), loaders, loaders)) as loaded,
            closing(ordered_map(self._decode, self._tasks(loaded), options.threads())) as decoded,
        ):
            for position, items in decoded:
                if items:
                    fruitful = position.epoch
                    yield position, items
                elif options.num_epochs is None and position.epoch > fruitful + 1:
                    raise NoDataAvailableError("A whole epoch gave nothing, so reading would spin.")

    def _pieces(self, start: Position) -> Iterator[tuple[Position, int, int]]:
        options, groups = self._options, self.selection.groups
        slices = options.shuffle_row_drop_partitions
        size = len(groups) * slices
        while size and (options.num_epochs is None or start.epoch < options.num_epochs):
            order = start.shuffled(size) if options.shuffle_row_groups else np.arange(size)
            for piece in range(start.piece, size):
                group, part = divmod(int(order[piece]), slices)
                item = start.item if piece == start.piece else 0
                self.started += 1
                yield start._replace(piece=piece, item=item), int(groups[group]), part
            start = Position(start.seed, start.resets, start.epoch + 1)

    def _tasks(self, loaded: Iterator[list[_Task]]) -> Iterator[_Task]:
        for tasks in loaded:
            self.finished += 1
            yield from tasks

    def _rows(self, start: Position, group: int, part: int) -> Ints:
        options, count = self._options, int(self._store.counts[group])
        slices = options.shuffle_row_drop_partitions
        low, high = (-(-count * edge // slices) for edge in (part, part + 1))
        if options.ngram:  # a slice has the windows that start in it
            rows = self.selection.narrow(group, np.arange(low, count))
            return rows[: np.searchsorted(rows, high) + options.ngram.length - 1]
        order = start.shuffled(count, group) if options.shuffle_rows else np.arange(count)
        return self.selection.narrow(group, order[low:high])

    def _load(self, piece: tuple[Position, int, int]) -> list[_Task]:
        start, group, part = piece
        numbers = self._rows(start, group, part)[start.item if self._item_is_row else 0 :]
        if not len(numbers):
            return [_Task(start, None)]
        rows = self._store.read(group, self._projection, numbers)
        if not self._item_is_row:
            return [_Task(start, rows)]
        step = min(_TASK_ROWS, 1 + len(numbers) * _TASK_BYTES // max(rows.batch.nbytes, 1))
        return [
            _Task(start._replace(item=start.item + first), rows.slice(first, first + step))
            for first in range(0, len(numbers), step)
        ]

    def _decode(self, task: _Task) -> tuple[Position, list[Any]]:
        start, items = task.start, [] if task.rows is None else self.items.make(task.rows)
        if self._options.ngram and self._options.shuffle_rows:
            items = [items[i] for i in start.shuffled(len(items), "windows", start.piece)]
        return start, items if self._item_is_row else items[start.item :]
