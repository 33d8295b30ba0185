"""Results on standard output. Plain text only: nothing here reads markup."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from recordfeed.collate.json import json_line
from recordfeed.core.damage import Damage
from recordfeed.core.progress import counted
from recordfeed.dataset.write import Written
from recordfeed.formats.finding.found import by_reason, some
from recordfeed.storage.leftovers import LeftOut
from recordfeed.storage.urls import redact
from recordfeed.tools.text import printable

_WIDEST_COLUMN = 48


def say(line: str = "") -> None:
    print(printable(line))


def say_json(value: Any) -> None:
    print(json_line(value))


def say_done(out: str | None, lines: Sequence[str], facts: Any, as_json: bool) -> None:
    """Report on writing `out`; on standard error if the data itself went to standard output."""
    stream = sys.stderr if out in ("/dev/stdout", "/dev/fd/1") else sys.stdout
    for line in [json_line(facts)] if as_json else map(printable, lines):
        print(line, file=stream)


def wrote_line(written: Written, out: str) -> str:
    return f"Wrote {counted(written.count, 'record')} to {redact(out)}."


def written_json(written: Written) -> dict[str, Any]:
    return {"records": written.count, "paths": written.paths}


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Rows in aligned columns, less empty ones. A very long cell pushes only its own row aside."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN), default=0)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        padded = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print("  ".join(filter(None, padded)).rstrip())


def say_left_out(left_out: Sequence[LeftOut]) -> None:
    """A line for each reason, however many files there are."""
    for reason, paths in by_reason(left_out).items():
        say(f"Left out {some(paths)}: {reason}.")


def left_out_json(left_out: Sequence[LeftOut]) -> list[dict[str, str]]:
    return [{"path": entry.path, "reason": entry.reason} for entry in left_out]


def tree(rows: Sequence[Sequence[str]], indent: str | None = None) -> Iterator[list[str]]:
    """Rows whose first cells are paths such as "steps/action", with a branch for each folder."""
    folders: dict[str, list[Sequence[str]]] = {}
    for path, *cells in rows:
        head, slash, rest = path.partition("/")
        folders.setdefault(head + slash, []).append([rest, *cells])
    for at, (name, inside) in enumerate(folders.items(), 1):
        joint, below = ("└─ ", "   ") if at == len(folders) else ("├─ ", "│  ")
        label = name if indent is None else indent + joint + name
        if name.endswith("/"):
            yield [label, *[""] * (len(inside[0]) - 1)]
            yield from tree(inside, "" if indent is None else indent + below)
        else:
            yield [label, *inside[0][1:]]


def damage_line(note: Damage) -> str:
    return f"{note} (bytes {note.start} to {note.end})" if note.end > note.start else str(note)
