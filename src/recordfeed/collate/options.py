"""The options of a feed that shape its batches, and the rule that they make for each column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordfeed.collate.columns import NO_FILL, Rule
from recordfeed.collate.ragged import Pad
from recordfeed.core.options import check_choice
from recordfeed.decoders.base import Decoder


@dataclass(frozen=True, kw_only=True)
class CollateOptions:
    """See `Dataset.feed` for the meaning of each field."""

    output: str = "numpy"
    fill: Mapping[str, Any] | None = None
    mask: Sequence[str] | None = None
    pad: Mapping[str, Pad] | None = None
    bytes_as: str = "objects"

    def __post_init__(self) -> None:
        check_choice("output", self.output, ("numpy", "torch", "arrow"))
        check_choice("bytes_as", self.bytes_as, ("objects", "ragged"))
        if not isinstance(self.fill or {}, Mapping):
            raise TypeError(f'fill must be like {{"name": value}}, not {self.fill!r}.')
        pad = self.pad or {}
        if not isinstance(pad, Mapping) or not all(isinstance(p, Pad) for p in pad.values()):
            raise TypeError(f'pad must be like {{"name": rf.Pad(0)}}, not {self.pad!r}.')
        if isinstance(self.mask, str):
            object.__setattr__(self, "mask", (self.mask,))
        if self.output == "arrow" and (self.fill or self.mask or self.pad):
            raise ValueError('output="arrow" keeps nulls and lists: it takes no fill, mask or pad.')

    @property
    def named(self) -> list[str]:
        """The columns and fields that `fill`, `mask` and `pad` name."""
        return [*(self.fill or ()), *(self.mask or ()), *(self.pad or ())]

    def rules(self, columns: Sequence[str], decoders: Mapping[str, Decoder]) -> dict[str, Rule]:
        fill, mask, pad = self.fill or {}, self.mask or (), self.pad or {}
        for option, names in (("fill", fill), ("mask", mask), ("pad", pad)):
            for name in names:
                if name not in columns:
                    shown = ", ".join(map(repr, columns[:20])) + (
                        ", ..." if len(columns) > 20 else ""
                    )
                    raise ValueError(f"{option} names {name!r}, but the columns are {shown}.")
        ragged = self.bytes_as == "ragged"
        return {
            name: Rule(
                decoders.get(name), fill.get(name, NO_FILL), name in mask, pad.get(name), ragged
            )
            for name in columns
        }
