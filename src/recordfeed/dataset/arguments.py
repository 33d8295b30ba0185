"""What the methods of a Dataset are given: checked and copied, with no look at the data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa

from recordfeed.source.views.function import UserFunction
from recordfeed.source.views.predicate import ArrowPredicate


def column_names(columns: Iterable[str]) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(columns)


def new_names(names: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise TypeError(f'rename() takes a dict like {{"old": "new"}}, not {names!r}.')
    return dict(names)


def new_types(types: Mapping[str, pa.DataType]) -> pa.Schema:
    if not isinstance(types, Mapping):
        raise TypeError(f'cast() takes a dict like {{"label": pa.uint8()}}, not {types!r}.')
    return pa.schema(types)


def user_function(
    use: str, function: Any, columns: Iterable[str] | None, input: str, key: str | None
) -> UserFunction:
    names = None if columns is None else column_names(columns)
    return UserFunction(use, function, names, {}, False, input, key)


def predicate(
    test: Any, columns: Iterable[str] | None, input: str, key: str | None
) -> ArrowPredicate | UserFunction:
    if callable(test):
        return user_function("filter", test, columns, input, key)
    import pyarrow.compute as pc

    if not isinstance(test, pc.Expression):
        raise TypeError(
            'filter() takes a pyarrow expression such as pc.field("label") == 1, or a function '
            f"of a batch, not {type(test).__name__}."
        )
    if (columns, input, key) != (None, "numpy", None):
        raise TypeError("columns=, input= and key= are for a function, not an expression.")
    return ArrowPredicate(test)


def split_sizes(fractions: Sequence[float], total: int) -> list[int]:
    """Whole numbers that add up to `total`, from fractions of one or from counts."""
    shares = list(fractions)
    if shares and min(shares) >= 0:
        if sum(shares) == total and all(hasattr(share, "__index__") for share in shares):
            return [int(share) for share in shares]
        if math.isclose(sum(shares), 1, abs_tol=1e-6):
            cuts = [min(round(share * total), total) for share in accumulate(shares[:-1])]
            return [stop - start for start, stop in pairwise([0, *cuts, total])]
    raise ValueError(
        f"random_split() takes fractions that add up to 1, or counts that add up to {total}, "
        f"not {shares}."
    )
