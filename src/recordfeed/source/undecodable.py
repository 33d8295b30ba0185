"""What becomes of a value that does not decode: `on_decode_error`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import compress

import pyarrow as pa

from recordfeed.collate.rows import try_values
from recordfeed.core.damage import Place
from recordfeed.core.errors import DecodeError
from recordfeed.core.pool import checkpoint
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.fields import by_name
from recordfeed.decoders.run import Failure
from recordfeed.source.protocol import Source
from recordfeed.source.stream import good_rows, projection_of

# If so many fail before one decodes, the fault is the decoder's.
_FIRST_VALUES = 100


class DecodeLog:
    """Raises a source's failures, or notes them as its damage."""

    def __init__(self, source: Source, decoders: Mapping[str, Decoder]) -> None:
        self._source = source
        self._decoders = by_name(decoders)
        self._checked: set[str] = set()

    def report(self, failure: Failure, place: Place) -> None:
        if not self._source.options.skips_undecodable:
            raise failure.error(place)
        self.check(failure.name)
        self._source.damage.skip_value(place, failure.name, failure.reason)

    def check(self, name: str) -> None:
        """Raise if a column's first values all fail.

        They are the first in the data, and not the first that were met, so that all ranks agree
        and a run can resume among bad values.
        """
        if name in self._checked:
            return
        failed = 0
        for row, place in self._rows(*self._decoders[name]):
            count, failures = try_values(row, *self._decoders[name])
            if count > len(failures):
                break
            if (failed := failed + count) >= _FIRST_VALUES:
                raise DecodeError(
                    f"{place()} {failures[0].reason}. The first {_FIRST_VALUES} values of {name!r} "
                    "all fail, so they are not skipped. Give it another decoder, or keep its "
                    f"bytes with decode={{{name!r}: None}}."
                )
        self._checked.add(name)

    def _rows(
        self, name: str, decoder: Decoder
    ) -> Iterator[tuple[pa.RecordBatch, Callable[[], Place]]]:
        names = list(dict.fromkeys([name, *decoder.needs]))
        blocks = self._source.stream(projection_of(self._source, names, exact=False))
        with closing(block for block in blocks) as stream:
            for block in stream:
                checkpoint()
                decoded = block.decode()
                has_value = decoded.batch.column(name).is_valid().to_pylist()
                for row, stored in compress(enumerate(good_rows(decoded).tolist()), has_value):
                    yield decoded.batch.slice(row, 1), partial(block.locate, stored)
