"""The size of an engine's tasks, and reading one."""

from __future__ import annotations

from collections.abc import Generator

import pyarrow as pa

from recordfeed.source import stream
from recordfeed.source.protocol import Projection, Source

_LEAST_TASK_BYTES = 8 << 20
_USUAL_TASK_BYTES = 128 << 20
# A driver holds every task at once, so beyond this many they grow instead.
_MOST_TASKS = 50_000


def task_bytes(source: Source, cores: int) -> int:
    """A size that gives every core the same number of tasks."""
    total = sum(file.size for file in source.files)
    waves = -(-total // (_USUAL_TASK_BYTES * cores))
    return max(-(-total // min(max(waves, 1) * cores, _MOST_TASKS)), _LEAST_TASK_BYTES)


def read_task(source: Source, projection: Projection) -> Generator[pa.RecordBatch, None, None]:
    """A partition's records. An engine runs a task on each core, so the default is one thread."""
    source = source.with_options(threads=source.options.threads or 1)
    return stream.batches(source, projection, None)
