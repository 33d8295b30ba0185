"""Warnings that point at the user's line, however deep the call that gives them."""

from __future__ import annotations

import inspect
import warnings

from recordfeed.core.errors import DataWarning

_PASSED_OVER = ("recordfeed", "contextlib", "functools")


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
