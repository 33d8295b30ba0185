"""What the methods of a Dataset are given: checked, and put as the views take it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa

from recordfeed.core.structs import Path
from recordfeed.dataset.access import Access
from recordfeed.decoders.base import Decoder
from recordfeed.source.protocol import Source
from recordfeed.source.views.fields import Narrowed
from recordfeed.source.views.function import UserFunction
from recordfeed.source.views.predicate import ArrowPredicate, FunctionPredicate, Predicate


def selection(
    data: Access, columns: Iterable[str]
) -> tuple[Source, tuple[str, ...], Mapping[str, Decoder]]:
    """The source, columns and decoders for `select`, in which "a/b" may be a field of a struct."""
    given = [columns] if isinstance(columns, str) else list(columns)
    kept: dict[str, list[Path]] = {}
    for name in given:
        column, *fields = data.path(name)
        kept.setdefault(column, []).append(tuple(fields))
    names = data.selected(kept)
    kept = {name: paths for name, paths in kept.items() if () not in paths}
    if not kept:
        return data.source, names, data.decoders
    view = Narrowed(data.source, data.decoders, kept)
    return view, names, view.decoders()


def new_names(data: Access, names: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise TypeError(f'rename() takes a dict like {{"old": "new"}}, not {names!r}.')
    return {name: names[key] + name.removeprefix(key) for key, name in _by_column(data, names)}


def new_types(data: Access, types: Mapping[str, pa.DataType]) -> dict[str, pa.DataType]:
    if not isinstance(types, Mapping):
        raise TypeError(f'cast() takes a dict like {{"label": pa.uint8()}}, not {types!r}.')
    given = pa.schema(types)
    return {name: given.field(key).type for key, name in _by_column(data, given.names)}


def _by_column(data: Access, keys: Iterable[str]) -> list[tuple[str, str]]:
    """Where both "a" and "a/b" stand for a column, the longer comes last, and so counts."""
    return data.expand(sorted(keys, key=len))


def user_function(
    data: Access,
    use: str,
    function: Any,
    columns: Iterable[str] | None,
    input: str,
    key: str | None,
) -> UserFunction:
    names = data.columns if columns is None else data.selected(columns)
    decoders = {n: each for n, each in data.decoders.items() if names is None or n in names}
    made = UserFunction(use, function, names, decoders, data.source.nested, input, key)
    made.refuse_random(data.source)
    return made


def predicate(
    data: Access, test: Any, columns: Iterable[str] | None, input: str, key: str | None
) -> Predicate:
    if callable(test):
        return FunctionPredicate(user_function(data, "filter", test, columns, input, key))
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
