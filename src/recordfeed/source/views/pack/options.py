"""The options of `Dataset.pack`, and the columns that they apply to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from recordfeed.core.arrow import dtype_of, is_list
from recordfeed.core.errors import SchemaError
from recordfeed.core.options import check_choice, check_count

SEGMENT_IDS, POSITIONS = "segment_ids", "positions"

Token: TypeAlias = float | Mapping[str, float]


class Marks(NamedTuple):
    """The bytes of one column's special tokens. `bos` and `eos` may be empty."""

    bos: bytes
    eos: bytes
    pad: bytes


@dataclass(frozen=True)
class PackOptions:
    """See `Dataset.pack` for the meaning of each field."""

    columns: tuple[str, ...]
    length: int
    bos: Token | None
    eos: Token | None
    pad: Token
    split: bool
    overlong: str
    max_segments: int | None

    def __post_init__(self) -> None:
        check_count("length", self.length)
        object.__setattr__(self, "length", int(self.length))  # NumPy's would overflow
        check_choice("split", self.split, (True, False))
        check_choice("overlong", self.overlong, ("raise", "truncate", "split"))
        if self.max_segments is not None:
            check_count("max_segments", self.max_segments)
        if self.split and (self.max_segments or self.overlong == "truncate"):
            option = "max_segments" if self.max_segments else 'overlong="truncate"'
            raise ValueError(f"{option} applies to whole documents: pass split=False with it.")
        if not self.columns:
            raise ValueError("pack() needs the name of at least one column.")
        for name in {SEGMENT_IDS, POSITIONS}.intersection(self.columns):
            raise SchemaError(f"pack() makes a column {name!r} of its own. rename() yours first.")

    def with_columns(self, columns: tuple[str, ...]) -> PackOptions:
        """For the columns that the given names stand for. Tokens by column must fit those."""
        options = replace(self, columns=columns)
        for option in ("bos", "eos", "pad"):
            options._check_names(option, getattr(self, option))
        return options

    def _check_names(self, option: str, given: Token | None) -> None:
        names = list(given) if isinstance(given, Mapping) else None
        for name in set(names or ()).difference(self.columns):
            raise ValueError(f"{option} names {name!r}, but the columns are {[*self.columns]}.")
        count = 1 if names is None else len(names)
        if option != "pad" and given is not None and count < len(self.columns):
            raise ValueError(
                f"The packed columns must stay equally long, so {option} needs a value for each: "
                f"pass a dict with the keys {[*self.columns]}."
            )

    @property
    def added(self) -> int:
        """How many tokens each document gains."""
        return (self.bos is not None) + (self.eos is not None)

    @property
    def rules(self) -> tuple[int, int, bool, bool, int]:
        """All that decides where documents go, as the native loops take it."""
        length, truncates = self.length, self.overlong == "truncate"
        return length, self.added, bool(self.split), truncates, int(self.max_segments or length)

    def marks(self, field: pa.Field) -> Marks:
        """The special tokens of a stored column. It raises if that cannot be packed with them."""
        kind = field.type.value_type if is_list(field.type) else pa.null()
        if (dtype := dtype_of(kind)).kind not in "biuf":
            raise SchemaError(
                f"pack() takes lists of numbers, but {field.name!r} holds {field.type}. "
                "Turn it into tokens with map() first."
            )

        def token(option: str, given: Token | None) -> bytes:
            value = given.get(field.name, 0) if isinstance(given, Mapping) else given
            if (number := np.asarray(value)).ndim or number.dtype.kind not in "biuf":
                raise TypeError(f"{option} must be a number, or a dict of them, not {given!r}.")
            with np.errstate(all="ignore"):
                stored = number.astype(dtype)
            if dtype.kind != "f" and stored != number:
                raise SchemaError(
                    f"{option}={value} does not fit {field.name!r}, which holds {kind}. "
                    "cast() it to a list of a wider type first."
                )
            return stored.tobytes()

        bos, eos = (
            b"" if given is None else token(option, given)
            for option, given in (("bos", self.bos), ("eos", self.eos))
        )
        return Marks(bos, eos, token("pad", self.pad))
