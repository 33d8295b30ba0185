"""A store as a Spark RDD."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from recordfeed.compat.petastorm._items import Items
from recordfeed.compat.petastorm._options import ReaderOptions
from recordfeed.compat.petastorm._store import OpenStore

__all__ = ["dataset_as_rdd"]


def dataset_as_rdd(
    dataset_url: str,
    spark_session: Any,
    schema_fields: Any = None,
    hdfs_driver: str = "libhdfs3",
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """An RDD of what `make_reader` gives, a row group to a partition. Executors need recordfeed."""
    store = OpenStore(dataset_url, storage_options)
    items = Items(store.schema, ReaderOptions(schema_fields=schema_fields))
    groups = [number for number, count in enumerate(store.counts) if count]
    numbers = spark_session.sparkContext.parallelize(groups, max(len(groups), 1))
    return numbers.flatMap(functools.partial(_read, store, items))


def _read(store: OpenStore, items: Items, group: int) -> list[Any]:
    return items.make(store.read(group, store.projection(field.name for field in items.fields)))
