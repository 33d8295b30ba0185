"""One value as one short line of safe text, however large the value is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from recordfeed.core.progress import size_text
from recordfeed.tools import sniff
from recordfeed.tools.text import printable

_NARROWEST = 24
_HEX_BYTES = 16
_SMALL_ARRAY = 12
_NOT_COMPARED = (np.ndarray, list, tuple, dict)


def preview(value: Any, width: int) -> str:
    """`value` in about `width` characters. What is left out is counted."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if is_repeated(value):
        return f"[{preview(value[0], width - 12)}] * {len(value):,}"
    if isinstance(value, np.ndarray) and value.ndim > 1 and value.size > _SMALL_ARRAY:
        prefix = f"{value.dtype} {value.shape} "
        return prefix + preview(value.ravel(), width - len(prefix))
    if isinstance(value, np.ndarray | list | tuple):
        items = (preview(item, max(width // min(len(value), 2), _NARROWEST)) for item in value)
        return _joined("[]", items, len(value), width)
    if isinstance(value, dict):
        items = (
            f"{printable(str(k))}: {preview(v, max(width, _NARROWEST))}" for k, v in value.items()
        )
        return _joined("{}", items, len(value), width)
    if isinstance(value, bytes):
        return _bytes(value, width)
    if isinstance(value, str):
        return _quoted(value, width)
    if isinstance(value, float) and 1e-30 < abs(value) < 1e30 and float(np.float32(value)) == value:
        value = np.float32(value)  # most floats were stored so, and would show digits of noise
    return "null" if value is None else printable(str(value))


def is_repeated(value: Any) -> bool:
    """Whether it is a list of one text or class, as an episode's instruction is at every step."""
    if not isinstance(value, list) or len(value) <= 3 or isinstance(value[0], _NOT_COMPARED):
        return False
    return all(type(item) is type(value[0]) and item == value[0] for item in value)


def _joined(brackets: str, items: Iterable[str], count: int, width: int) -> str:
    shown: list[str] = []
    used = 2
    for item in items:
        used += len(item) + 2
        if shown and used > width:
            break
        shown.append(item)
    if len(shown) == count:
        return f"{brackets[0]}{', '.join(shown)}{brackets[1]}"
    rest = f"… {count:,} in all"
    while len(shown) > 1 and len(", ".join([*shown, rest])) + 2 > width:
        shown.pop()
    return f"{brackets[0]}{', '.join([*shown, rest])}{brackets[1]}"


def _bytes(data: bytes, width: int) -> str:
    kind = sniff.kind_of(data)
    if kind == "text":
        return _quoted(data.decode(), width)
    if kind != "binary":
        return f"<{sniff.summary(data)}>"
    count = min(_HEX_BYTES, max((width - 16) // 3, 4))
    return f"<{size_text(len(data))}: {data[:count].hex(' ')}{' …' if len(data) > count else ''}>"


def _quoted(text: str, width: int) -> str:
    if len(text) <= width:
        return f'"{printable(text)}"'
    return f'"{printable(text[: max(width - 28, 16)])}…" ({len(text):,} characters)'
