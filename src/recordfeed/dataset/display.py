"""A Dataset as a notebook shows it."""

from __future__ import annotations

import html
from collections.abc import Mapping

import pyarrow as pa

from recordfeed.decoders.base import Decoder

_MOST_COLUMNS = 100


def as_html(title: str, schema: pa.Schema, decoders: Mapping[str, Decoder]) -> str:
    cells = [(field.name, field.type, decoders.get(field.name) or "") for field in schema]
    if len(cells) > _MOST_COLUMNS:
        cells[_MOST_COLUMNS:] = [(f"and {len(cells) - _MOST_COLUMNS:,} more", "", "")]
    rows = ("".join(f"<td>{html.escape(str(cell))}</td>" for cell in row) for row in cells)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    head = "<tr><th>column</th><th>type</th><th>decoder</th></tr>"
    return f"<p><code>{html.escape(title)}</code></p><table>{head}{body}</table>"
