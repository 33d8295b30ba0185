"""The arguments of the readers, checked once and carried as one value."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recordfeed.compat.petastorm.errors import ArgumentTypeError
from recordfeed.compat.petastorm.ngram import NGram
from recordfeed.compat.petastorm.predicates import PredicateBase
from recordfeed.compat.petastorm.selectors import RowGroupSelectorBase
from recordfeed.compat.petastorm.transform import TransformSpec
from recordfeed.compat.petastorm.unischema import Unischema
from recordfeed.core.cores import usable_cores
from recordfeed.core.options import check_choice, check_count

# These tuned Petastorm's own pools, queues and drivers. They never changed what was read.
_WITHOUT_EFFECT = {
    *("pyarrow_serialize", "results_queue_size", "zmq_copy_buffers", "convert_early_to_numpy"),
    *("hdfs_driver", "cache_row_size_estimate", "reader_pool", "worker_class"),
}


@dataclass(frozen=True)
class ReaderOptions:
    """See `make_reader` for the meaning of each field."""

    schema_fields: Any = None
    reader_pool_type: str = "thread"
    workers_count: int = 10
    seed: int | None = None
    shuffle_rows: bool = False
    shuffle_row_groups: bool = True
    shuffle_row_drop_partitions: int = 1
    predicate: PredicateBase | None = None
    rowgroup_selector: RowGroupSelectorBase | None = None
    num_epochs: int | None = 1
    cur_shard: int | None = None
    shard_count: int | None = None
    shard_seed: int | None = None
    cache_type: str | None = "null"
    cache_location: str | None = None
    cache_size_limit: int | None = None
    cache_extra_settings: Mapping[str, Any] | None = None
    transform_spec: TransformSpec | None = None
    filters: Any = None
    storage_options: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False)
    unischema: Unischema | None = None
    is_batched_reader: bool = False

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> ReaderOptions:
        try:
            return cls(**{k: value for k, value in arguments.items() if k not in _WITHOUT_EFFECT})
        except TypeError as error:
            raise ArgumentTypeError(str(error)) from None

    def __post_init__(self) -> None:
        check_choice("reader_pool_type", self.reader_pool_type, ("thread", "process", "dummy"))
        check_choice("cache_type", self.cache_type, ("null", "local-disk", None))
        check_count("workers_count", self.workers_count, 0)
        check_count("shuffle_row_drop_partitions", self.shuffle_row_drop_partitions)
        for name, least in (
            *(("seed", -(2**63)), ("shard_seed", -(2**63)), ("num_epochs", 1)),
            *(("cur_shard", 0), ("shard_count", 1), ("cache_size_limit", 1)),
        ):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        for name, kind in (
            *(("predicate", PredicateBase), ("rowgroup_selector", RowGroupSelectorBase)),
            *(("transform_spec", TransformSpec), ("unischema", Unischema)),
        ):
            if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                raise ValueError(f"{name} must be a {kind.__module__}.{kind.__name__}: {value!r}.")
        self._check_combinations()

    def _check_combinations(self) -> None:
        if (self.cur_shard is None) != (self.shard_count is None):
            raise ValueError("Pass both cur_shard and shard_count, or neither.")
        if (self.cur_shard or 0) >= (self.shard_count or 1):
            raise ValueError(f"cur_shard={self.cur_shard} is not below {self.shard_count} shards.")
        if self.cache_type == "local-disk" and self.cache_size_limit is None:
            raise ValueError('cache_type="local-disk" needs a cache_size_limit, in bytes.')
        if self.ngram and self.is_batched_reader:
            raise NotImplementedError("An NGram needs make_reader, not make_batch_reader.")
        if self.ngram and not self.ngram.timestamp_overlap and self.shuffle_row_drop_partitions > 1:
            raise NotImplementedError(
                "timestamp_overlap=False needs whole row groups: shuffle_row_drop_partitions=1."
            )

    @property
    def ngram(self) -> NGram | None:
        return self.schema_fields if isinstance(self.schema_fields, NGram) else None

    @property
    def chosen_seed(self) -> int | None:
        seed = self.shard_seed if self.seed is None else self.seed
        return None if seed is None else int(seed)

    def threads(self, waiting: bool = False) -> int:
        """Threads beyond the number of cores help only if they are `waiting` for a network."""
        if self.reader_pool_type == "dummy":
            return 0
        return self.workers_count if waiting else min(self.workers_count, usable_cores())
