"""The readers: `make_reader` gives decoded rows, and `make_batch_reader` row groups as arrays."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Generator, Mapping
from typing import Any, Self

from recordfeed.compat.petastorm import _state
from recordfeed.compat.petastorm._options import ReaderOptions
from recordfeed.compat.petastorm._pipeline import Pipeline, Position
from recordfeed.compat.petastorm._store import OpenStore, storage_options_for
from recordfeed.compat.petastorm.local_disk_cache import LocalDiskCache
from recordfeed.compat.petastorm.predicates import PredicateBase
from recordfeed.compat.petastorm.selectors import RowGroupSelectorBase
from recordfeed.compat.petastorm.transform import TransformSpec
from recordfeed.compat.petastorm.unischema import Unischema
from recordfeed.core.lazy import lazy
from recordfeed.core.remedies import restate
from recordfeed.core.warn import warn
from recordfeed.dataset.dataset import Dataset

__all__ = ["LOCAL_DISK_CACHE", "NULL_CACHE", "Reader", "make_batch_reader", "make_reader"]

LOCAL_DISK_CACHE, NULL_CACHE = "local-disk", "null"

_REMEDIES = {
    "on_damage": 'This reader skips nothing. Read the copy that "recordfeed repair" makes.',
    "on_decode_error": 'This reader skips nothing. "recordfeed verify --decode" lists them.',
    "select()": "Here, name the other fields in schema_fields.",
    "retry_seconds": 'Here, "retry_seconds" is a key of storage_options.',
}


def make_reader(
    dataset_url: Any,
    schema_fields: Any = None,
    reader_pool_type: str = "thread",
    workers_count: int = 10,
    pyarrow_serialize: bool = False,
    results_queue_size: int = 50,
    seed: int | None = None,
    shuffle_rows: bool = False,
    shuffle_row_groups: bool = True,
    shuffle_row_drop_partitions: int = 1,
    predicate: PredicateBase | None = None,
    rowgroup_selector: RowGroupSelectorBase | None = None,
    num_epochs: int | None = 1,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    shard_seed: int | None = None,
    cache_type: str | None = "null",
    cache_location: str | None = None,
    cache_size_limit: int | None = None,
    cache_row_size_estimate: int | None = None,
    cache_extra_settings: Mapping[str, Any] | None = None,
    hdfs_driver: str = "libhdfs3",
    transform_spec: TransformSpec | None = None,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    zmq_copy_buffers: bool = True,
    filesystem: Any = None,
    convert_early_to_numpy: bool = False,
    *,
    unischema: Unischema | None = None,
) -> Reader:
    """A reader of one namedtuple of decoded values for each row of a store or of plain Parquet.

        with make_reader("file:///data/store", schema_fields=["id", "image"]) as reader:
            for row in reader: ...

    Args:
        dataset_url: A URL or a path.
        schema_fields: UnischemaFields and regexes, or an `NGram`. The default is every field.
        reader_pool_type: "dummy" reads in the caller's thread; "thread" and "process" on threads.
        workers_count: The most threads to use. They never change the order.
        seed: Makes the order repeatable; each epoch still has its own. `shard_seed` is a synonym.
        shuffle_rows: Shuffle within each row group.
        shuffle_row_drop_partitions: Cut row groups in this many slices, and shuffle those.
        predicate: Keeps rows by their decoded values.
        rowgroup_selector: Keeps row groups by the store's indexes.
        num_epochs: None is endless.
        cur_shard: With `shard_count`, read row groups whose number leaves this remainder.
        cache_type: "local-disk" keeps up to `cache_size_limit` bytes under `cache_location`, until
            the `with` block ends unless `cache_extra_settings` is `{"cleanup": False}`.
        filters: `[(column, operator, value), ...]`, all of which must hold, or a list of such
            lists, one of which must.
        filesystem: An fsspec file system, whose settings are used as `storage_options`.
        unischema: Used in place of the stored schema, as for a store with codecs of your own.

    The other arguments tuned Petastorm's pools, and have no effect.
    """
    options = locals()
    reader = Reader(options.pop("filesystem"), options.pop("dataset_url"), **options)
    if reader._store.source.declared is None:
        message = "This is plain Parquet, which make_batch_reader reads faster than make_reader."
        warn(message, UserWarning)
    return reader


def make_batch_reader(
    dataset_url_or_urls: Any,
    schema_fields: Any = None,
    reader_pool_type: str = "thread",
    workers_count: int = 10,
    results_queue_size: int = 50,
    seed: int | None = None,
    shuffle_rows: bool = False,
    shuffle_row_groups: bool = True,
    shuffle_row_drop_partitions: int = 1,
    predicate: PredicateBase | None = None,
    rowgroup_selector: RowGroupSelectorBase | None = None,
    num_epochs: int | None = 1,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    shard_seed: int | None = None,
    cache_type: str | None = "null",
    cache_location: str | None = None,
    cache_size_limit: int | None = None,
    cache_row_size_estimate: int | None = None,
    cache_extra_settings: Mapping[str, Any] | None = None,
    hdfs_driver: str = "libhdfs3",
    transform_spec: TransformSpec | None = None,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    zmq_copy_buffers: bool = True,
    filesystem: Any = None,
    convert_early_to_numpy: bool = False,
    *,
    unischema: Unischema | None = None,
) -> Reader:
    """A reader of one namedtuple of arrays for each row group. Arguments are as in `make_reader`.

    No codec is applied. Lists of one length add an axis. Lists of several lengths, and integers,
    booleans or strings with a null among them, come as an array of objects.
    """
    options = {**locals(), "is_batched_reader": True}
    return Reader(options.pop("filesystem"), options.pop("dataset_url_or_urls"), **options)


class Reader:
    """An iterator and a context manager, made by `make_reader` or `make_batch_reader`.

    Threads may share it. After an error it stays where it was, so `next` tries the same rows again.

    Attributes:
        schema: The Unischema of what it gives, after the transform.
        ngram: The NGram, if `schema_fields` was one.
        batched_output: Whether items are batches. `is_batched_reader` is the same.
        last_row_consumed: Whether iteration has ended since the last `reset`.
    """

    batched_output: bool

    def __init__(
        self, pyarrow_filesystem: Any, dataset_path: Any, schema_fields: Any = None, **options: Any
    ) -> None:
        self._options = given = ReaderOptions.of({"schema_fields": schema_fields, **options})
        storage = storage_options_for(pyarrow_filesystem, given.storage_options)
        self.cache = _cache(given)
        self._store = OpenStore(dataset_path, storage, given.unischema, self.cache)
        self._pipeline = Pipeline(self._store, given)
        if not len(self._pipeline.selection.groups):
            warn("No row group is left for this reader.")
        self.schema = self._pipeline.items.schema
        self.ngram, self.num_epochs = given.ngram, given.num_epochs
        self.batched_output = self.is_batched_reader = given.is_batched_reader
        self.stopped = self.last_row_consumed = False
        self._lock = threading.RLock()
        self._run: Generator[tuple[Position, list[Any]], None, None] | None = None
        seed = given.chosen_seed
        self._start = Position(secrets.randbits(53) if seed is None else seed)  # of `_items`
        self._items: list[Any] = []
        self._taken = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            if self._taken == len(self._items):
                self._refill()
            self._taken += 1
            return self._items[self._taken - 1]

    def next(self) -> Any:
        return self.__next__()

    def _refill(self) -> None:
        if self.stopped:
            raise RuntimeError("This reader was stopped. Read it inside its `with` block.")
        if self.last_row_consumed:
            raise StopIteration
        self._run = self._run or self._pipeline.run(self._position())
        try:
            (self._start, self._items), self._taken = next(self._run), 0
        except StopIteration:
            self._seek(Position(self._start.seed, self._start.resets, int(self.num_epochs or 0)))
            self.last_row_consumed = True
            raise
        except BaseException as error:
            restate(error, _REMEDIES)
            self._run = None  # it is spent, and its end must not pass for the end of the data
            raise

    def _position(self) -> Position:
        return self._start._replace(item=self._start.item + self._taken)

    def _seek(self, position: Position) -> None:
        with self._lock:
            if self._run:
                self._run.close()
            self._start, self._items, self._taken, self._run = position, [], 0, None

    def reset(self) -> None:
        """Once iteration has ended, start `num_epochs` more, in new orders."""
        if not self.last_row_consumed:
            raise NotImplementedError("reset() is for a reader that has been read to its end.")
        self._restart()

    def _restart(self) -> None:
        self._seek(Position(self._start.seed, self._start.resets + 1))
        self.last_row_consumed = False

    def _shuffle_key(self) -> str:
        return f"{tuple(self._position())} {self._options.cur_shard}"

    def state_dict(self) -> dict[str, Any]:
        """Where the reader is, counting only what it has handed out, as a small JSON-able dict."""
        with self._lock:
            return _state.save(self._position(), self._settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on with exactly what would have come next. Other data or settings raise StateError.

        Fields, threads, caching and `num_epochs` may differ. The predicate must choose as before.
        """
        self._seek(_state.load(state, self._settings, self._options.chosen_seed))
        self.last_row_consumed = False

    @lazy
    def _settings(self) -> dict[str, Any]:
        data, selection = self._store.source.fingerprint(), self._pipeline.selection.digest()
        return _state.settings_of(self._options, data, selection)

    @property
    def dataset(self) -> Dataset:
        """All the data behind the reader, as a `recordfeed.Dataset`."""
        return Dataset(self._store.source, None, self._store.source.hints.decoders())

    @property
    def diagnostics(self) -> dict[str, int]:
        """The items that wait and, for a "process" pool, the row groups started and finished."""
        found = {"output_queue_size": len(self._items) - self._taken}
        if self._options.reader_pool_type == "process":
            finished, started = self._pipeline.finished, self._pipeline.started
            found |= {"items_consumed": started, "items_produced": finished}
            found |= {"items_inprocess": started - finished}
        return found

    def stop(self) -> None:
        """End the threads and wait for them. The state can still be saved."""
        with self._lock:
            self.stopped = True
            self._seek(self._position())

    def join(self) -> None:
        """Nothing is left to wait for after `stop`."""

    def cleanup_cache(self) -> None:
        if self.cache:
            self.cache.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self.cleanup_cache()


def _cache(options: ReaderOptions) -> LocalDiskCache | None:
    if options.cache_type != "local-disk" or options.cache_size_limit is None:
        return None
    cleanup = (options.cache_extra_settings or {}).get("cleanup", True)
    return LocalDiskCache(options.cache_location, options.cache_size_limit, cleanup=cleanup)
