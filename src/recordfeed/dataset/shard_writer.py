"""Sharing records out among the files of one output, which are published together."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.pool import map_all
from recordfeed.dataset.target import Target
from recordfeed.formats.format import FileWriter
from recordfeed.storage.output import Output
from recordfeed.storage.publish import publish


class ShardWriter:
    """Takes what its format's `encode` gives: record batches, or arrays of encoded records.

    With a `length`, each file gets one stretch of the records, and only one is open at a time.
    Without, record i goes to file i mod N.
    """

    def __init__(
        self, target: Target, length: int | None = None, schema: pa.Schema | None = None
    ) -> None:
        self.count = 0
        self._target = target
        self._names = names = target.names
        self._length = length
        self._schema = schema
        self._dealing = length is None and len(names) > 1
        self._outputs: list[Output] = []
        self._open: list[tuple[FileWriter, Output]] = []
        try:
            for _ in range(len(names) if self._dealing else 1):
                self._open_next()
        except BaseException:
            self.abort()
            raise

    def write(self, records: Any) -> None:
        if self._dealing:
            self._deal(records)
            return
        while len(records):
            room = self._room(len(records))
            if room > 0:
                self._open[0][0].write_batch(records[:room])
                self.count += min(room, len(records))
                records = records[room:]
            else:
                self._finish_open()
                self._open_next()

    def commit(self) -> list[str]:
        """Finish every file, and only then give them their names."""
        self._finish_open()
        while len(self._outputs) < len(self._names):
            self._open_next()
            self._finish_open()
        publish(dict(zip(self._names, self._outputs, strict=True)), self._target.storage_options)
        return [output.path for output in self._outputs]

    def abort(self) -> None:
        for output in self._outputs:
            output.abort()
        while self._open:
            with suppress(Exception):  # it only frees the writer: the output is gone
                self._open.pop()[0].close()

    def _room(self, wanted: int) -> int:
        """How many more records the open file takes. The last takes all that come."""
        opened, total = len(self._outputs), len(self._names)
        if self._length is None or opened == total:
            return wanted
        each, extra = divmod(self._length, total)
        return each * opened + min(opened, extra) - self.count

    def _deal(self, records: Any) -> None:
        if not len(records):
            return
        # One gather puts each file's records together, which is far cheaper than one for each.
        turns = np.arange(len(records)) % len(self._names)
        gathered = records.take(np.argsort(turns, kind="stable"))
        bounds = [0, *np.cumsum(np.bincount(turns)).tolist()]

        def write(turn: int) -> None:
            writer, _ = self._open[(self.count + turn) % len(self._names)]
            writer.write_batch(gathered[bounds[turn] : bounds[turn + 1]])

        map_all(write, list(range(len(bounds) - 1)), self._target.workers)
        self.count += len(records)

    def _open_next(self) -> None:
        target = self._target
        output = Output(self._names[len(self._outputs)], target.storage_options)
        self._outputs.append(output)
        threads = 0 if self._dealing else target.workers  # dealing has a thread for each file
        writer = target.file_format.writer(output, self._schema, target, threads)
        self._open.append((writer, output))

    def _finish_open(self) -> None:
        def finish(file: tuple[FileWriter, Output]) -> None:
            file[0].close()
            file[1].finish()

        map_all(finish, self._open, self._target.workers)
        self._open = []
