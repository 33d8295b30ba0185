"""JAX: a feed's batches as global arrays, copied to the devices ahead of their use."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding
from jax.tree_util import keystr, tree_map_with_path

from recordfeed.collate.ragged import Ragged
from recordfeed.core.options import check_count
from recordfeed.feed.base import BaseFeed, Produced, started_ahead
from recordfeed.feed.epoch import Epoch
from recordfeed.feed.feed import Feed
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.schedule import Schedule

__all__ = ["to_device"]


def to_device(feed: Feed, sharding: Any, *, prefetch: int = 2) -> BaseFeed:
    """A feed whose batches are `jax.Array`s, each holding the rows of all processes.

    Bytes, text and scalars stay as they are, on the host. The result has the feed's state methods,
    and the state counts only the batches that were handed out.

        sharding = NamedSharding(mesh, PartitionSpec("data"))
        for batch in to_device(ds.feed(256, tail="pad"), sharding): ...

    Args:
        sharding: A device, or a sharding whose first axis is the batch. An array takes as many
            axes of a `NamedSharding` as it has.
        prefetch: How many batches are on their way to the devices, beyond the one in hand.
    """
    if not isinstance(feed, Feed):
        raise TypeError(f"to_device takes the result of ds.feed(...), not {type(feed)}.")
    if feed._options.output != "numpy":
        raise ValueError(f'to_device needs output="numpy", not {feed._options.output!r}.')
    if isinstance(sharding, jax.Device):
        sharding = SingleDeviceSharding(sharding)
    if not isinstance(sharding, NamedSharding | SingleDeviceSharding):
        raise TypeError(f"sharding must be a NamedSharding or a device, not {sharding!r}.")
    check_count("prefetch", prefetch, 0)
    return _OnDevices(feed, sharding, prefetch)


class _OnDevices(BaseFeed):
    def __init__(self, feed: Feed, sharding: Sharding, prefetch: int) -> None:
        self._wraps(feed)
        self._feed, self._sharding, self._prefetch = feed, sharding, prefetch

    def __repr__(self) -> str:
        return f"<{self._feed!r} on {self._sharding}>"

    def _produce(self, epoch: Epoch) -> Produced:
        schedule = self._remaining()
        _check_rank(self._sharding, schedule)
        _check_shapes(self._options, schedule)
        put = partial(self._put, world_size=schedule.world_size)
        return started_ahead(epoch.run(self._finisher.batches), put, self._prefetch)

    def _put(self, batch: Any, world_size: int) -> Any:
        def put(path: Any, rows: Any) -> Any:
            if isinstance(rows, Ragged):
                raise ValueError(
                    f"batch{keystr(path)} has rows of differing lengths, which cannot be divided "
                    "among devices. Give the feed pad= for it."
                )
            if not isinstance(rows, np.ndarray) or not rows.ndim or rows.dtype.kind in "OSUMm":
                return rows
            shape = (len(rows) * world_size, *rows.shape[1:])
            sharding = _for_axes(self._sharding, rows.ndim)
            return jax.make_array_from_process_local_data(sharding, _narrowed(rows, path), shape)

        divided = len(self._sharding.device_set) > 1
        return tree_map_with_path(put, batch, is_leaf=lambda x: divided and isinstance(x, Ragged))


def _for_axes(sharding: Sharding, count: int) -> Sharding:
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) <= count:
        return sharding
    spec = PartitionSpec(*sharding.spec[:count])
    return NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)


def _narrowed(rows: Any, path: Any) -> Any:
    """Unless 64 bits are enabled, JAX keeps only an integer's low 32, and says nothing."""
    dtype = jax.dtypes.canonicalize_dtype(rows.dtype)
    if dtype == rows.dtype or dtype.kind not in "iu":
        return rows
    narrow = rows.astype(dtype)
    if (changed := narrow != rows).any():
        raise ValueError(
            f"batch{keystr(path)} holds {rows[changed][0]}, which does not fit JAX's {dtype}. "
            'Call jax.config.update("jax_enable_x64", True), or change it in a transform.'
        )
    return narrow


def _check_rank(sharding: Sharding, schedule: Schedule) -> None:
    """Processes that hold the same rows need the same rank, and all others different ones."""
    held = defaultdict(set)
    count = len(sharding.device_set)
    for device, (rows,) in _for_axes(sharding, 1).devices_indices_map((count,)).items():
        held[device.process_index].update(range(count)[rows])
    parts = sorted({tuple(sorted(rows)) for rows in held.values()})
    if len({len(part) for part in parts}) > 1 or sum(map(len, parts)) != count:
        raise ValueError(f"The processes' rows overlap or differ in number under {sharding}.")
    rank = parts.index(tuple(sorted(held[jax.process_index()])))
    # With a part for each process, it does not matter which has which.
    ranks = {rank, jax.process_index()} if len(parts) == jax.process_count() else {rank}
    if schedule.world_size != len(parts) or schedule.rank not in ranks:
        raise ValueError(
            f"The feed is rank {schedule.rank} of {schedule.world_size}, but the sharding gives "
            f"this process part {rank} of {len(parts)} of a batch. Shard the first axis over all "
            f"processes, or give the feed rank={rank}, world_size={len(parts)}."
        )


def _check_shapes(options: FeedOptions, schedule: Schedule) -> None:
    """Raise before the first batch, and not an epoch later."""
    if schedule.tail == "keep" and (short := (schedule.total - schedule.start) % schedule.stride):
        raise ValueError(
            f"The epoch's last batch would be short, with {short} of {schedule.stride} rows. Give "
            'the feed tail="pad" and weigh each row by _valid, or tail="drop".'
        )
    for name, pad in (options.pad or {}).items():
        if pad.length is None and schedule.world_size > 1:
            raise ValueError(
                f"Each process would pad {name!r} to a length of its own. Pass rf.Pad(length=)."
            )
