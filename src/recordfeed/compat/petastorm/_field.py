"""The field that a Unischema lists and that a codec is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from recordfeed.core.warn import warn


class UnischemaField(NamedTuple):
    """One field. None in `shape` is a size that varies. Equality ignores the codec."""

    name: str
    numpy_dtype: Any
    shape: tuple[int | None, ...]
    codec: Any = None
    nullable: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnischemaField) and _identity(self) == _identity(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(_identity(self))


def _identity(field: UnischemaField) -> tuple[Any, ...]:
    return field.name, field.numpy_dtype, tuple(field.shape or ()), bool(field.nullable)


class ExtraField(UnischemaField):
    """A column of plain Parquet whose type made Petastorm leave it out.

    A program written for Petastorm does not know that it is there, so it must not stop one.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(UnischemaField(*self))


def warn_unused(names: Sequence[str], reason: str) -> None:
    if names:
        warn(f"The fields {names} {reason}. Leave them out with schema_fields.")
