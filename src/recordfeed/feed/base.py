"""What a feed and the loaders over it share: the loop, and the position that it moves."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import Any, TypeAlias

from recordfeed.collate.lazy_bytes import Postponed
from recordfeed.core.deferred import Deferrable
from recordfeed.core.options import check_count
from recordfeed.core.rank import Rank, RankFinder
from recordfeed.core.warn import warn
from recordfeed.feed import agreement, state
from recordfeed.feed.assembler import Assembler, Tally
from recordfeed.feed.epoch import Epoch
from recordfeed.feed.feedable import Feedable
from recordfeed.feed.finisher import Finisher, has_valid
from recordfeed.feed.lookahead import Lookahead
from recordfeed.feed.overruns import overruns
from recordfeed.feed.position import Position, Progress
from recordfeed.feed.schedule import Schedule
from recordfeed.feed.stats import FeedStats, Usage

Batches: TypeAlias = Generator[Any, None, None]
Produced: TypeAlias = Generator[tuple[Any, Tally], None, None]

_VALID_DROPPED = (
    "The feed's transform dropped '_valid' from a batch in which some rows only repeat others, so "
    "they will count as records. Keep it in what the transform returns, and weigh each row by it."
)


class BaseFeed(Deferrable):
    """The loop and the state. A subclass that `_wraps` a feed makes its batches in another way."""

    batch_sampler = None
    """Always None. Lightning reads it from any loader that has a sampler."""

    # `repeat` leaves it for the iterator, which it gets from `__iter__`: a subclass may wrap that.
    _lookahead: Lookahead | None = None
    _looks_ahead = True
    _preparations: Sequence[Callable[[], None]] = ()

    def __init__(self, assembler: Assembler, finisher: Finisher) -> None:
        self._assembler = assembler
        self._finisher = finisher
        self._options = options = finisher.options
        self._ranks = RankFinder(options.rank, options.world_size)
        self._position = Position(options.lanes)
        self._heavy = finisher.collator.decodes or options.transforms
        self._usage = Usage()
        self._told: set[str] = set()

    def __len__(self) -> int:
        """The steps in a whole epoch: the same on every rank, wherever the feed stands."""
        return self._length(self._ranks.rely())

    def __iter__(self) -> Batches:
        return self._iterate(self._produce)

    def repeat(self, epochs: int | None = None, *, until_epoch: int | None = None) -> Batches:
        """Epoch after epoch, by default without end.

        Args:
            epochs: Stop after this many, counted from here. A resumed epoch counts as one.
            until_epoch: Stop before this epoch, and so at the same place after any resume.
        """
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
            left = math.inf if epochs is None else epochs
            stop = math.inf if until_epoch is None else until_epoch

            def may_start(number: int) -> bool:
                return self._looks_ahead and left > 0 and number < stop

            with closing(Lookahead(self._position, self._epoch, may_start)) as lookahead:
                while left and goes_on():
                    left -= 1
                    self._lookahead = lookahead
                    yield from self

        goes_on()  # raises here, and not only at the first batch
        return batches()

    @property
    def epoch(self) -> int:
        """The epoch that is running. It moves on when its loop runs out, or the next begins."""
        return self._position.epoch

    @property
    def sampler(self) -> Any:
        """An object with `set_epoch`, for trainers such as Lightning that call it there."""
        return SimpleNamespace(set_epoch=self._set_trainers_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Naming the current one keeps a loaded position."""
        check_count("epoch", epoch, 0)
        resumed = self._position.current.start.position > 0
        if resumed and epoch != self.epoch and (left := self._remaining()):
            warn(
                f"set_epoch({epoch}) leaves the resumed epoch {self.epoch} unfinished, with "
                f"{left.total - left.start:,} records left. To go on where the "
                "state was saved, start the loop at feed.epoch."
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
        feedable, progress = state.restore(state_dict, self._feedable, self._options)
        self._assembler.feedable = feedable
        self._position.load(progress)

    def check_ranks(self) -> None:
        """Make sure that the processes' feeds together give each record once.

        Every process of the job must call it. Processes may share a rank.

        Raises:
            StateError: They differ in data, settings or position, or some rank has no process.
        """
        rank, saved = self._ranks.guess(), self.state_dict()
        facts = {name: saved[name] for name in ("order", "records", "epoch", "position", "lanes")}
        batching = {"batch_size": self._options.batch_size, "tail": self._remaining().tail}
        agreement.check(
            rank, {**saved["settings"], **batching, **facts, "data": saved["fingerprint"]}
        )
        self._ranks.find()  # raises or warns if that guess was all there is

    def stats(self) -> FeedStats:
        """What this feed has done so far. Printed, it says whether the feed is the bottleneck."""
        return self._usage.stats(self._assembler.meter.totals())

    @property
    def _feedable(self) -> Feedable:
        return self._assembler.feedable  # a state may replace it, for the loaders too

    def _set_trainers_epoch(self, epoch: int) -> None:
        # A run that starts after epoch 0 was resumed. It should not move on from there at once.
        at_once = epoch - 1 == self.epoch > 0 and self._usage.batches <= 1
        if at_once and not self._position.current.start.position and (left := self._remaining()):
            warn(
                f"The trainer resumed at epoch {self.epoch} and left it at once, with "
                f"{left.total - left.start:,} records left. Lightning does so when a run with "
                "max_steps resumes from the end of an epoch. Pass max_epochs in its place, or save "
                "with ModelCheckpoint(every_n_train_steps=...)."
            )
        self.set_epoch(epoch)

    def _prepare(self) -> None:
        """`Dataset.prepare` for each of its data sets. All processes must make the first call."""
        for prepare in self._preparations:
            prepare()
        self._preparations = ()  # so that one rank alone may ask again

    def _wraps(self, feed: BaseFeed) -> None:
        """Share the feed's parts, so that the two have one position."""
        feed._make()
        vars(self).update(vars(feed))

    def _produce(self, epoch: Epoch) -> Produced:
        return epoch.run(partial(self._finisher.batches, postpone=not self._heavy))

    def _progress(self, unused: int = 0) -> Progress:
        return self._position.progress(self._ranks.guess().world_size, unused)

    def _schedule(self, start: Progress, rank: Rank) -> Schedule:
        size, tail = self._options.batch_size, self._options.tail_for(rank.world_size)
        return Schedule(self._feedable.total, start.position, start.lanes, size, *rank, tail)

    def _epoch(self, number: int, schedule: Schedule) -> Epoch:
        return Epoch(number, schedule, self._assembler, self._options, self._heavy)

    def _remaining(self) -> Schedule:
        """The steps from the last batch handed out to the end of its epoch."""
        return self._schedule(self._progress(), self._ranks.guess())

    def _length(self, rank: Rank) -> int:
        return len(self._schedule(Progress(0, 0, 1), rank))

    def _iterate(self, produce: Callable[[Epoch], Produced], quiet: bool = False) -> Batches:
        """Hand out an epoch whose batches `produce` makes, on threads or in other processes."""
        lookahead = self._lookahead or Lookahead(self._position, self._epoch)
        self._lookahead = None
        refuse_dataloader_worker()
        asked, usage = perf_counter(), self._usage
        position, rank = self._position, self._ranks.find()
        start = position.next_start(rank.world_size)
        schedule = self._schedule(start, rank)
        self._warn_of_costs(schedule)
        epoch = lookahead.take(start.epoch, schedule)
        moves, interrupted, ours = position.moves, position.current, position.begin(start, schedule)
        try:
            with closing(produce(epoch)) as produced:
                for batch, (true, false, bad) in produced:
                    if position.moves != moves:
                        raise RuntimeError(
                            "The feed was moved by set_epoch() or load_state_dict() after this "
                            "iterator began. Iterate the feed again."
                        )
                    for each in bad:
                        each.report()
                    if false and not quiet and self._options.transforms and not has_valid(batch):
                        self._warn_once(_VALID_DROPPED)
                    if epoch.has_room:
                        lookahead.start_next()
                    position.current = ours
                    ours.steps += 1
                    if type(batch) is Postponed:
                        batch = batch.finish()
                    usage.batches += 1
                    usage.records += true
                    usage.waited += (given := perf_counter()) - asked
                    yield batch
                    usage.busy += (asked := perf_counter()) - given
            if position.moves == moves:
                position.finish(ours)
        finally:
            position.leave(ours, interrupted)

    def _warn_of_costs(self, schedule: Schedule) -> None:
        for message in overruns(self._feedable.members, schedule, self._options):
            self._warn_once(message)

    def _warn_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warn(message)


def started_ahead(produced: Produced, start: Callable[[Any], Any], count: int) -> Produced:
    """`start` of each batch, such as a copy to a device, called `count` batches early."""
    ahead: deque[tuple[Any, Tally]] = deque()
    with closing(produced):
        try:
            for batch, tally in produced:
                ahead.append((start(batch), tally))
                if len(ahead) > count:
                    yield ahead.popleft()
        except Exception:
            yield from ahead  # the batches before a failure are good
            raise
        yield from ahead


def refuse_dataloader_worker() -> None:
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data and torch_data.get_worker_info() is not None:
        raise RuntimeError(
            "A Feed was iterated inside a DataLoader worker, where every worker would give the "
            "same records. Use recordfeed.integrations.torch.DataLoader(feed, num_workers=...)."
        )
