"""Copying records to another format, compression or number of shards, in order or shuffled."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from recordfeed.core.damage import Damage, Place, corrupt
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.inputs import as_input
from recordfeed.dataset.target import Target
from recordfeed.dataset.write import Written, write
from recordfeed.formats.protocol import Source
from recordfeed.storage.compression import codec_for_name
from recordfeed.storage.output import hidden_name, move, remove
from recordfeed.storage.urls import redact, split_query
from recordfeed.tools.overwrite import refuse_to_overwrite
from recordfeed.tools.running import Map, reading
from recordfeed.tools.shuffle import shuffled


@dataclass(frozen=True)
class Job:
    """Records, and where they go. It pickles."""

    dataset: Dataset
    target: Target
    shuffle: bool = False
    seed: int | None = None


class Outcome(NamedTuple):
    written: Written
    damage: list[Damage]


def convert(job: Job, run: Map | None = None) -> Written:
    """Do `job`. No file appears unless all are whole. TFRecord payloads are copied unchanged.

    With `run`, each output shard is a job of its own. A shuffle needs all the records in one
    place, so it stays a single job.
    """
    refuse_to_overwrite(job.dataset._source, job.target.names)
    if run is None:
        return copy(job).written
    jobs = [job] if job.shuffle or len(job.target.names) == 1 else _staged_shards(job)
    staged = [part.target.path for part in jobs if part is not job]
    try:
        return _publish(job, staged, list(run(copy, jobs)))
    except BaseException:
        for name in staged:
            remove(name, job.target.storage_options)
        raise


def copy(job: Job) -> Outcome:
    """Do one job in this process."""
    source, target = job.dataset._source, job.target
    records = as_input(
        job.dataset, keep_payloads=target.file_format == "tfrecord", counted=len(target.names) > 1
    )
    with closing(_tracked(source, records.items)) as batches:
        items = shuffled(batches, job.seed) if job.shuffle else batches
        written = write(
            replace(records, items=items),
            target.path,
            format=target.format,
            compression=target.compression,
            compression_level=target.compression_level,
            threads=target.threads,
            storage_options=target.storage_options,
        )
    return Outcome(written, source.damage.notes)


def _tracked(
    source: Source, batches: Iterable[pa.RecordBatch]
) -> Generator[pa.RecordBatch, None, None]:
    with reading("Copying", source) as advance:
        for batch in batches:
            yield batch
            advance(len(batch), batch.nbytes)


def _staged_shards(job: Job) -> list[Job]:
    """For each shard, a job that writes its stretch of the records under a hidden name."""
    target, names = job.target, job.target.names
    if target.file_format != "tfrecord" or job.dataset._columns is not None:
        job.dataset._projection(exact=True)  # found once, here, so that every shard has the same
    codec = None if target.file_format == "parquet" else codec_for_name(target.path)
    explicit = replace(target, format=target.file_format, compression=target.compression or codec)
    each, extra = divmod(len(job.dataset), len(names))
    bounds = [each * shard + min(shard, extra) for shard in range(len(names) + 1)]
    return [
        Job(job.dataset[start:stop], replace(explicit, path=_hidden(name)))
        for name, start, stop in zip(names, bounds, bounds[1:], strict=False)
    ]


def _hidden(name: str) -> str:
    location, query = split_query(name)
    base = os.path.basename(location)
    return location.removesuffix(base) + hidden_name(base.replace("@", "")) + query


def _publish(job: Job, staged: list[str], outcomes: list[Outcome]) -> Written:
    """Merge what the jobs skipped, which may pass `max_damage`; then name their files."""
    for note in (note for outcome in outcomes for note in outcome.damage):
        place = Place(note.path, note.start, note.index)
        job.dataset._source.damage.report(corrupt(place, note.end, note.reason))
    for hidden, name in zip(staged, job.target.names, strict=False):
        move(hidden, name, job.target.storage_options)
    count = sum(outcome.written.count for outcome in outcomes)
    return Written([redact(name) for name in job.target.names], count)
