"""Which rows an episode gives, and which of its steps each has. Pure arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.options import check_choice, check_count


@dataclass(frozen=True)
class StepOptions:
    """See `Dataset.steps` for the meaning of each field.

    A row's *anchor* is the step that its offsets count from. In a window that is the first.
    """

    length: int = 1
    stride: int = 1
    pad: bool | str = False
    offsets: Mapping[str, Iterable[int]] | None = None
    episode: str | None = None

    def __post_init__(self) -> None:
        for name in ("length", "stride"):
            check_count(name, getattr(self, name))
            object.__setattr__(self, name, int(getattr(self, name)))  # NumPy's would overflow
        check_choice("pad", self.pad, (False, True, "start", "end"))
        if not isinstance(self.episode, str | None):
            raise TypeError(f"episode must be the name of a column, not {self.episode!r}.")
        if self.offsets is not None:
            if self.length != 1 or self.pad:
                raise ValueError("offsets= says which steps a row has. Leave out length and pad.")
            object.__setattr__(self, "offsets", _checked(self.offsets))

    def reach(self) -> range:
        """The offsets from the first to the last of all that a row has."""
        every = [0, self.length - 1, *(n for each in (self.offsets or {}).values() for n in each)]
        return range(min(every), max(every) + 1)

    def count(self, steps: Ints) -> Ints:
        """How many rows episodes of these lengths give."""
        padding = self._padding("start") + self._padding("end")
        return np.maximum((steps + padding - self.length) // self.stride + 1, 0) * (steps > 0)

    def anchors(self, rows: Ints) -> Ints:
        """The anchors of these rows of an episode; below 0 in the padding."""
        return rows * self.stride - self._padding("start")

    def count_before(self, steps: Ints) -> Ints:
        """How many rows of an endless episode need a step before each of these."""
        ahead = steps + self._padding("start") - self.reach().start
        return -(-ahead // self.stride) * (steps > 0)

    def settings(self) -> tuple[object, ...]:
        """For a fingerprint. Plain windows have only what the first release gave it."""
        plain = self.length, self.stride, self.pad
        return plain if self.offsets is None and self.episode is None else (*plain, str(self))

    def __str__(self) -> str:
        rows = f"windows of {self.length} steps, stride {self.stride}, pad {self.pad}"
        if self.offsets is not None:
            rows = f"steps at offsets {self.offsets}, stride {self.stride}"
        return rows if self.episode is None else f"{rows}, episodes by {self.episode!r}"

    def _padding(self, edge: str) -> int:
        return self.length - 1 if self.pad in (True, edge) else 0


def _checked(offsets: Mapping[str, Iterable[int]]) -> dict[str, tuple[int, ...]]:
    try:
        found = {key: tuple(map(operator.index, offsets[key])) for key in sorted(offsets.keys())}
    except (TypeError, AttributeError):
        found = {"": ()}
    if not all(isinstance(key, str) and each for key, each in found.items()):
        raise ValueError(
            'offsets must give some whole numbers for each name, as {"action": range(8)} does, '
            f"and not be {offsets!r}."
        )
    return found
