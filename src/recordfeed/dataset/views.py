"""The views of a Dataset, from arguments that have been checked. Making one may read the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from recordfeed.core.structs import Path
from recordfeed.dataset.access import Access
from recordfeed.decoders.base import Decoder
from recordfeed.source.protocol import Source
from recordfeed.source.views.columns import Cast, Edited, Renamed
from recordfeed.source.views.fields import Narrowed
from recordfeed.source.views.filter import Filter
from recordfeed.source.views.function import UserFunction
from recordfeed.source.views.map import Map
from recordfeed.source.views.predicate import ArrowPredicate, FunctionPredicate

if TYPE_CHECKING:
    from recordfeed.source.views.pack.options import PackOptions
    from recordfeed.source.views.steps.options import StepOptions
    from recordfeed.source.views.steps.plan import Steps

# The source, columns and decoders of a Dataset.
Parts: TypeAlias = tuple[Source, tuple[str, ...] | None, Mapping[str, Decoder]]


def selected(data: Access, columns: Sequence[str]) -> Parts:
    """A name such as "a/b" may be a field of a struct."""
    kept: dict[str, list[Path]] = {}
    for name in columns:
        column, *fields = data.path(name)
        kept.setdefault(column, []).append(tuple(fields))
    names = data.selected(kept)
    kept = {name: paths for name, paths in kept.items() if () not in paths}
    if not kept:
        return data.source, names, data.decoders
    view = Narrowed(data.source, data.decoders, kept)
    return view, names, view.decoders()


def renamed(data: Access, names: Mapping[str, str]) -> Parts:
    new = {name: names[key] + name.removeprefix(key) for key, name in _by_column(data, names)}
    return _edited(data, Renamed, new)


def cast(data: Access, types: pa.Schema) -> Parts:
    new = {name: types.field(key).type for key, name in _by_column(data, types.names)}
    return _edited(data, Cast, new)


def mapped(data: Access, function: UserFunction, outputs: pa.Schema | None) -> Parts:
    return _edited(data, Map, _bound(data, function), outputs)


def filtered(data: Access, test: ArrowPredicate | UserFunction) -> Parts:
    predicate = FunctionPredicate(_bound(data, test)) if isinstance(test, UserFunction) else test
    return Filter(data.source, predicate), data.columns, data.decoders


def packed(data: Access, options: PackOptions) -> Parts:
    from recordfeed.source.views.pack.view import Packed

    view = Packed(data.source, options.with_columns(data.selected(options.columns)))
    view.schema()  # a column that cannot be packed is reported here, not at the first batch
    return view, None, {}


def steps(data: Access, options: StepOptions) -> Parts:
    from recordfeed.source.views.steps.view import steps_of

    return _edited(data, steps_of, options)


def _edited(data: Access, kind: Callable[..., Edited | Steps], *settings: Any) -> Parts:
    view = kind(data.source, data.columns, data.decoders, *settings)
    return view, view.names, view.decoders()


def _by_column(data: Access, keys: Iterable[str]) -> list[tuple[str, str]]:
    """Where both "a" and "a/b" stand for a column, the longer comes last, and so counts."""
    return data.expand(sorted(keys, key=len))


def _bound(data: Access, function: UserFunction) -> UserFunction:
    """With the columns that its names stand for in this data, and their decoders."""
    names = data.columns if function.columns is None else data.selected(function.columns)
    decoders = {n: each for n, each in data.decoders.items() if names is None or n in names}
    bound = replace(function, columns=names, decoders=decoders, nested=data.source.nested)
    bound.refuse_random(data.source)
    return bound
