"""Windows of consecutive steps over records that are episodes."""

from recordfeed.formats.steps.options import MASK, StepOptions
from recordfeed.formats.steps.source import Steps

__all__ = ["MASK", "StepOptions", "Steps"]
