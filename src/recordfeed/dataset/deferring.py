"""Views, mixes and feeds that wait for `prepare`.

Making one looks at the data, which may scan it. So while several ranks could still share a scan,
it is made only at its first use, or by `prepare` once the scans that it rests on are done.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from recordfeed.core.deferred import Deferrable
from recordfeed.core.rank import has_peers
from recordfeed.dataset.access import Access
from recordfeed.source.scans.scan import Scan


class Stage(NamedTuple):
    """A Dataset on the way to a view, and whether a later one adds a scan."""

    data: Access
    has_later_scan: bool


class Staged(Deferrable):
    """The base of `Dataset`. A deferred view knows its `_origin`, and whether it adds a scan."""

    _access: Access
    _origin: tuple[Staged, bool] | None = None

    def _stages(self, has_later_scan: bool = False) -> Iterator[Stage]:
        """Ends with this one. Each is made only when it is asked for."""
        if self._origin:
            parent, adds_scan = self._origin
            yield from parent._stages(has_later_scan or adds_scan)
        yield Stage(self._access, has_later_scan)

    def _make(self) -> None:
        super()._make()
        self._origin = None  # its pickle would take along decoders that it has left out

    def _waits(self, needs_records: bool = True) -> bool:
        """Whether to defer what is made from this. Some views need only its schema."""
        if self._is_deferred or not has_peers():
            return self._is_deferred
        scans = self._access.source.scans()
        return not are_known(scan for scan in scans if needs_records or scan.finds_schema)


def are_known(scans: Iterable[Scan]) -> bool:
    return all(scan.is_optional or scan.is_known() for scan in scans)
