"""Commands that show what the data holds: size, head, pp, schema and stats."""

from __future__ import annotations

import shutil
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from recordfeed.cli import options
from recordfeed.cli.options import Reading
from recordfeed.cli.printing import left_out_json, say, say_json, say_left_out, say_table, tree
from recordfeed.collate.json import json_lines
from recordfeed.core.progress import counted
from recordfeed.tools.text import number, percent, shortened

if TYPE_CHECKING:
    from recordfeed.tools.describe import Column
    from recordfeed.tools.stats import FeatureStats

_COMMONEST_SHOWN = 4
_LABELS_SHOWN = 5


@options.command
@options.sources
def size(reading: Reading, as_json: bool) -> None:
    """Count the records.

    \b
    Example:
      recordfeed size 'data/train-*'
    """
    from recordfeed.tools.size import size

    found = size(reading.open())
    if as_json:
        say_json(found._asdict())
    else:
        print(found.records)


@options.command
@options.sources
@click.option("-n", "--count", type=click.IntRange(0), metavar="N", default=10, help="Default: 10.")
@options.columns
def head(reading: Reading, count: int, as_json: bool) -> None:
    """Show the first records, with long values cut short.

    With --json, each is one whole object on a line, and bytes that are not text are
    {"base64": "..."}.

    \b
    Example:
      recordfeed head -n 3 --columns label,image/encoded train.tfrecord
    """
    from recordfeed.tools.pretty import brief
    from recordfeed.tools.records import first_records

    if as_json:
        return _json_lines(reading, count)
    width = shutil.get_terminal_size((120, 24)).columns
    for at, record in enumerate(first_records(reading.open(), count)):
        sys.stdout.write(brief(record, at, width))


@options.command
@options.sources
@click.option("-n", "--count", type=click.IntRange(0), metavar="N", help="Default: all.")
@click.option("--full", is_flag=True, help="Print every value of long lists.")
@options.columns
def pp(reading: Reading, count: int | None, full: bool, as_json: bool) -> None:
    """Print every record, with text in full and conversations laid out.

    \b
    Example:
      recordfeed pp train.tfrecord | less
    """
    from recordfeed.tools.pretty import pretty
    from recordfeed.tools.records import first_records

    if as_json:
        return _json_lines(reading, count)
    for at, record in enumerate(first_records(reading.open(), count)):
        sys.stdout.write(pretty(record, at, full))


def _json_lines(reading: Reading, count: int | None) -> None:
    from recordfeed.tools.records import first_batches

    for batch in first_batches(reading.open(), count):
        sys.stdout.writelines(f"{line}\n" for line in json_lines(batch))


@options.command
@options.sources
@options.columns
def schema(reading: Reading, as_json: bool) -> None:
    """Show each column and its type, from all the records, and which files were left out.

    \b
    Example:
      recordfeed schema tensorflow_datasets/mnist --split train
    """
    from recordfeed.tools.describe import describe, type_text
    from recordfeed.tools.verify import inventory

    found = describe(reading.open())
    with warnings.catch_warnings(action="ignore"):  # opening gave them
        left_out = inventory(reading.sources, reading.options).left_out
    if as_json:
        return say_json(found.as_json() | {"left_out": left_out_json(left_out)})
    if found.title:
        splits = (f"{name} ({count:,})" for name, count in found.splits.items())
        say(f"{found.title}: {', '.join(splits)}" if found.splits else found.title)
    columns = found.columns.values()
    rows = [[c.name, type_text(c.type), c.declared or "", _remarks(c)] for c in columns]
    say_table(list(tree(rows)) if found.nested else rows)
    say_left_out(left_out)


def _remarks(column: Column) -> str:
    if not column.labels:
        return "sometimes absent" if column.has_nulls else ""
    names = [shortened(label, 24) for label in column.labels[:_LABELS_SHOWN]]
    more = len(column.labels) - len(names)
    return ", ".join(names) + (f" and {more:,} more" if more else "")


@options.command
@options.sources
@options.columns
def stats(reading: Reading, as_json: bool) -> None:
    """Show each feature's presence, range and commonest values.

    \b
    Example:
      recordfeed stats 'data/train-*'
    """
    from recordfeed.tools import report
    from recordfeed.tools.describe import describe
    from recordfeed.tools.stats import stats

    dataset = reading.open()
    described, found = describe(dataset), stats(dataset)
    features = [(feature, described.column_of(feature)) for feature in found.features]
    if as_json:
        summaries = [report.as_json(*pair) for pair in features]
        return say_json({"records": found.records, "features": summaries})
    say(f"{counted(found.records, 'record')}, {counted(len(features), 'feature')}")
    rows = [row for pair in features for row in _stats_rows(*pair, found.records)]
    if rows:
        say()
        say_table([["feature", "type", "present", "summary"], *rows])


def _stats_rows(feature: FeatureStats, column: Column, records: int) -> Iterator[list[str]]:
    from recordfeed.tools.report import facts, places, repeated_values

    summary = "; ".join(f"{name} {value}" for name, value in facts(feature))
    yield [feature.name, column.text, percent(feature.present, records), summary]
    if common := repeated_values(feature, column, _COMMONEST_SHOWN):
        yield ["", "", "", common]
    for name, values in places(feature).items():
        if name not in ("min", "max"):  # the summary has the range
            shown = ", ".join("none" if value is None else number(value) for value in values)
            yield ["", "", "", f"{name} [{shown}]"]


COMMANDS = [size, head, pp, schema, stats]
