"""Text from files, made safe to show, and numbers made easy to read."""

from __future__ import annotations

import re

# C0 and C1 controls, what reorders or breaks a line, and the surrogates of undecodable names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    r"""`text` with each control code, except those in `keep`, spelled out as in Python: `\x1b`."""
    return _UNSAFE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def number(value: object) -> str:
    """A float to about four digits, with no exponent at everyday sizes; the rest in full."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def percent(part: int, whole: int) -> str:
    """A share that reads 0% or 100% only when it is."""
    if part in (0, whole):
        return "100%" if part else "0%"
    share = 100 * part / whole
    return "<0.1%" if share < 0.1 else ">99.9%" if share > 99.9 else f"{share:.1f}%"
