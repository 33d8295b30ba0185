"""PyTorch: a feed whose decoders and transforms run in processes, and map-style collation."""

from __future__ import annotations

import pickle
import traceback
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
import torch.utils.data

from recordfeed.collate.ragged import Ragged
from recordfeed.collate.to_torch import to_torch
from recordfeed.core.arrays import objects
from recordfeed.core.arrow import serialized
from recordfeed.core.damage import Place
from recordfeed.core.errors import Error
from recordfeed.core.keys import derive_key
from recordfeed.core.meter import Meter
from recordfeed.feed.assembler import Chunk, Origin, Tally
from recordfeed.feed.base import BaseFeed, Produced
from recordfeed.feed.epoch import Epoch
from recordfeed.feed.feed import Feed
from recordfeed.feed.finisher import Finisher, Mended
from recordfeed.integrations._torch_device import copied_ahead

__all__ = ["DataLoader", "collate"]

_SET_BY_THE_FEED = {
    "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "collate_fn", "in_order",
}  # fmt: skip


class DataLoader(BaseFeed):
    """The batches of a feed, with its decoders and transforms spread over worker processes.

    Use it when that work holds the GIL, or for pinned memory. This process still does all the
    reading, once, and keeps the state; workers are sent one step's rows at a time.

        loader = DataLoader(ds.feed(256, shuffle=True, output="torch"), num_workers=8)
        for batch in loader: ...
        state = loader.state_dict()

    Args:
        feed: From `Dataset.feed` or `Mix.feed`. The loader and its `feed` have one position.
        pin_memory: Pin tensors, which a feed gives with `output="torch"`.
        device: Give batches as tensors on this device. For CUDA they are pinned, and each is
            copied on a side stream while the one before it is in use.
        options: Passed to `torch.utils.data.DataLoader`: `prefetch_factor`, `persistent_workers`,
            `multiprocessing_context`, `worker_init_fn`, `timeout` and the like.
    """

    def __init__(
        self,
        feed: Feed,
        *,
        num_workers: int = 0,
        pin_memory: bool = False,
        device: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(feed, Feed):
            raise TypeError(f"DataLoader takes the result of ds.feed(...), not {type(feed)}.")
        if refused := sorted(_SET_BY_THE_FEED & options.keys()):
            raise TypeError(f"The feed makes the batches, so {refused[0]} does not apply here.")
        self._wraps(feed)
        self.feed = feed
        self._heavy = self._heavy and not num_workers  # the threads then only read
        self._device = None if device is None else torch.device(device)
        self._sampler = _Sampler()
        self._generator = torch.Generator()
        self._seeded_for: int | None = None
        self._loader = torch.utils.data.DataLoader(
            _Worker(self._finisher),
            batch_size=None,
            sampler=self._sampler,
            collate_fn=_unchanged,
            num_workers=num_workers,
            pin_memory=pin_memory or (self._device is not None and self._device.type == "cuda"),
            # PyTorch would seed workers from the global generator, and so disturb a resumed run.
            **{"generator": self._generator, **options},
        )
        # Otherwise workers are forked for each epoch, and must find none of our threads at work.
        self._looks_ahead = not num_workers or self._loader.persistent_workers

    def __repr__(self) -> str:
        return f"<DataLoader with {self._loader.num_workers} workers over {self.feed!r}>"

    def _produce(self, epoch: Epoch) -> Produced:
        loaded = self._load(epoch)
        return loaded if self._device is None else copied_ahead(loaded, self._device)

    def _load(self, epoch: Epoch) -> Produced:
        finisher, in_workers = self._finisher, self._loader.num_workers > 0
        if self._seeded_for != (rank := self._ranks.guess().rank):
            self._seeded_for = rank
            self._generator.manual_seed(derive_key("workers", self._options.seed, rank) >> 1)
        with closing(epoch.run(_pack if in_workers else finisher.batches)) as steps:
            # Workers are forked before the first job is asked for, and so before our threads.
            jobs = self._sampler.jobs = _Jobs(steps, in_workers)
            results = iter(self._loader)
            try:
                for result in results:
                    step, tally = jobs.sent.popleft()
                    if isinstance(result, _Raised):
                        result.error.add_note(f"In a DataLoader worker: {result.trace}")
                        raise result.error
                    if isinstance(result, _Failed):
                        # Only here is it known which file and record each row came from.
                        result = _Ready(next(finisher.batches(step)), {})
                    for stage, seconds in result.seconds.items():
                        finisher.meter.add(stage, seconds)
                    batch = result.batch
                    if type(batch) is Mended:
                        batch, tally = batch.batch, step.without(batch.failures, tally)
                    yield batch, tally
                    if self._loader.persistent_workers and self._sampler.jobs is not jobs:
                        raise RuntimeError("Persistent workers serve one iterator at a time.")
            finally:
                del results  # ends the workers now, even if a traceback keeps this frame
                jobs.sent.clear()
            if jobs.error:
                raise jobs.error


class _Job(NamedTuple):
    rows: bytes
    origin: Origin


class _Ready(NamedTuple):
    """A batch, and the seconds that a worker spent on each stage of it."""

    batch: Any
    seconds: Mapping[str, float]


class _Failed:
    """A worker met bad data, and the parent is to repeat the step for a full message."""


class _Raised(NamedTuple):
    """A worker's error. PyTorch would turn one such as `JSONDecodeError` into a RuntimeError."""

    error: Exception
    trace: str


def _pack(chunk: Chunk) -> Iterator[tuple[_Job, Chunk]]:
    for step in chunk.each():
        # Pickling a slice would copy all the steps that it was cut from.
        yield _Job(serialized(step.batch).to_pybytes(), step.origin), step


class _Jobs:
    """One epoch's jobs. A failure to read waits until the jobs before it have come back."""

    def __init__(self, steps: Produced, in_workers: bool) -> None:
        self._steps = steps
        self._in_workers = in_workers
        self.sent: deque[tuple[Any, Tally]] = deque()
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[_Job | _Ready]:
        try:
            for result, tally in self._steps:
                job, step = result if self._in_workers else (_Ready(result, {}), None)
                self.sent.append((step, tally))
                yield job
        except Exception as error:
            self.error = error


class _Sampler:
    """Lets one PyTorch loader, and so its persistent workers, serve epoch after epoch."""

    jobs: _Jobs

    def __iter__(self) -> Iterator[_Job | _Ready]:
        return iter(self.jobs)


class _Worker:
    """A map-style dataset whose keys are the jobs themselves."""

    def __init__(self, finisher: Finisher) -> None:
        self._finisher = finisher

    def __getitem__(self, job: _Job | _Ready) -> _Ready | _Failed | _Raised:
        if isinstance(job, _Ready):
            return job
        rows = pa.ipc.open_stream(bytearray(job.rows)).read_next_batch()
        step = Chunk(rows, (0, len(rows)), job.origin, lambda _: Place(""))
        finisher = replace(self._finisher, meter=Meter())
        try:
            (batch,) = finisher.batches(step)
        except Error:
            return _Failed()
        except Exception as error:
            with suppress(Exception):  # if it does not pickle, PyTorch's way is the best there is
                return _Raised(pickle.loads(pickle.dumps(error)), traceback.format_exc())
            raise
        return _Ready(batch, dict(finisher.meter.totals()))


def _unchanged(batch: Any) -> Any:
    return batch


def collate(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A `collate_fn` for a Dataset in PyTorch's own DataLoader, whose default rejects many rows.

    Numbers and arrays of one shape become tensors, arrays of several lengths a `Ragged`, and
    everything else (bytes, text, columns with nulls) an object array. A `Dataset.feed` is faster,
    and takes each column's form from the schema where this can only look at the batch.

        torch.utils.data.DataLoader(ds, batch_size=64, shuffle=True, collate_fn=collate)
    """
    return {name: to_torch(_stack([row[name] for row in rows])) for name in rows[0]} if rows else {}


def _stack(values: Sequence[Any]) -> Any:
    if all(isinstance(value, Mapping) for value in values):
        return collate(values)
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return np.array(values)
    if all(isinstance(value, np.ndarray) for value in values):
        if len({value.shape for value in values}) == 1:
            return np.stack(values)
        if len({(value.ndim, value.shape[1:]) for value in values}) == 1:
            return Ragged(np.concatenate(values), np.cumsum([0, *map(len, values)]))
    return objects(values)
