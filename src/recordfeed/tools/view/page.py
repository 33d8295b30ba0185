"""Putting the page together. The template escapes every value, and the page runs no script."""

from __future__ import annotations

import os

import jinja2

from recordfeed.core.progress import counted, size_text
from recordfeed.dataset.dataset import Dataset
from recordfeed.source.protocol import Source
from recordfeed.tools.describe import describe
from recordfeed.tools.records import records_at
from recordfeed.tools.sample import choose
from recordfeed.tools.stats import stats
from recordfeed.tools.text import printable, shortened
from recordfeed.tools.view.cards import Card, card_of
from recordfeed.tools.view.panels import panel_of

_MAX_PANELS = 500
_MAX_FILES = 200


def view(dataset: Dataset, count: int, seed: int) -> str:
    """A page with statistics of all the records, and `count` of them chosen at random."""
    source, description, summary = dataset._source, describe(dataset), stats(dataset)
    chosen = records_at(dataset, choose(dataset, count, seed))
    cards = [card_of(record, number, place) for number, place, record in chosen]
    features, files = summary.features[:_MAX_PANELS], source.files[:_MAX_FILES]
    stored_bytes = sum(file.size for file in source.files)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("recordfeed.tools.view", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=printable(description.title or _title(source)),
        about=printable(shortened(" ".join(description.about.split()), 300)),
        totals=[
            ("records", f"{summary.records:,}"),
            ("features", f"{len(summary.features):,}"),
            (f"in {counted(len(source.files), 'file')}", size_text(stored_bytes)),
            ("format", description.format.title),
            *([("split", printable(description.split))] if description.split else []),
        ],
        damage=[printable(str(note)) for note in source.damage.notes],
        cards=cards,
        colours=_colours(cards),
        table=_is_tabular(cards),
        wide=any(drawing.frames for card in cards for drawing in card.drawings),
        sampled=_share(len(cards), summary.records, "{} of {}, chosen at random"),
        panels=[panel_of(f, description.column_of(f), summary.records) for f in features],
        surveyed=_share(len(features), len(summary.features), "the first {} of {}")
        or "over all records",
        files=[(printable(file.path), size_text(file.size)) for file in files],
        listed=_share(len(files), len(source.files), "the first {} of {}"),
    )


def _title(source: Source) -> str:
    """The one file's name, or else the folder's that holds them all."""
    paths = [file.path if file.remote else os.path.abspath(file.path) for file in source.files]
    common = os.path.commonpath([f"/{path}" for path in paths or [""]])
    return os.path.basename(common) or counted(len(paths), "file")


def _colours(cards: list[Card]) -> dict[str, int]:
    """A number for each label of a box, so that it has one colour on the whole page."""
    stills = (drawing.picture for card in cards for drawing in card.drawings if drawing.picture)
    labels = sorted({box.label for picture in stills for box in picture.boxes})
    return {label: number for number, label in enumerate(labels)}


def _is_tabular(cards: list[Card]) -> bool:
    """Whether the records are short enough to read better as rows."""
    names = {tuple(field.name for field in card.fields) for card in cards}
    return len(names) == 1 and not any(
        card.drawings or card.turns or card.outline or any(len(f.text) > 130 for f in card.fields)
        for card in cards
    )


def _share(shown: int, total: int, wording: str) -> str:
    return wording.format(f"{shown:,}", f"{total:,}") if shown < total else ""
