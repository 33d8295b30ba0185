"""The data files of a store that is being written, and the rows that wait for them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordfeed.storage.output import Output
from recordfeed.storage.publish import publish
from recordfeed.storage.urls import PathLike, join

_FILE_BYTES = 512 << 20
# However many partitions there are, memory and descriptors stay bounded.
_HELD_BYTES, _OPEN_FILES = 1 << 30, 128
_CELL_BYTES = 8


class Held:
    """The rows of each folder's next row group."""

    def __init__(self, files: Files, max_bytes: float, max_rows: int | None) -> None:
        self._files, self._max_bytes, self._max_rows = files, max_bytes, max_rows
        self._rows: dict[str, list[dict[str, Any]]] = {}
        self._sizes: dict[str, int] = {}
        self._size = self.total = 0

    def add(self, folder: str, cells: dict[str, Any]) -> None:
        size = sum(len(c) if isinstance(c, str | bytes) else _CELL_BYTES for c in cells.values())
        self._rows.setdefault(folder, []).append(cells)
        self._sizes[folder] = self._sizes.get(folder, 0) + size
        self._size, self.total = self._size + size, self.total + 1
        if self._sizes[folder] >= self._max_bytes or len(self._rows[folder]) == self._max_rows:
            self._write(folder)
        elif self._size > _HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        for folder in list(self._rows):
            self._write(folder)

    def _write(self, folder: str) -> None:
        self._size -= self._sizes.pop(folder)
        self._files.add(folder, self._rows.pop(folder))


class Files:
    """The data files. They stay hidden until `commit`, and until then `undo` drops them."""

    def __init__(self, root: PathLike, columns: pa.Schema, storage: Any, undo: ExitStack) -> None:
        self._root, self._columns, self._storage, self._undo = root, columns, storage, undo
        self._outputs: dict[str, Output] = {}
        self._counts: dict[str, int] = {}
        self._open: dict[str, tuple[str, Any]] = {}

    def add(self, folder: str, rows: list[dict[str, Any]]) -> None:
        arrays = [_array(field, [row[field.name] for row in rows]) for field in self._columns]
        name, writer = self._open.get(folder) or self._start(folder)
        writer.write_table(pa.table(arrays, self._columns), row_group_size=len(rows))
        self._counts[name] += 1
        if self._outputs[name].tell() >= _FILE_BYTES:
            self._finish(folder)

    def _start(self, folder: str) -> tuple[str, Any]:
        if len(self._open) == _OPEN_FILES:
            self._finish(next(iter(self._open)))
        name = f"{folder}part-{len(self._outputs):06}.parquet"
        self._outputs[name] = output = Output(join(self._root, name), self._storage)
        self._undo.callback(output.abort)
        writer = pq.ParquetWriter(output, self._columns, write_page_checksum=True)
        self._undo.callback(writer.close)
        self._counts[name], self._open[folder] = 0, (name, writer)
        return name, writer

    def _finish(self, folder: str) -> None:
        name, writer = self._open.pop(folder)
        writer.close()
        self._outputs[name].finish()

    def commit(self, describe: Callable[[dict[str, int]], object]) -> None:
        """Publish the files, and have them described from the number of row groups in each."""
        if not self._outputs:
            raise ValueError("There are no rows to write.")
        for folder in list(self._open):
            self._finish(folder)
        files = {join(self._root, name): output for name, output in self._outputs.items()}
        publish(files, self._storage, replace=False, then=lambda: describe(self._counts))


def _array(field: pa.Field, cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells, field.type)
    except (pa.ArrowException, OverflowError) as error:
        message = f"Field {field.name!r} is stored as {field.type}, which fails: {error}"
        raise ValueError(message) from None
