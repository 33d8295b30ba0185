"""Cutting data into the tasks of an engine, without making its driver read a great deal."""

from __future__ import annotations

import warnings
from collections.abc import Generator

import pyarrow as pa

from recordfeed.core.errors import DataWarning
from recordfeed.core.progress import size_text
from recordfeed.formats.records.part import Part
from recordfeed.formats.records.source import EXACT_BYTES, RecordSource
from recordfeed.formats.tfrecord import partitions
from recordfeed.source import stream
from recordfeed.source.protocol import Projection, Source

# A driver indexes this much local data in about the time that a cluster takes to start a job.
CHEAP_BYTES = 8 << 30
_LEAST_TASK_BYTES = 8 << 20
_USUAL_TASK_BYTES = 128 << 20
# A driver holds every task at once, so beyond this many they grow instead.
_MOST_TASKS = 50_000


def is_cheap(source: Source) -> bool:
    """Whether one machine may as well read all of it, for its index and its exact schema."""
    limit = EXACT_BYTES if any(file.remote for file in source.files) else CHEAP_BYTES
    return sum(file.size for file in source.files) <= limit


def task_bytes(source: Source, cores: int) -> int:
    """A size that gives every core the same number of tasks."""
    total = sum(file.size for file in source.files)
    waves = -(-total // (_USUAL_TASK_BYTES * cores))
    return max(-(-total // min(max(waves, 1) * cores, _MOST_TASKS)), _LEAST_TASK_BYTES)


def cut(source: RecordSource, limit: int, exact: bool = True) -> list[list[Part]]:
    """By an index that is at hand or cheap; failing that, no file is cut unless not `exact`.

    Damage is left for the task that meets it.
    """
    large = [part for part in source.parts if part.size > limit]
    if source.ready_index() or (exact and large and is_cheap(source)):
        return partitions.by_index(source.parts, source.index(), limit)
    if not exact:
        return partitions.by_search(source.parts, source.options, limit)
    if large:
        file = max(large, key=lambda part: part.size).file
        warnings.warn(
            f"With no index, each file is read by one task, and {file.path} has "
            f'{size_text(file.size)}. Run "recordfeed index --out URL" once, and give that URL '
            "as the index.",
            DataWarning,
            stacklevel=2,
        )
    return partitions.by_file(source.parts, limit)


def read_task(source: Source, projection: Projection) -> Generator[pa.RecordBatch, None, None]:
    """A partition's records. An engine runs a task on each core, so the default is one thread."""
    source = source.with_options(threads=source.options.threads or 1)
    return stream.batches(source, projection, None)
