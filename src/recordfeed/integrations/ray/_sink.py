"""Writing a Ray Dataset as a folder of files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import ray.data
from ray.data.block import BlockAccessor

from recordfeed.core.options import with_retry_seconds
from recordfeed.dataset.target import Target
from recordfeed.integrations.staging import FolderJob, Staged
from recordfeed.storage.urls import anchored


class Datasink(ray.data.Datasink):  # type: ignore[misc]
    """For `Dataset.write_datasink`: a file for each task, and none unless all tasks succeed.

    Args:
        path: A folder or URL.
        overwrite: Whether to delete what the folder held, once the new files are there.
        format: With the other options, as for `rf.write`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        format: str = "tfrecord",
        compression: str | None = None,
        compression_level: int | None = None,
        raw: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
        retry_seconds: float | None = None,
    ) -> None:
        folder = anchored(path)
        storage = with_retry_seconds(storage_options, retry_seconds)
        target = Target(folder, format, compression, compression_level, raw, None, storage)
        self._job = FolderJob(target, overwrite)

    def get_name(self) -> str:
        """The name that Ray shows for this step."""
        return "Recordfeed"

    def write(self, blocks: Iterable[Any], ctx: Any) -> Staged:
        """Ray calls this in each task. It writes one file in a hidden folder."""
        tables = (BlockAccessor.for_block(block).to_arrow() for block in blocks)
        return self._job.write(ctx.task_idx, (table for table in tables if len(table)))

    def on_write_complete(self, write_result: Any) -> None:
        """Ray calls this when all tasks have succeeded. It moves their files into place."""
        self._job.commit(write_result.write_returns)
        self._job = FolderJob(self._job.target, self._job.overwrite)  # new names, if used again

    def on_write_failed(self, error: Exception) -> None:
        """Ray calls this when the job fails. It deletes what the tasks wrote."""
        self._job.abort()


def write(dataset: Any, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a `ray.data.Dataset` as a folder of files.

        write(ray.data.range(1000), "out", compression="gzip")

    The options are those of `Datasink`.
    """
    dataset.write_datasink(Datasink(path, **options))
