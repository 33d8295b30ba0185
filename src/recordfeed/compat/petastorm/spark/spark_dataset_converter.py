"""Caches a Spark DataFrame as Parquet, and feeds that to TensorFlow or PyTorch."""

from __future__ import annotations

import atexit
import datetime
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from recordfeed.compat.petastorm._store import OpenStore
from recordfeed.compat.petastorm.reader import Reader, make_batch_reader
from recordfeed.core.options import check_choice
from recordfeed.core.warn import warn
from recordfeed.storage.output import remove
from recordfeed.storage.urls import is_url, join, locate, redact

__all__ = ["SparkDatasetConverter", "make_spark_converter", "register_delete_dir_handler"]

_CODECS = (None, "none", "uncompressed", "snappy", "gzip", "lz4", "lz4_raw", "zstd", "brotli")


class SparkDatasetConverter:
    """What `make_spark_converter` returns. It pickles, and needs no Spark to be read.

    Both context managers read through `make_batch_reader`, to which they pass any further
    arguments, and are endless unless given `num_epochs`.
    """

    PARENT_CACHE_DIR_URL_CONF = "petastorm.spark.converter.parentCacheDirUrl"

    def __init__(self, cache_dir_url: str, file_urls: Sequence[str], dataset_size: int) -> None:
        self.cache_dir_url = cache_dir_url
        self.file_urls = list(file_urls)
        self.dataset_size = dataset_size
        self._is_copy = False

    def __len__(self) -> int:
        return self.dataset_size

    @contextmanager
    def make_tf_dataset(
        self,
        batch_size: int | None = None,
        prefetch: int | None = None,
        num_epochs: int | None = None,
        workers_count: int | None = None,
        shuffling_queue_capacity: int | None = None,
        **petastorm_reader_kwargs: Any,
    ) -> Iterator[Any]:
        """A `tf.data.Dataset` of namedtuples of `batch_size` rows, 32 by default."""
        import tensorflow as tf

        from recordfeed.compat.petastorm.tf_utils import make_petastorm_dataset

        with self._reader(num_epochs, workers_count, petastorm_reader_kwargs) as reader:
            dataset, size = make_petastorm_dataset(reader), batch_size or 32
            if shuffling_queue_capacity:
                seed = petastorm_reader_kwargs.get("seed")
                dataset = dataset.unbatch().shuffle(shuffling_queue_capacity, seed).batch(size)
            else:
                dataset = dataset.apply(lambda rows: rows.rebatch(size))  # keeps the V1 methods
            yield dataset.prefetch(tf.data.AUTOTUNE if prefetch is None else prefetch)

    @contextmanager
    def make_torch_dataloader(
        self,
        batch_size: int = 32,
        num_epochs: int | None = None,
        workers_count: int | None = None,
        shuffling_queue_capacity: int = 0,
        data_loader_fn: Callable[..., Any] | None = None,
        **petastorm_reader_kwargs: Any,
    ) -> Iterator[Any]:
        """A `pytorch.DataLoader`, or what `data_loader_fn` makes of the same arguments."""
        from recordfeed.compat.petastorm.pytorch import DataLoader

        with self._reader(num_epochs, workers_count, petastorm_reader_kwargs) as reader:
            yield (data_loader_fn or DataLoader)(
                reader=reader,
                batch_size=batch_size,
                shuffling_queue_capacity=shuffling_queue_capacity,
            )

    def _reader(self, epochs: int | None, workers: int | None, more: dict[str, Any]) -> Reader:
        count = 4 if workers is None else workers
        return make_batch_reader(self.cache_dir_url, num_epochs=epochs, workers_count=count, **more)

    def delete(self) -> None:
        """Delete the cached copy. Parquet that was given by its URL is left alone."""
        if self._is_copy:
            with _lock:
                _copies.pop(self.cache_dir_url, None)
            _handlers[-1](self.cache_dir_url)


class _Copy(NamedTuple):
    frame: Any
    settings: tuple[Any, ...]
    converter: SparkDatasetConverter


_lock = threading.Lock()
_copies: dict[str, _Copy] = {}
_handlers: list[Callable[[str], object]] = [lambda url: remove(url, recursive=True)]


def register_delete_dir_handler(handler: Callable[[str], object] | None) -> None:
    """Have `handler(url)` delete cached copies. None restores the default."""
    _handlers[1:] = [handler] if handler else []


def make_spark_converter(
    df: Any,
    parquet_row_group_size_bytes: int = 32 << 20,
    compression_codec: str | None = None,
    dtype: str | None = "float32",
) -> SparkDatasetConverter:
    """Write `df` as Parquet, unless an equal DataFrame already was. `df` may be a URL of Parquet.

        spark.conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, "file:///tmp/cache")
        with make_spark_converter(df).make_torch_dataloader(num_epochs=1) as loader: ...

    ML vectors become arrays, and floats are cast to `dtype` unless it is None. The copy is deleted
    when this process ends.
    """
    if isinstance(df, str | os.PathLike):
        return _converter(os.fspath(df))
    check_choice("dtype", dtype, (None, "float32", "float64"))
    check_choice("compression_codec", compression_codec and compression_codec.lower(), _CODECS)
    parent, session = _parent_folder(df.sparkSession), df.sparkSession
    settings = session, parent, parquet_row_group_size_bytes, compression_codec, dtype
    with _lock:
        for copy in _copies.values():
            if copy.settings == settings and copy.frame.sameSemantics(df):
                return copy.converter
        url = join(parent, f"{datetime.datetime.now():%Y%m%d%H%M%S}-{uuid.uuid4()}")
        atexit.register(_delete_at_exit, url, os.getpid())
        writer = _with_floats_as(df, dtype).write
        writer = writer.option("parquet.block.size", parquet_row_group_size_bytes)
        writer.parquet(url, compression=compression_codec or "uncompressed")
        converter = _converter(url)
        converter._is_copy = True
        _copies[url] = _Copy(df, settings, converter)
        return converter


def _converter(url: str) -> SparkDatasetConverter:
    store = OpenStore(url)
    paths = [file.path for file in store.source.files]
    urls = [path if is_url(path) else f"file://{os.path.abspath(path)}" for path in paths]
    return SparkDatasetConverter(url, urls, int(store.counts.sum()))


def _parent_folder(session: Any) -> str:
    key = SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF
    if not (parent := session.conf.get(key, None)):
        raise ValueError(f"Set Spark's {key} to a folder that every executor can write to.")
    if is_url(locate(parent)):
        return str(parent)
    return f"file://{os.path.abspath(locate(parent))}"  # a bare path may mean HDFS to Spark


def _with_floats_as(frame: Any, dtype: str | None) -> Any:
    from pyspark.sql import types

    floats = types.FloatType, types.DoubleType
    wanted = types.FloatType() if dtype == "float32" else types.DoubleType()
    changed = {}
    for field in frame.schema:
        kind, column = field.dataType, frame["`" + field.name.replace("`", "``") + "`"]
        if type(kind).__name__ == "VectorUDT":
            from pyspark.ml.functions import vector_to_array

            changed[field.name] = vector_to_array(column, dtype or "float64")
        elif dtype and isinstance(kind, floats):
            changed[field.name] = column.cast(wanted)
        elif dtype and isinstance(kind, types.ArrayType) and isinstance(kind.elementType, floats):
            changed[field.name] = column.cast(types.ArrayType(wanted))
    return frame.withColumns(changed) if changed else frame


def _delete_at_exit(url: str, owner: int) -> None:
    try:
        if os.getpid() == owner:
            _handlers[-1](url)
    except OSError as error:
        warn(f"The cached copy {redact(url)} was not deleted: {error}", UserWarning)
