"""The fast path for dicts that repeat one layout: all their single numbers are packed at once."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import numpy.typing as npt

from recordfeed.formats.example.rules import FeatureLog

# `struct` refuses a value that is out of range for these codes, which NumPy shares.
_CODES: dict[type, str] = {
    **dict.fromkeys((int, bool, np.int64, np.int32, np.int16, np.int8, np.uint8), "q"),
    **dict.fromkeys((float, np.float64, np.float32), "f"),
}


class Scalars:
    """The numbers of rows with these keys and value types, made once such a row has been taken.

    Attributes:
        names: The keys that it packs.
        others: The remaining keys.
        rows: The number of each row in `packed`.
    """

    def __init__(self, keys: Sequence[str], types: Sequence[type], log: FeatureLog) -> None:
        self._keys, self._types, self._log = keys, types, log
        self._is_number = [each in _CODES for each in types]
        self._codes = [_CODES[each] for each in types if each in _CODES]
        self._struct = struct.Struct("=" + "".join(self._codes))
        self.names = list(compress(keys, self._is_number))
        self.others = [key for key, each in zip(keys, types, strict=True) if each not in _CODES]
        self.rows: list[int] = []
        self.packed: list[bytes] = []
        self._watched = self._may_warn()

    def pack(self, values: Sequence[Any]) -> bytes | None:
        """A row's numbers, or None if one of them may need an error or a warning."""
        if self._watched:
            floats = list(compress(values, self._watched))
            if array("f", floats).tolist() != floats:
                self._watched = self._may_warn()
                return None
        try:
            return self._struct.pack(*compress(values, self._is_number))
        except (struct.error, OverflowError):
            return None

    def columns(self) -> Iterator[tuple[str, npt.NDArray[Any]]]:
        table = np.frombuffer(b"".join(self.packed), [("", code) for code in self._codes])
        for number, name in enumerate(self.names):
            yield name, table[f"f{number}"].copy()

    def _may_warn(self) -> list[bool]:
        watched = [
            issubclass(each, float) and not self._log.has_warned("narrow", key)
            for key, each in zip(self._keys, self._types, strict=True)
        ]
        return watched if any(watched) else []
