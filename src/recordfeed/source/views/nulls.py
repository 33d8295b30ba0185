"""Whether a view has a null in a column, where its hints leave that in doubt."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import pyarrow as pa

from recordfeed.core.keys import digest
from recordfeed.source.block import Decoded
from recordfeed.source.protocol import Source
from recordfeed.source.stream import has_null, projection_of
from recordfeed.source.views.base import View
from recordfeed.source.views.measure import Measure


class Nulls(Measure[set[str], set[str], dict[str, bool]]):
    """For each of some columns, whether it has a null. The view keeps what is found."""

    is_cached = False

    def __init__(self, view: View, names: Sequence[str]) -> None:
        super().__init__(view, f"Looking for nulls in {', '.join(map(repr, names))}")
        self._names, self._found = names, view.found_nulls

    def columns(self) -> pa.Schema:
        return projection_of(self.source, self._names, exact=True).schema

    def settings(self) -> object:
        return "nulls"

    def name(self) -> str:
        """Without the columns, since a feed may ask about fewer than were saved."""
        return digest(self.source.fingerprint(), self.source.options.check_crc, self.settings())

    def is_known(self) -> bool:
        if not self._found.keys() >= {*self._names} and super().is_known():
            self._result = None  # it has been noted, and may lack some of these columns
        if self._found.keys() >= {*self._names}:
            self._result = self._found
        return self._result is not None

    def measure(self, decoded: Decoded) -> set[str]:
        return {name for name in self._names if has_null(decoded.batch[name])}

    def fold(self, first: int, blocks: Iterator[set[str]]) -> set[str]:
        found: set[str] = set()
        for block in blocks:
            if len(found := found | block) == len(self._names):
                break
        return found

    def join(self, shares: Sequence[set[str]]) -> dict[str, bool]:
        self._found |= {name: any(name in share for share in shares) for name in self._names}
        return self._found

    def encode(self, result: dict[str, bool]) -> bytes:
        return json.dumps(result).encode()

    def decode(self, data: bytes) -> dict[str, bool]:
        self._found |= dict(json.loads(data))
        return self._found


def nulls_scan(source: Source, names: Sequence[str]) -> Nulls | None:
    """The scan that settles these columns, unless the hints do."""
    expected = source.hints.nulls(projection_of(source, names, exact=True).schema) if names else {}
    doubtful = [name for name in names if expected.get(name) is False]
    return Nulls(source, doubtful) if doubtful and isinstance(source, View) else None


def column_with_null(source: Source, names: Sequence[str]) -> str | None:
    """One of these columns that has a null. The data is read only if its hints leave a doubt."""
    found = source.hints.nulls(projection_of(source, names, exact=True).schema) if names else {}
    if not any(found.values()) and (scan := nulls_scan(source, names)):
        found = scan.result()
    return next((name for name in names if found.get(name)), None)
