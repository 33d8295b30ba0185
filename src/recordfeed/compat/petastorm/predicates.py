"""Predicates choose rows by their decoded values, before the other fields are read."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

__all__ = [
    "PredicateBase",
    "in_intersection",
    "in_lambda",
    "in_negate",
    "in_pseudorandom_split",
    "in_reduce",
    "in_set",
]

_BUCKETS = 2**63 - 1
_Ask = Callable[["PredicateBase"], Sequence[Any]]


class PredicateBase(ABC):
    """Subclass this for a predicate of your own."""

    @abstractmethod
    def get_fields(self) -> set[str]:
        """The names of the fields that `do_include` looks at."""

    @abstractmethod
    def do_include(self, values: Any) -> Any:
        """Whether to keep a row, given as a dict.

        Under `make_batch_reader` it gets a pandas DataFrame instead and returns a mask, unless
        all its fields are partition columns.
        """

    def _batch_mask(self, by_row: _Ask, by_frame: _Ask) -> Sequence[Any]:
        """The answer for a batch, by whichever of the two ways this predicate can be asked."""
        return by_frame(self)


class _OnOneField(PredicateBase):
    def __init__(self, field: str) -> None:
        self._field = field

    def get_fields(self) -> set[str]:
        return {self._field}

    def _batch_mask(self, by_row: _Ask, by_frame: _Ask) -> Sequence[Any]:
        return by_row(self)


class in_set(_OnOneField):
    """Keeps rows whose field is one of the values: `in_set({1, 2}, "label")`."""

    def __init__(self, inclusion_values: Iterable[Any], predicate_field: str) -> None:
        super().__init__(predicate_field)
        self._values = set(inclusion_values)

    def do_include(self, values: Mapping[str, Any]) -> bool:
        return values[self._field] in self._values


class in_intersection(_OnOneField):
    """Keeps rows whose array holds at least one of the values."""

    def __init__(self, inclusion_values: Iterable[Any], _predicate_field: str) -> None:
        super().__init__(_predicate_field)
        self._values = set(inclusion_values)

    def do_include(self, values: Mapping[str, Any]) -> bool:
        value = values[self._field]
        if value is not None and not np.ndim(value):
            raise ValueError(f"Field {self._field!r} is not an array. Use in_set for a scalar.")
        return value is not None and not self._values.isdisjoint(np.ravel(value))


class in_pseudorandom_split(_OnOneField):
    """Keeps one part of a split by the hash of a field, with the same members as in Petastorm.

    `in_pseudorandom_split([0.8, 0.2], 0, "id")` keeps about 80% of ids; index 1 keeps the others.
    """

    def __init__(
        self, fraction_list: Sequence[float], subset_index: int, predicate_field: str
    ) -> None:
        if not 0 <= subset_index < len(fraction_list):
            raise ValueError(f"subset_index {subset_index} is not a part of {fraction_list}.")
        super().__init__(predicate_field)
        edges = [0.0, *accumulate(fraction_list)]
        self._low, self._high = (float(edges[subset_index + i]) * (_BUCKETS - 1) for i in (0, 1))

    def do_include(self, values: Mapping[str, Any]) -> bool:
        hashed = hashlib.md5(_spelling(values[self._field]).encode(), usedforsecurity=False)
        return self._low <= int.from_bytes(hashed.digest()) % _BUCKETS < self._high


def _spelling(value: Any) -> str:
    """`str(value)` as Petastorm's NumPy gave it. Newer ones switch to an exponent sooner."""
    if isinstance(value, np.floating) and 1 <= abs(float(value)) < 1e16:
        return np.format_float_positional(value, trim="0")
    if isinstance(value, np.datetime64) and value.dtype == "datetime64[ns]":
        return str(value.astype("datetime64[us]"))
    return str(value)


class in_lambda(PredicateBase):
    """Keeps rows for which `predicate_func(*values, state_arg)` is true.

    The values come in the order of `predicate_fields`; `state_arg` is left out if it is None.
    """

    def __init__(
        self, predicate_fields: list[str], predicate_func: Callable[..., Any], state_arg: Any = None
    ) -> None:
        if not isinstance(predicate_fields, list | tuple):
            raise ValueError(f"predicate_fields is a list of names, not {predicate_fields!r}.")
        self._fields = list(predicate_fields)
        self._function = predicate_func
        self._state = () if state_arg is None else (state_arg,)

    def get_fields(self) -> set[str]:
        return set(self._fields)

    def do_include(self, values: Any) -> Any:
        return self._function(*[values[name] for name in self._fields], *self._state)


class in_reduce(PredicateBase):
    """Keeps rows for which `reduce_func` of the predicates' results is true: `all` or `any`."""

    def __init__(
        self, predicate_list: Iterable[PredicateBase], reduce_func: Callable[[list[Any]], Any]
    ) -> None:
        self._predicates = list(predicate_list)
        self._reduce = reduce_func
        for predicate in self._predicates:
            if not isinstance(predicate, PredicateBase):
                raise ValueError(f"{predicate!r} is not a PredicateBase.")

    def get_fields(self) -> set[str]:
        return {name for predicate in self._predicates for name in predicate.get_fields()}

    def do_include(self, values: Mapping[str, Any]) -> Any:
        return self._reduce([predicate.do_include(values) for predicate in self._predicates])

    def _batch_mask(self, by_row: _Ask, by_frame: _Ask) -> Sequence[Any]:
        masks = [predicate._batch_mask(by_row, by_frame) for predicate in self._predicates]
        return [self._reduce(list(results)) for results in zip(*masks, strict=True)]


class in_negate(in_reduce):
    """Keeps the rows that `predicate` does not."""

    def __init__(self, predicate: PredicateBase) -> None:
        super().__init__([predicate], _none)


def _none(results: list[Any]) -> bool:
    return not any(results)
