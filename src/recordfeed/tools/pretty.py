"""Records as text: a line a feature for `head`, and tfrutil's layout for `pp`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any

from recordfeed.core.types import as_text
from recordfeed.tools.payload import outline
from recordfeed.tools.preview import preview
from recordfeed.tools.records import Record
from recordfeed.tools.text import printable

_WIDEST_NAME = 40
_OUTLINE_LINES = 20
_STEPS_SHOWN = 10
_PP_WIDTH = 200
_UNLIMITED = 1 << 62


def brief(record: Record, number: int, width: int) -> str:
    """A heading, then a line for each feature, cut to `width`."""
    if isinstance(record, bytes):
        lines = outline(record, width - 2, _OUTLINE_LINES)
    else:
        names = [printable(name) for name in record]
        column = min(max(map(len, names), default=0), _WIDEST_NAME)
        lines = [
            f"{name:{column}}  {preview(value, max(width - max(column, len(name)) - 4, 30))}"
            for name, value in zip(names, record.values(), strict=True)
        ]
    return "".join([f"record {number}\n", *(f"  {line}\n" for line in lines or ["(no features)"])])


def pretty(record: Record, number: int, full: bool = False, verbatim: bool = False) -> str:
    """One record as tfrutil lays it out. Text is never cut; with `full`, lists are not either.

    With `verbatim`, control codes in a conversation are left as they are, as tfrutil leaves them.
    """
    if isinstance(record, bytes):
        body = "\n".join(outline(record, _PP_WIDTH, None if full else 10 * _OUTLINE_LINES))
    elif turns := conversation(record):
        body = "\n".join(_conversation(record, turns, full))
        body = body if verbatim else printable(body, keep="\n\t")
    else:
        fields = (_field(printable(name), _lines(value, full)) for name, value in record.items())
        body = printable("\n".join(fields), keep="\n\t") or "(no features)"
    return f"Example {number}\n--------\n{body}\n--------\n\n\n"


def conversation(record: Mapping[str, Any]) -> dict[str, str]:
    """The turns of a conversational record by feature name, oldest first; else nothing."""
    if _first_text(record.get("context")) is None or _first_text(record.get("response")) is None:
        return {}
    numbered = (f"context/{turn}" for turn in count())
    earlier = list(takewhile(lambda name: _first_text(record.get(name)) is not None, numbered))
    names = [*reversed(earlier), "context", "response"]
    return {name: _first_text(record[name]) or "" for name in names}


def _conversation(record: Mapping[str, Any], turns: dict[str, str], full: bool) -> Iterator[str]:
    *earlier, context, response = turns
    yield _field("Context", [turns[context]])
    yield _field("Response", [turns[response]])
    if earlier:
        yield "\nExtra Contexts:"
        yield from (_field(name, [turns[name]], "\t") for name in earlier)
    others = sorted(n for n in record if n not in turns and not n.startswith("context/"))
    if others:
        yield "\nOther features:"
    for name in others:
        text = _first_text(record[name])
        yield _field(name, _lines(record[name], full) if text is None else [text], "\t")


def _field(name: str, lines: Sequence[str], indent: str = "") -> str:
    one_line_each = (line.replace("\n", "\\n ") for line in lines)
    return "\n".join([f"{indent}[{name}]:", *(f"{indent}\t{line}" for line in one_line_each)])


def _lines(value: Any, full: bool) -> list[str]:
    """A list of strings or of steps gets a line for each; anything else gets one."""
    width = _UNLIMITED if full else _PP_WIDTH
    if not isinstance(value, list) or not value:
        return [_line(value, width)]
    shown = value if full else value[:_STEPS_SHOWN]
    rest = [f"… {len(value):,} in all"] if len(shown) < len(value) else []
    return [_line(item, width) for item in shown] + rest


def _line(value: Any, width: int) -> str:
    text = as_text(value) if isinstance(value, bytes) else value
    return text if isinstance(text, str) else preview(value, width)


def _first_text(value: Any) -> str | None:
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, str):
        return value
    try:
        return value.decode() if isinstance(value, bytes) else None
    except UnicodeDecodeError:
        return None
