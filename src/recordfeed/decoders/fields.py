"""Decoders of a struct's fields, kept as one decoder of their column so that views carry them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

import pyarrow as pa

from recordfeed.core.structs import Path, fields_of, is_path_alone, walk
from recordfeed.decoders.base import Decoder


class FieldDecoders(Decoder):
    """It decodes nothing itself: `collate/fields.py` gives each field to its own decoder."""

    def __init__(self, fields: Mapping[Path, Decoder]) -> None:
        self._fields = fields
        self.needs = tuple({need: None for each in fields.values() for need in each.needs})
        self.deterministic = all(each.deterministic for each in fields.values())

    def __call__(self, data: bytes, /) -> NoReturn:
        raise NotImplementedError

    def within(self, kind: pa.DataType) -> dict[Path, Decoder]:
        """Those of the fields that a column still has."""
        present = (path for path, own in walk(kind) if not is_path_alone(own))
        return {path: self._fields[path] for path in present if path in self._fields}

    def accepts(self, stored: pa.DataType) -> bool:
        return bool(fields_of(stored))

    @property
    def _is_random(self) -> bool:
        return any(each._is_random for each in self._fields.values())

    def _with_needs(self, names: Mapping[str, str]) -> Decoder:
        return FieldDecoders({path: each._with_needs(names) for path, each in self._fields.items()})

    def __repr__(self) -> str:
        return repr({"/".join(path): each for path, each in self._fields.items()})


def by_column(decoders: Mapping[Path, Decoder]) -> dict[str, Decoder]:
    """One decoder for each column, from those of columns and of their fields."""
    found: dict[str, dict[Path, Decoder]] = {}
    for path, decoder in decoders.items():
        if outer := next((path[:n] for n in range(1, len(path)) if path[:n] in decoders), None):
            raise ValueError(
                f"decode= names both {'/'.join(outer)!r} and its field {'/'.join(path)!r}. "
                "Leave one out."
            )
        found.setdefault(path[0], {})[path[1:]] = decoder
    return {name: own[()] if () in own else FieldDecoders(own) for name, own in found.items()}


def by_name(decoders: Mapping[str, Decoder]) -> dict[str, tuple[str, Decoder]]:
    """For each column or field that is decoded: its column, and a decoder of that part alone."""
    found = {name: (name, decoder) for name, decoder in decoders.items()}
    for name, decoder in decoders.items():
        for path, own in decoder._fields.items() if isinstance(decoder, FieldDecoders) else ():
            found.setdefault("/".join((name, *path)), (name, FieldDecoders({path: own})))
    return found
