"""Whether a view holds any of the nulls that the whole data is known to have."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from recordfeed.source.protocol import Source
from recordfeed.source.stream import batches, projection_of
from recordfeed.source.views.filtered import Filtered
from recordfeed.source.views.subset import Subset


def column_with_null(source: Source, names: Sequence[str]) -> str | None:
    """One of these columns that has a null. A view is read for it only if the whole has one."""
    whole = source
    tested: set[str] = set()
    while isinstance(whole, Subset):
        # Filtering on a column is how its nulls are left out, and is not worth a second pass.
        tested.update(whole.tested if isinstance(whole, Filtered) else ())
        whole = whole.parent
    known = whole.columns_with_nulls() - tested
    suspects = [name for name in names if name in known]
    if whole is source or not suspects:
        return next(iter(suspects), None)
    with closing(batches(source, projection_of(source, suspects, exact=True), None)) as stream:
        return next((name for batch in stream for name in suspects if batch[name].null_count), None)
