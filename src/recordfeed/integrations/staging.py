"""A folder that many tasks write, and that shows nothing of them until the whole job commits.

Every attempt at a task writes a file of its own in a hidden folder. The engine names the
attempts that count, and only their files are moved out.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.dataset.inputs import as_input
from recordfeed.dataset.target import Target
from recordfeed.dataset.write import write_to
from recordfeed.storage.files import costs_at
from recordfeed.storage.output import Output, remove
from recordfeed.storage.patterns import list_folder
from recordfeed.storage.publish import publish
from recordfeed.storage.urls import is_url, join, redact

SUCCESS = "_SUCCESS"


class Staged(NamedTuple):
    """What one attempt wrote."""

    task: int
    path: str
    records: int


@dataclass(frozen=True)
class FolderJob:
    """`target.path` is the folder, and must mean the same on every machine. It pickles."""

    target: Target
    overwrite: bool = False
    id: str = field(default_factory=lambda: os.urandom(6).hex())

    def __post_init__(self) -> None:
        if not is_url(self.target.path) and os.path.isfile(self.target.path):
            raise NotADirectoryError(f"{self.target.path} is a file, and a job writes a folder.")

    def write(self, task: int, data: Any) -> Staged:
        """Run one attempt. `data` is anything that `rf.write` takes."""
        path = join(self._staging, f"{task}-{os.urandom(6).hex()}")
        target = replace(self.target, path=path, threads=self.target.threads or 1)
        written = write_to(target, as_input(data, target, counted=False))
        return Staged(task, path, written.count)

    def commit(self, attempts: Iterable[Staged]) -> None:
        """Publish these. What is overwritten goes only once all that replaces it is there."""
        staged = list(attempts) or [self.write(0, [])]
        staged = [each for each in staged if each.records] or staged[:1]
        folder, options = self.target.path, self.target.storage_options
        old = self._contents() if self.overwrite else []
        files = {join(folder, self._name(each.task)): each.path for each in staged}
        self._remove(join(folder, SUCCESS))
        publish(files, options, replace=False)
        map_all(self._remove, [*old, self._staging], costs_at(folder).requests)
        Output(join(folder, SUCCESS), options).commit()

    def abort(self) -> None:
        self._remove(self._staging)

    @property
    def _staging(self) -> str:
        return join(self.target.path, f"_temporary-{self.id}")

    def _name(self, task: int) -> str:
        format = self.target.file_format
        codec = format.codec(replace(self.target, path=""))  # the folder's name says nothing
        return f"part-{task:05d}-{self.id}{format.suffix(codec)}"

    def _contents(self) -> list[str]:
        options = ReadOptions(storage_options=self.target.storage_options)
        files, folders = list_folder(self.target.path, options) or ([], [])
        paths = [*(file.path for file in files), *map(redact, folders)]
        names = {os.path.basename(path) for path in paths} - {f"_temporary-{self.id}"}
        return [join(self.target.path, name) for name in sorted(names)]

    def _remove(self, path: str) -> None:
        remove(path, self.target.storage_options, recursive=True)
