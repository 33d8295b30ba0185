"""Making a folder of Parquet files into a store, and reading a store's schema."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from recordfeed.compat.petastorm._store import OpenStore, storage_options_for
from recordfeed.compat.petastorm.etl import _footer
from recordfeed.compat.petastorm.unischema import Unischema
from recordfeed.core.errors import Error
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.core.warn import warn
from recordfeed.formats.finding.rule import find_files
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.petastorm.store import COUNTS_KEY, INDEX_KEY, SCHEMA_KEY

__all__ = [
    "ROW_GROUPS_PER_FILE_KEY",
    "UNISCHEMA_KEY",
    "PetastormMetadataError",
    "PetastormMetadataGenerationError",
    "get_schema",
    "get_schema_from_dataset_url",
    "infer_or_load_unischema",
    "materialize_dataset",
]

ROW_GROUPS_PER_FILE_KEY, UNISCHEMA_KEY = COUNTS_KEY, SCHEMA_KEY
_FOOTER_THREADS = 16


class PetastormMetadataError(Error):
    """The data is plain Parquet, with no stored Unischema."""


class PetastormMetadataGenerationError(Error):
    """What was written cannot be made into a store."""


@contextmanager
def materialize_dataset(
    spark: Any,
    dataset_url: str,
    schema: Unischema,
    row_group_size_mb: float | None = None,
    use_summary_metadata: bool = False,
    filesystem_factory: Callable[[], Any] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[None]:
    """Write Parquet to `dataset_url` inside this block; leaving it adds the store's metadata.

        with materialize_dataset(spark, url, schema, row_group_size_mb=64):
            rows = rdd.map(lambda row: dict_to_spark_row(schema, row))
            spark.createDataFrame(rows, schema.as_spark_schema()).write.parquet(url)

    `spark` may be None if something else writes the files. An empty block gives existing files
    their metadata again. To write from plain rows, see `etl.writing.write_dataset`.
    """
    pickled = _footer.storable_schema(schema)
    storage = storage_options_for(filesystem_factory and filesystem_factory(), storage_options)
    settings = {
        "parquet.summary.metadata.level": "ALL" if use_summary_metadata else "NONE",
        "parquet.summary.metadata.propagate-errors": "true",
    }
    if row_group_size_mb:
        settings["parquet.block.size"] = str(int(row_group_size_mb * 2**20))
        # By default the size is first looked at after 100 rows, too late for large images.
        settings["parquet.page.size.row.check.min"] = "3"
    with _hadoop_settings(spark, settings if spark else {}):
        yield
    _add_metadata(dataset_url, schema, pickled, storage)


@contextmanager
def _hadoop_settings(spark: Any, settings: Mapping[str, str]) -> Iterator[None]:
    """Spark passes the session's settings on to Hadoop for each write."""
    before = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            if old is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, old)


def _add_metadata(url: str, schema: Unischema, pickled: bytes, storage: Any) -> None:
    try:
        files = find_files(url, ReadOptions(split="all", storage_options=storage))[1].files
    except FileNotFoundError as error:
        raise PetastormMetadataGenerationError(f"Nothing was written: {error}") from None
    if (root := files[0].root) is None:
        raise PetastormMetadataGenerationError(f"{files[0].path} must be a folder, not a file.")
    names = [file.path[len(root) :].lstrip("/") for file in files]
    groups = map_all(lambda file: len(Footer(file).counts), files, _FOOTER_THREADS)
    columns = Footer(files[0]).metadata.schema.to_arrow_schema()
    written = {*columns.names, *(folder.partition("=")[0] for folder in names[0].split("/")[:-1])}
    if absent := [name for name in schema.fields if name not in written]:
        raise PetastormMetadataGenerationError(f"{files[0].path} lacks the fields {absent}.")
    counts = dict(zip(names, groups, strict=True))
    old = _footer.read(url, storage)
    keys = dict((columns if old is None else old).metadata or {})
    if INDEX_KEY in keys and json.loads(keys.get(COUNTS_KEY, "null")) != counts:
        del keys[INDEX_KEY]
        warn("The row groups have changed, so their indexes were dropped. Build them again.")
    keys |= {SCHEMA_KEY: pickled, COUNTS_KEY: json.dumps(counts).encode()}
    _footer.write(url, columns, keys, storage)


def get_schema_from_dataset_url(
    dataset_url_or_urls: Any,
    hdfs_driver: str = "libhdfs3",
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> Unischema:
    """The Unischema that a store holds. Nothing in its pickle is imported or run."""
    storage = storage_options_for(filesystem, storage_options)
    return _stored_schema(OpenStore(dataset_url_or_urls, storage))


def get_schema(dataset: Any) -> Unischema:
    """The Unischema of a reader's `dataset`, or of a local pyarrow `ParquetDataset`."""
    return _stored_schema(OpenStore.of(dataset))


def infer_or_load_unischema(dataset: Any) -> Unischema:
    """As `get_schema`, but plain Parquet gives the schema of its columns."""
    return OpenStore.of(dataset).schema


def _stored_schema(store: OpenStore) -> Unischema:
    if store.source.declared is None:
        raise PetastormMetadataError(
            f"{store.source.files[0].path} is plain Parquet: no {_footer.NAME} gives it a "
            "Unischema. Read it with make_batch_reader, or add one with materialize_dataset."
        )
    return store.schema
