"""Windows of consecutive steps over records that are episodes."""

from recordfeed.source.views.steps.options import MASK, StepOptions
from recordfeed.source.views.steps.source import Steps

__all__ = ["MASK", "StepOptions", "Steps"]
