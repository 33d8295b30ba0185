"""Building the row-group indexes that selectors use."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from recordfeed.compat.petastorm._store import OpenStore
from recordfeed.compat.petastorm._values import row_dicts
from recordfeed.compat.petastorm.etl import RowGroupIndexerBase, _footer
from recordfeed.compat.petastorm.etl._pickles import pickled_indexes
from recordfeed.compat.petastorm.etl.dataset_metadata import PetastormMetadataError
from recordfeed.compat.petastorm.etl.rowgroup_indexers import (
    FieldNotNullIndexer,
    SingleFieldIndexer,
)
from recordfeed.compat.petastorm.unischema import check_names
from recordfeed.core.cores import usable_cores
from recordfeed.core.pool import ordered_map
from recordfeed.formats.petastorm.pickles import Refused
from recordfeed.formats.petastorm.store import INDEX_KEY
from recordfeed.formats.petastorm.unischema import RowGroupIndex, read_indexes

__all__ = ["ROWGROUPS_INDEX_KEY", "build_rowgroup_index", "get_row_group_indexes"]

ROWGROUPS_INDEX_KEY = INDEX_KEY


def build_rowgroup_index(
    dataset_url: str,
    spark_context: Any,
    indexers: Iterable[SingleFieldIndexer | FieldNotNullIndexer],
    hdfs_driver: str = "libhdfs3",
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Index a store, replacing its indexes. With `spark_context=None`, local threads do the work.

    build_rowgroup_index(url, None, [SingleFieldIndexer("by_id", "id")])
    """
    indexers = list(indexers)
    store = OpenStore(dataset_url, storage_options)
    stored = _footer.read(dataset_url, storage_options)
    if stored is None or store.source.declared is None:
        raise PetastormMetadataError(f"{store.source.files[0].path} is not part of a store.")
    _check(store, indexers)
    groups = [number for number, count in enumerate(store.counts) if count]
    index_one = functools.partial(_index, store, indexers)
    if spark_context is None:
        results = ordered_map(index_one, groups, usable_cores())
        built = functools.reduce(_merge, results, copy.deepcopy(indexers))
    else:
        results = spark_context.parallelize(groups).map(index_one)
        built = results.fold(copy.deepcopy(indexers), _merge)
    pickled = pickled_indexes(map(_describe, built))
    try:
        read_indexes(pickled)
    except Refused as refusal:
        raise ValueError(f"The index {refusal}. Index fewer values, or use filters.") from None
    _footer.write(dataset_url, stored, {**stored.metadata, INDEX_KEY: pickled}, storage_options)


def get_row_group_indexes(dataset: Any) -> dict[str, RowGroupIndexerBase]:
    """The indexes, by name, of a reader's `dataset` or of a local pyarrow `ParquetDataset`."""
    return OpenStore.of(dataset).indexes()


def _check(store: OpenStore, indexers: list[Any]) -> None:
    for indexer in indexers:
        if type(indexer) not in (SingleFieldIndexer, FieldNotNullIndexer):
            raise TypeError(
                f"A store holds a SingleFieldIndexer or a FieldNotNullIndexer, not {indexer!r}."
            )
        check_names(store.schema, indexer.column_names, f"The index {indexer.index_name!r}")
    names = [indexer.index_name for indexer in indexers]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"Give one or more indexers, each with a name of its own, not {names}.")


def _index(store: OpenStore, indexers: list[Any], group: int) -> list[Any]:
    names = list(dict.fromkeys(name for indexer in indexers for name in indexer.column_names))
    stored = store.read(group, store.projection(names))
    rows = row_dicts(stored, [store.schema.fields[name] for name in names])
    indexers = copy.deepcopy(indexers)
    for indexer in indexers:
        indexer.build_index(rows, group)
    return indexers


def _merge(total: list[Any], more: list[Any]) -> list[Any]:
    return [a + b for a, b in zip(total, more, strict=True)]


def _describe(indexer: Any) -> RowGroupIndex:
    groups = {value: frozenset(numbers) for value, numbers in indexer._groups.items()}
    kind: Any = "not_null" if isinstance(indexer, FieldNotNullIndexer) else "single_field"
    return RowGroupIndex(indexer.index_name, indexer.column_names[0], kind, groups)
