"""What `cache_type="local-disk"` keeps: row groups as they are stored, in Arrow's format."""

from __future__ import annotations

import os
import struct
import warnings
from collections.abc import Callable
from typing import BinaryIO

import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrow import serialized
from recordfeed.core.errors import DataWarning
from recordfeed.storage.cache import Cache, CacheFull

__all__ = ["LocalDiskCache"]

# An entry is an Arrow stream and then its checksum. A new layout takes a new folder.
_FOLDER = "recordfeed-row-groups-v1"
_CHECKSUM = struct.Struct("<I")


class LocalDiskCache:
    """A reader's `cache`. It owns one subfolder of `path`, and touches nothing else there.

    Cells are kept before decoding and transforms, so those may change between runs, or be random.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, size_limit_bytes: int, *, cleanup: bool = True
    ) -> None:
        self._cache = Cache(_FOLDER, size_limit_bytes, path)
        self._cleanup = cleanup
        self._keys: set[str] = set()

    def cleanup(self) -> None:
        """Delete the entries that this reader made, unless it was given `cleanup=False`."""
        while self._cleanup and self._keys:
            self._cache.drop(self._keys.pop())

    def _get(self, key: str, load: Callable[[], pa.RecordBatch]) -> pa.RecordBatch:
        loaded = []

        def fill(file: BinaryIO) -> None:
            loaded.append(load())
            self._keys.add(key)
            data = memoryview(serialized(loaded[0])).cast("B")
            file.write(data)
            file.write(_CHECKSUM.pack(_native.crc32c(data)))

        try:
            path = self._cache.fetch(key, fill)
            batch = loaded[0] if loaded else _unpacked(path.read_bytes())
        except CacheFull:
            message = "A row group is larger than cache_size_limit, so it is not cached."
            warnings.warn(message, DataWarning, stacklevel=1)
            return loaded[0]
        except FileNotFoundError:  # evicted just now; if it is the data that is gone, load says so
            return load()
        if batch is None:
            self._cache.drop(key)
            return load()
        return batch


def _unpacked(entry: bytes) -> pa.RecordBatch | None:
    """None if the entry is damaged."""
    data = memoryview(entry)[: -_CHECKSUM.size]
    if not data or entry[len(data) :] != _CHECKSUM.pack(_native.crc32c(data)):
        return None
    return pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()
