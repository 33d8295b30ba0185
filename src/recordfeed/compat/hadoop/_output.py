"""The output format and its record writer."""

from __future__ import annotations

import os
from typing import Self

from recordfeed.compat.hadoop._conf import OUTPUT, Conf, codec, flag, read_options, size
from recordfeed.dataset.write import Writer
from recordfeed.integrations.staging import SUCCESS
from recordfeed.storage.codecs import CODECS
from recordfeed.storage.output import Output
from recordfeed.storage.patterns import list_folder
from recordfeed.storage.urls import join, redact

_SUFFIXES = {name: row.suffix for name, row in CODECS.items()} | {"none": "", "zlib": ".deflate"}


class TFRecordFileOutputFormat:
    """Writes each key as a record, to a file for each task in the job's output folder.

    A task's file appears when its writer closes, and a second attempt replaces it.
    """

    def check_output_specs(self, conf: Conf) -> None:
        """Raise FileExistsError if the output folder is already there."""
        if list_folder(_folder(conf), read_options(conf)) is not None:
            raise FileExistsError(f"Output directory {redact(_folder(conf))} already exists")

    def get_record_writer(self, conf: Conf, task: int | None = None) -> RecordWriter:
        """A writer of `part-r-<task>`. The default task is `mapreduce.task.partition`."""
        task = size(conf, "mapreduce.task.partition", 0) if task is None else task
        compression = "none"
        if flag(conf, OUTPUT + "compress", False):
            compression = codec(conf.get(OUTPUT + "compress.codec", "gzip"))
        stem = conf.get("mapreduce.output.basename", "part")
        kind = "m" if flag(conf, "mapreduce.task.ismap", False) else "r"
        path = join(_folder(conf), f"{stem}-{kind}-{task:05d}{_SUFFIXES[compression]}")
        storage = read_options(conf).storage_options
        return RecordWriter(Writer(path, compression=compression, storage_options=storage))

    def commit_job(self, conf: Conf) -> None:
        """Mark the folder as whole, once every task has closed its writer."""
        Output(join(_folder(conf), SUCCESS), read_options(conf).storage_options).commit()


class RecordWriter:
    """One task's output. As a context manager it closes, or on an exception leaves no file."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def write(self, key: bytes | bytearray | memoryview, value: None = None) -> None:
        self._writer.write(key)

    def close(self) -> None:
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._writer.__exit__(kind, error, traceback)


def _folder(conf: Conf) -> str:
    if not conf.get(OUTPUT + "outputdir"):
        raise OSError(f"Output directory not set. Set {OUTPUT}outputdir.")
    return os.fsdecode(conf[OUTPUT + "outputdir"])
