"""What `cache_type="local-disk"` keeps: row groups as they are stored, in Arrow's format."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from recordfeed.core.arrow import serialized
from recordfeed.storage.cache import Cache, cache_folder

__all__ = ["LocalDiskCache"]

_REMEDY = "Give a writable cache_location with room, or raise cache_size_limit."


class LocalDiskCache:
    """A reader's `cache`. It owns one subfolder of `path`, and touches nothing else there.

    Cells are kept before decoding and transforms, so those may change between runs, or be random.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, size_limit_bytes: int, *, cleanup: bool = True
    ) -> None:
        folder = Path(cache_folder() if path is None else path).absolute() / "recordfeed-row-groups"
        self._cache = Cache("unpacked", size_limit_bytes, folder, _REMEDY)
        self._cleanup = cleanup
        self._keys: set[str] = set()

    def cleanup(self) -> None:
        """Delete the entries that this reader made, unless it was given `cleanup=False`."""
        while self._cleanup and self._keys:
            self._cache.drop(self._keys.pop())

    def _get(self, key: str, load: Callable[[], pa.RecordBatch]) -> pa.RecordBatch:
        def make() -> object:
            self._keys.add(key)
            return serialized(load())

        # Copied, since a mapping would keep an evicted entry on the disk.
        return pa.ipc.open_stream(self._cache.load(key, make).to_pybytes()).read_next_batch()
