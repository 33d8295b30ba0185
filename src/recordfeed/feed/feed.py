"""`Feed`: batches for training, and the one position that says how far it has come."""

from __future__ import annotations

import html
import itertools
import sys
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn, TypeAlias

import pyarrow as pa

from recordfeed.collate.batches import CollateOptions, Collator
from recordfeed.collate.lazy_bytes import Postponed
from recordfeed.core.errors import DataWarning
from recordfeed.core.options import check_count
from recordfeed.decoders.base import Decoder
from recordfeed.feed import state
from recordfeed.feed.assembler import Assembler, BadRecord, Finisher
from recordfeed.feed.epoch import Epoch
from recordfeed.feed.feedable import Feedable
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.position import Position, Progress
from recordfeed.feed.rank import Rank, RankFinder
from recordfeed.feed.schedule import Schedule
from recordfeed.source.stream import column_with_null

__all__ = ["Feed"]

Batches: TypeAlias = Generator[Any, None, None]
Produced: TypeAlias = Generator[tuple[Any, Sequence[BadRecord]], None, None]


class Feed:
    """Batches for one rank of a training run; made by `Dataset.feed` or `mix(...).feed`.

    Iterating runs one epoch, from its start or from a loaded position. After its last batch, the
    next loop runs the next epoch; a loop that is left earlier does not move the feed on.

        feed = ds.feed(256, shuffle=True)
        for batch in feed.repeat(until_epoch=3):
            train(batch)
            checkpoint(feed.state_dict())
    """

    __module__ = "recordfeed"
    batch_sampler = None  # Lightning reads it from any loader that has a sampler

    def __init__(
        self,
        feedable: Feedable,
        schema: pa.Schema,
        columns: Sequence[str],
        decoders: Mapping[str, Decoder],
        options: FeedOptions,
    ) -> None:
        self._feedable = feedable
        self._options = options
        self._ranks = RankFinder(options.rank, options.world_size)
        self._position = Position(options.lanes)
        sources = [member.source for member in feedable.members]
        self._files = [file for source in sources for file in source.files]
        self._assembler = Assembler(feedable, schema)
        self._assembler.marks_valid(self._tail)  # raises now if the name is taken
        collator = Collator(
            schema,
            columns,
            decoders,
            CollateOptions(options.output, options.fill, options.mask, options.pad),
            any(each.nested for each in sources),
        )
        for each in sources:
            collator.refuse_nulls(partial(column_with_null, each))
        self._columns = tuple(columns)
        self._heavy = bool(collator.decodes or options.transform or options.random_transform)
        self._finisher = Finisher(collator, options)
        for member in feedable.members:
            member.warn_if_poorly_mixed(self._progress().lanes)

    def __len__(self) -> int:
        """The steps in a whole epoch: the same on every rank, wherever the feed stands."""
        return self._length(self._ranks.rely())

    def __iter__(self) -> Batches:
        finish = partial(self._finisher.batches, postpone=not self._heavy)
        return self._iterate(lambda epoch: epoch.run(finish), self._heavy)

    def repeat(self, epochs: int | None = None, *, until_epoch: int | None = None) -> Batches:
        """Epoch after epoch, by default without end.

        Args:
            epochs: Stop after this many, counted from here. A resumed epoch counts as one.
            until_epoch: Stop before this epoch, and so at the same place after any resume.
        """
        return self._repeat(self.__iter__, epochs, until_epoch)

    @property
    def epoch(self) -> int:
        """The epoch that is running. It moves on when its loop runs out, or the next begins."""
        return self._position.epoch

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, for trainers that call it there."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Naming the current one keeps a loaded position."""
        check_count("epoch", epoch, 0)
        progress, resumed = self._progress(), self._position.current.start.position > 0
        if resumed and epoch != self.epoch and self._schedule(progress, self._ranks.guess()):
            warnings.warn(
                f"set_epoch({epoch}) leaves the resumed epoch {self.epoch} unfinished, with "
                f"{self._feedable.total - progress.position:,} records left. To go on where the "
                "state was saved, start the loop at feed.epoch.",
                DataWarning,
                stacklevel=2,
            )
        self._position.set_epoch(int(epoch))

    def state_dict(self, *, unused: int = 0) -> dict[str, Any]:
        """Where the run stands after the batches handed out: small JSON, equal on every rank.

        Args:
            unused: Leave out this many of the last batches, which a prefetcher still holds.
        """
        check_count("unused", unused, 0)
        return state.save(self._progress(int(unused)), self._feedable, self._options)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved state, with any batch size and world size.

        Raises:
            StateError: It was saved on other data, or with another seed or shuffle.
        """
        self._position.load(state.restore(state_dict, self._feedable, self._options))

    def __getitem__(self, index: object) -> NoReturn:
        # PyTorch's DataLoader takes any object with a length for a map-style dataset.
        _refuse_dataloader_worker()
        raise TypeError(
            "A Feed cannot be indexed. Iterate it, or, for worker processes, pass it to "
            "recordfeed.integrations.torch.DataLoader."
        )

    def __repr__(self) -> str:
        return f"<Feed: {'; '.join(f'{name} {text}' for name, text in self._facts().items())}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{name}</th><td style="text-align: left">{html.escape(text)}</td></tr>'
            for name, text in self._facts().items()
        )
        return f"<table><caption>recordfeed.Feed</caption>{rows}</table>"

    def _facts(self) -> dict[str, str]:
        options, rank, (epoch, position, _) = self._options, self._ranks.guess(), self._progress()
        form = f"{options.output}, {self._tail}"
        more = f" and {len(self._columns) - 8} more" if len(self._columns) > 8 else ""
        return {
            "epoch": f"{epoch} at {position:,} of {self._feedable.total:,} records",
            "steps": f"{self._length(rank):,} of {options.batch_size:,} ({form})",
            "rank": str(rank),
            "shuffle": f"{options.shuffle} with seed {options.seed}" if options.shuffle else "off",
            "columns": ", ".join(self._columns[:8]) + more,
        }

    @property
    def _tail(self) -> str:
        return self._options.tail_for(self._ranks.guess().world_size)

    def _progress(self, unused: int = 0) -> Progress:
        return self._position.progress(self._ranks.guess().world_size, unused)

    def _schedule(self, start: Progress, rank: Rank) -> Schedule:
        size, tail = self._options.batch_size, self._options.tail_for(rank.world_size)
        return Schedule(self._feedable.total, start.position, start.lanes, size, *rank, tail)

    def _length(self, rank: Rank) -> int:
        return len(self._schedule(Progress(0, 0, 1), rank))

    def _iterate(self, produce: Callable[[Epoch], Produced], heavy: bool) -> Batches:
        """Hand out an epoch whose batches `produce` makes, on threads or in other processes."""
        _refuse_dataloader_worker()
        position, rank = self._position, self._ranks.find()
        start = position.next_start(rank.world_size)
        schedule = self._schedule(start, rank)
        epoch = Epoch(start.epoch, schedule, self._assembler, self._options.window_bytes, heavy)
        moves, interrupted, ours = position.moves, position.current, position.begin(start, schedule)
        try:
            with closing(produce(epoch)) as produced:
                for batch, bad in produced:
                    if position.moves != moves:
                        raise RuntimeError(
                            "The feed was moved by set_epoch() or load_state_dict() after this "
                            "iterator began. Iterate the feed again."
                        )
                    for log, error in bad:
                        log.report(error)
                    position.current = ours
                    ours.steps += 1
                    yield batch.finish() if type(batch) is Postponed else batch
            if position.moves == moves:
                position.finish(ours)
        finally:
            position.leave(ours, interrupted)

    def _repeat(
        self, iterate: Callable[[], Batches], epochs: int | None, until_epoch: int | None
    ) -> Batches:
        for name, value in (("epochs", epochs), ("until_epoch", until_epoch)):
            if value is not None:
                check_count(name, value, 0)

        def goes_on() -> bool:
            rank = self._ranks.guess()
            if until_epoch is not None:
                return self._position.next_start(rank.world_size).epoch < until_epoch
            if epochs is None and not self._length(rank):
                raise ValueError(
                    f"repeat() would never yield: {self._feedable.total} records make no step "
                    f"of {self._options.batch_size} on each of {rank.world_size} ranks."
                )
            return True

        def batches() -> Batches:
            for _ in itertools.count() if epochs is None else range(epochs):
                if not goes_on():
                    return
                yield from iterate()

        goes_on()  # raises here, and not only at the first batch
        return batches()


def _refuse_dataloader_worker() -> None:
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data and torch_data.get_worker_info() is not None:
        raise RuntimeError(
            "A Feed was iterated inside a DataLoader worker, where every worker would give the "
            "same records. Use recordfeed.integrations.torch.DataLoader(feed, num_workers=...)."
        )
