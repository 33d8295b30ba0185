"""Which rows an episode gives. Pure arithmetic."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.options import check_choice, check_count


@dataclass(frozen=True)
class StepOptions:
    """See `Dataset.steps` for the meaning of each field."""

    length: int = 1
    stride: int = 1
    pad: bool | str = False

    def __post_init__(self) -> None:
        check_count("length", self.length)
        check_count("stride", self.stride)
        check_choice("pad", self.pad, (False, True, "start", "end"))

    def count(self, steps: Ints) -> Ints:
        """How many rows episodes of these lengths give."""
        padding = self._padding("start") + self._padding("end")
        return np.maximum((steps + padding - self.length) // self.stride + 1, 0) * (steps > 0)

    def first_step(self, rows: Ints) -> Ints:
        """Where these rows of an episode start; below 0 in the padding."""
        return rows * self.stride - self._padding("start")

    def _padding(self, edge: str) -> int:
        return self.length - 1 if self.pad in (True, edge) else 0
