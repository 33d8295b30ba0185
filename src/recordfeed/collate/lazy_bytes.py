"""Short `bytes` values are best made by the consumer, a step at a time.

Making them holds the GIL wherever it happens. Made ahead on the threads, they also pass through
another core and out of the cache before they are used and freed, which slowed text by a third.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from recordfeed import _native
from recordfeed.core.arrow import offsets_of

# A call for each column and step only pays for steps this large.
_LEAST_ROWS = 256
# Longer values are copied without the GIL, so the threads should make those.
_SHORT_BYTES = 4096


class Postponed(NamedTuple):
    """A batch in which the columns `names` are still functions that make them."""

    batch: dict[str, Any]
    names: Sequence[str]

    def finish(self) -> dict[str, Any]:
        """A new dict, or the chunk that holds this one would keep every step's values alive."""
        return self.batch | {name: self.batch[name]() for name in self.names}


def makers(array: pa.Array, cuts: Sequence[slice]) -> list[Callable[[], Any]] | None:
    """For each step, what makes its object array; None if the column is not worth postponing."""
    if array.type != pa.large_binary() or array.null_count or len(array) < _LEAST_ROWS * len(cuts):
        return None
    offsets, data = offsets_of(array), array.buffers()[2] or b""
    if offsets[-1] - offsets[0] > _SHORT_BYTES * len(array):
        return None
    return [partial(_native.bytes_objects, data, offsets[cut.start : cut.stop + 1]) for cut in cuts]
