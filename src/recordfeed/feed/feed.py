"""`Feed`: batches for training, and the one position that says how far it has come."""

from __future__ import annotations

import html
import itertools
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NoReturn, TypeAlias

from recordfeed.collate.batches import VALID, CollateOptions, Collator
from recordfeed.collate.lazy_bytes import Postponed
from recordfeed.core.errors import SchemaError
from recordfeed.core.options import check_count
from recordfeed.decoders.base import Decoder
from recordfeed.feed import state
from recordfeed.feed.epoch import Epoch
from recordfeed.feed.mix import Blend, BlendStock
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.schedule import Schedule
from recordfeed.feed.state import Progress
from recordfeed.feed.steps import Assembler, Finisher, Trouble
from recordfeed.feed.supply import SourceStock
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.stream import column_with_null

__all__ = ["Feed"]

Batches: TypeAlias = Generator[Any, None, None]
Produced: TypeAlias = Generator[tuple[Any, Sequence[Trouble]], None, None]


class Feed:
    """Batches for one rank of a training run; made by `Dataset.feed` or `mix(...).feed`.

    Iterating runs one epoch, from its start or from a loaded position. Finishing it moves to the
    next epoch; abandoning it does not.

        feed = ds.feed(256, shuffle=True)
        for batch in feed.repeat(3):
            train(batch)
            checkpoint(feed.state_dict())
    """

    __module__ = "recordfeed"

    def __init__(
        self,
        source: Source | Blend,
        projection: Projection,
        columns: Sequence[str],
        decoders: Mapping[str, Decoder],
        options: FeedOptions,
    ) -> None:
        self._source = source
        self._options = options
        self._seat = options.seat()
        self._tail = options.tail or ("keep" if self._seat.world_size == 1 else "pad")
        self._stock = (
            BlendStock(source, options)
            if isinstance(source, Blend)
            else SourceStock(source, projection, options)
        )
        sources, schema = self._stock.sources, projection.schema
        marks_valid = self._tail == "pad" or any(each.damage.skip for each in sources)
        if marks_valid and VALID in schema.names:
            raise SchemaError(
                f"The data has a column named {VALID!r}, which the feed needs to mark repeated "
                "and stand-in rows. Leave it out with select()."
            )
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
        self._assembler = Assembler(self._stock, schema, marks_valid)
        self._finisher = Finisher(collator, options)
        # An iterator begins at `_origin`; `_progress` follows the batches that are handed out.
        self._origin = self._progress = Progress(0, 0, options.lanes or self._seat.world_size)
        self._moves = 0
        self._stock.warn_if_poorly_mixed(self._origin.lanes)

    def __len__(self) -> int:
        """The steps in a whole epoch: the same on every rank, wherever the feed stands."""
        return len(self._schedule(self._origin._replace(position=0)))

    def __iter__(self) -> Batches:
        finish = partial(self._finisher.batches, postpone=not self._heavy)
        return self._iterate(lambda epoch: epoch.run(finish), self._heavy)

    def repeat(self, epochs: int | None = None) -> Batches:
        """Epoch after epoch, without end or `epochs` of them. A resumed epoch counts as one."""
        return self._repeat(self.__iter__, epochs)

    @property
    def epoch(self) -> int:
        """The epoch that is running, or that the next loop will run."""
        return self._origin.epoch

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Naming the current one keeps a loaded position."""
        check_count("epoch", epoch, 0)
        if epoch != self.epoch:
            self._move(self._start_of(int(epoch), self._origin.lanes))

    def state_dict(self) -> dict[str, Any]:
        """Where the run stands after the batches handed out: small JSON, equal on every rank."""
        return state.save(self._progress, self._stock, self._options)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved state, with any batch size and world size.

        Raises:
            StateError: It was saved on other data, or with another seed or shuffle.
        """
        saved = state.restore(state_dict, self._stock, self._options)
        self._move(saved if saved.position else self._start_of(saved.epoch, saved.lanes))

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
        options, (epoch, position, _) = self._options, self._progress
        more = f" and {len(self._columns) - 8} more" if len(self._columns) > 8 else ""
        return {
            "epoch": f"{epoch} at {position:,} of {self._stock.total:,} records",
            "steps": f"{len(self):,} of {options.batch_size:,} ({options.output}, {self._tail})",
            "rank": f"{self._seat.rank} of {self._seat.world_size}",
            "shuffle": f"{options.shuffle} with seed {options.seed}" if options.shuffle else "off",
            "columns": ", ".join(self._columns[:8]) + more,
        }

    def _schedule(self, origin: Progress) -> Schedule:
        size, total = self._options.batch_size, self._stock.total
        return Schedule(total, origin.position, origin.lanes, size, *self._seat, self._tail)

    def _start_of(self, epoch: int, lanes: int) -> Progress:
        return Progress(epoch, 0, self._options.lanes or lanes)

    def _move(self, progress: Progress) -> None:
        self._origin = self._progress = progress
        self._moves += 1

    def _iterate(self, produce: Callable[[Epoch], Produced], heavy: bool) -> Batches:
        """Begin an epoch whose batches `produce` makes, on threads or in other processes."""
        _refuse_dataloader_worker()
        origin = self._progress = self._origin
        schedule = self._schedule(origin)
        epoch = Epoch(origin.epoch, schedule, self._assembler, self._options.window_bytes, heavy)
        return self._hand_out(produce(epoch), origin, schedule, self._moves)

    def _hand_out(
        self, produced: Produced, origin: Progress, schedule: Schedule, moves: int
    ) -> Batches:
        # With several live iterators, the state follows whichever handed out a batch last.
        with closing(produced):
            for step, (batch, troubles) in enumerate(produced, 1):
                if self._moves != moves:
                    raise RuntimeError(
                        "The feed was moved by set_epoch() or load_state_dict() after this "
                        "iterator began. Iterate the feed again."
                    )
                for log, error in troubles:
                    log.report(error)
                self._origin = origin
                self._progress = Progress(origin.epoch, schedule.position(step), origin.lanes)
                yield batch.finish() if type(batch) is Postponed else batch
        if self._moves == moves:
            self._origin = self._progress = self._start_of(origin.epoch + 1, origin.lanes)

    def _repeat(self, iterate: Callable[[], Batches], epochs: int | None) -> Batches:
        if epochs is not None:
            check_count("epochs", epochs, 0)
        elif not len(self):
            raise ValueError(
                f"repeat() would never yield: {self._stock.total} records make no step "
                f"of {self._options.batch_size} on each of {self._seat.world_size} ranks."
            )

        def batches() -> Batches:
            for _ in itertools.count() if epochs is None else range(epochs):
                yield from iterate()

        return batches()


def _refuse_dataloader_worker() -> None:
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data and torch_data.get_worker_info() is not None:
        raise RuntimeError(
            "A Feed was iterated inside a DataLoader worker, where every worker would give the "
            "same records. Use recordfeed.integrations.torch.DataLoader(feed, num_workers=...)."
        )
