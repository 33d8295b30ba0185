"""Copying records to another format, compression or number of shards, in order or shuffled."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import pyarrow as pa

from recordfeed.core.damage import Damage, Place, corrupt
from recordfeed.core.pool import Map
from recordfeed.core.warn import warn
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.inputs import as_input, as_stored
from recordfeed.dataset.target import Target
from recordfeed.dataset.write import Written, write_to
from recordfeed.source.protocol import Source
from recordfeed.storage.output import remove
from recordfeed.storage.publish import publish
from recordfeed.storage.urls import anchored, beside, hidden_name, redact
from recordfeed.tools.images.shrink import Shrink
from recordfeed.tools.overwrite import refuse_to_overwrite
from recordfeed.tools.progress import pass_progress
from recordfeed.tools.shuffle import shuffled

# A shard that begins or ends inside a partition reads that partition twice, so they are small.
_PARTITIONS_PER_SHARD = 8
_LEAST_PARTITION_BYTES = 1 << 10


@dataclass(frozen=True)
class Job:
    """Records, and where they go: those of `dataset`, then those of `rest`. It pickles."""

    dataset: Dataset
    target: Target
    shuffle: bool = False
    seed: int | None = None
    rest: tuple[Dataset, ...] = ()
    shrink: Shrink | None = None


class Outcome(NamedTuple):
    """`unshrunk` has a sentence for each value that should be an image and does not decode."""

    written: Written
    damage: list[Damage]
    unshrunk: list[str]


def convert(job: Job, run: Map | None = None) -> Written:
    """Do `job`. No file appears unless all are whole. TFRecord payloads are copied unchanged.

    With `run`, each output shard is a job of its own. A shuffle needs all the records in one
    place, so it stays a single job.
    """
    refuse_to_overwrite(job.dataset._source, job.target.names)
    if run is None:
        return copy(job, _warn_unshrunk).written
    if job.shuffle or len(job.target.names) == 1:
        jobs, staged = [replace(job, target=_for_workers(job.target))], []
    else:
        jobs = _staged_shards(job, run)
        staged = [part.target.path for part in jobs]
    try:
        return _publish(job, staged, list(run(copy, jobs)))
    except BaseException:
        for name in staged:
            remove(name, job.target.storage_options)
        raise


def copy(job: Job, report: Callable[[str], None] | None = None) -> Outcome:
    """Do one job in this process. `report` is told at once of what the outcome would list."""
    unshrunk: list[str] = []
    source, target = job.dataset._source, job.target
    records = as_input(job.dataset, target, counted=len(target.names) > 1)
    rest = (as_input(each, target, counted=False).items for each in job.rest)
    stored = chain(records.items, chain.from_iterable(rest))
    if shrink := job.shrink:
        parts = (as_stored(each, target) for each in (job.dataset, *job.rest))
        stored = chain.from_iterable(shrink.batches(p, report or unshrunk.append) for p in parts)
        records = replace(records, schema=shrink.schema(records.schema))
    with closing(_tracked(source, stored)) as batches:
        items = shuffled(batches, job.seed) if job.shuffle else batches
        written = write_to(target, replace(records, items=items))
    return Outcome(written, source.damage.notes, unshrunk)


def _warn_unshrunk(sentence: str) -> None:
    warn(f"{sentence}. It is copied as it is.")


def _tracked(
    source: Source, batches: Iterable[pa.RecordBatch]
) -> Generator[pa.RecordBatch, None, None]:
    with pass_progress("Copying", source) as advance:
        for batch in batches:
            yield batch
            advance(len(batch), batch.nbytes)


def _for_workers(target: Target) -> Target:
    if target.path.startswith("/dev/"):
        raise ValueError(f"A cluster cannot write to {target.path}. Name a file that it can reach.")
    return replace(target, path=anchored(target.path))


def _staged_shards(job: Job, run: Map) -> list[Job]:
    """For each shard, a job that writes its stretch of the records under a hidden name."""
    target = _for_workers(job.target)
    job.dataset._source.prepare(run)
    whole, names = as_stored(job.dataset, target), target.names
    whole._projection(exact=True)  # found once, here, so that every shard has the same
    return [
        Job(first, target.at(_hidden(name)), rest=tuple(rest), shrink=job.shrink)
        for name, (first, *rest) in zip(names, _stretches(whole, len(names)), strict=True)
    ]


def _stretches(dataset: Dataset, count: int) -> Iterator[list[Dataset]]:
    """Even shares of the records, as partitions: a slice of the whole would need its index."""
    nbytes = sum(file.size for file in dataset._source.files) // (count * _PARTITIONS_PER_SHARD)
    parts = dataset.partitions(max(nbytes, _LEAST_PARTITION_BYTES)) or [dataset]
    firsts = [0, *accumulate(map(len, parts))]
    each, extra = divmod(firsts[-1], count)
    for start, stop in pairwise(each * n + min(n, extra) for n in range(count + 1)):
        stretch = []
        for n in range(bisect_right(firsts, start) - 1, bisect_left(firsts, stop)):
            is_whole = start <= firsts[n] and firsts[n + 1] <= stop
            within = slice(max(start - firsts[n], 0), stop - firsts[n])
            stretch.append(parts[n] if is_whole else parts[n][within])
        yield stretch or [parts[0][:0]]


def _hidden(name: str) -> str:
    return beside(name, hidden_name(os.path.basename(redact(name)).replace("@", "")))


def _publish(job: Job, staged: list[str], outcomes: list[Outcome]) -> Written:
    """Merge what the jobs skipped, which may pass `max_damage`; then name their files."""
    for note in (note for outcome in outcomes for note in outcome.damage):
        place = Place(note.path, note.start, note.index)
        job.dataset._source.damage.report(corrupt(place, note.end, note.reason))
    for sentence in (sentence for outcome in outcomes for sentence in outcome.unshrunk):
        _warn_unshrunk(sentence)
    publish(dict(zip(job.target.names, staged, strict=False)), job.target.storage_options)
    count = sum(outcome.written.count for outcome in outcomes)
    return Written([redact(name) for name in job.target.names], count)
