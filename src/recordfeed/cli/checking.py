"""Commands that check data and mend it: verify, repair and index."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from recordfeed.cli import options
from recordfeed.cli.options import Reading
from recordfeed.cli.printing import (
    damage_line,
    left_out_json,
    say,
    say_done,
    say_json,
    say_left_out,
    written_json,
    wrote_line,
)
from recordfeed.core.errors import DataWarning
from recordfeed.core.pool import Map
from recordfeed.core.progress import counted, size_text
from recordfeed.dataset.target import Target
from recordfeed.formats.registry import DEFAULT, OPENED, READ
from recordfeed.storage.urls import redact
from recordfeed.tools.terminal import BAD_DATA

if TYPE_CHECKING:
    from recordfeed.formats.verify import Report
    from recordfeed.tools.decoding import Values


@options.command
@options.sources
@click.option("--deep", is_flag=True, help="Also parse each payload as an Example.")
@click.option("--decode", is_flag=True, help="Also decode each image or other encoded value.")
@options.engine
def verify(reading: Reading, deep: bool, decode: bool, run: Map | None, as_json: bool) -> None:
    """Check every checksum and report all damage. Exits with 1 if there is any.

    It also finds missing shards, and says which files were left out and why. Only a count, from
    --index or from TFDS metadata, reveals a file that was cut exactly between two records.

    \b
    Example:
      recordfeed verify 'data/train-*' --index data/train.rfindex
    """
    from recordfeed.tools.decoding import decode_all
    from recordfeed.tools.verify import verify

    _insist_on_checksums(reading)
    report = verify(reading.sources, reading.options, deep, run)
    values = None
    if decode:
        whole = replace(reading.options, split=reading.options.split or "all")
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # all were just given
            values = decode_all(reading.source, whole, run)
        report = replace(report, problems=report.problems + values.problems)
    is_ok = report.ok and not (values and values.failed)
    if as_json:
        say_json({"ok": is_ok} | _report_json(report) | (_values_json(values) if values else {}))
    else:
        _say_report(report, values)
    if not is_ok:
        raise click.exceptions.Exit(BAD_DATA)


def _insist_on_checksums(reading: Reading) -> None:
    if not reading.options.check_crc:
        raise click.UsageError("This command goes by the checksums. Leave --no-check-crc out.")


def _report_json(report: Report) -> dict[str, Any]:
    return {
        "checksums": report.format.has_checksums,
        "records": report.records,
        "damage": [vars(note) for note in report.damage],
        "missing": report.missing,
        "problems": report.problems,
        "files": [{"path": f.path, "bytes": f.size, "records": f.records} for f in report.files],
        "left_out": left_out_json(report.left_out),
    }


def _values_json(values: Values) -> dict[str, Any]:
    failed = [vars(note) | {"feature": name} for name, note in values.failed]
    return {"decoded": values.tried, "undecodable": failed}


def _say_values(values: Values) -> None:
    for _, note in values.failed:
        say(str(note))
    counts = (f"{counted(count, 'value')} of {name!r}" for name, count in values.tried.items())
    if values.tried:
        say(f"Tried to decode {', '.join(counts)}.")
    elif not values.problems:
        say("No feature has a decoder or holds images, so nothing was decoded.")


def _say_report(report: Report, values: Values | None) -> None:
    say_left_out(report.left_out)
    missing = (f"{path} is missing." for path in report.missing)
    for line in (*map(damage_line, report.damage), *missing, *report.problems):
        say(line)
    if values:
        _say_values(values)
    undecodable = len(values.failed) if values else 0
    size = size_text(sum(file.size for file in report.files))
    whole = f"{counted(report.records, 'record')} in {counted(len(report.files), 'file')} ({size})"
    if not report.format.has_checksums:
        say(f"{report.format.title} has no checksums, so damage inside a record may go unseen.")
    elif report.examples is False:
        say("The payloads are not Examples, so only their checksums were checked.")
    if report.ok and not undecodable:
        say(f"OK: {whole}.")
        return
    counts = {
        "damaged place": len(report.damage),
        "missing file": len(report.missing),
        "undecodable value": undecodable,
        "other problem": len(report.problems),
    }
    found = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    say(f"FAILED: {found}. Intact: {whole}.")
    if report.records and any(note.end > note.start for note in report.damage):
        ending = "" if report.format is DEFAULT else f".{report.format.suffixes[0]}"
        say(f'"recordfeed repair IN OUT{ending}" copies what is intact.')
    if undecodable:
        say('In Python, on_decode_error="skip" goes on without the records that do not decode.')


@options.command
@options.sources
@click.argument("out")
@options.output_options
def repair(reading: Reading, target: Target, as_json: bool) -> None:
    """Copy every whole record, unchanged, and report what was lost.

    It exits with 0 once OUT is written. OUT's name gives its compression and its format. The format
    must stay the same, unless it is one that recordfeed only reads.

    \b
    Example:
      recordfeed repair broken.tfrecord.gz fixed.tfrecord.gz
    """
    from recordfeed.tools.repair import repair

    _insist_on_checksums(reading)
    written, log = repair(reading.source, target, reading.options)
    damage = log.notes
    skipped = size_text(sum(note.end - note.start for note in damage))
    if log.understates:
        skipped += " and all that the unreadable compressed bytes held,"
    lost = f"Left out {skipped} in {counted(len(damage), 'damaged place')}."
    summary = f"{wrote_line(written, target.path)} {lost if damage else 'Nothing was lost.'}"
    facts = written_json(written) | {"damage": [vars(note) for note in damage]}
    say_done(target.path, [*map(damage_line, damage), summary], facts, as_json)


@options.command
@options.sources
@click.option(
    "-o", "--out", metavar="URL", help="Also write it here, for --index or index= elsewhere."
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["dali", *OPENED], case_sensitive=False),
    help="dali writes text indexes. The others name the data's format.",
)
@options.engine
def index(
    reading: Reading, out: str | None, kind: str | None, run: Map | None, as_json: bool
) -> None:
    """Build the index ahead of need, and share it between machines.

    Parquet needs none: its footers stand in. DALI and the tfrecord package take a text index for
    each file; for several files, --out is a folder.

    \b
    Examples:
      recordfeed index 'gs://bucket/train-*' --out gs://bucket/train.rfindex
      recordfeed index 'data/train-*' --format dali --out data/indexes
    """
    from recordfeed.tools.index import index, write_text_indexes

    if kind != "dali":
        reading = replace(reading, options=replace(reading.options, format=kind))
        dataset = reading.open(one_split=out is not None)
        found = index(dataset, out, run)
    elif out:
        dataset = reading.open()
        found = write_text_indexes(dataset, out, run)
    else:
        raise click.UsageError("--format dali needs --out: a file, or a folder for several.")
    path = out and redact(out)
    whole = f"{counted(found.records, 'record')} in {counted(found.files, 'file')}"
    if (format := READ[dataset._source.stored_as]).has_index:
        line = f"Indexed {whole}." + (f" Wrote {path}." if path else "")
    else:
        line = f"{whole}. {format.title} needs no index: its footers stand in."
    say_done(out, [line], found._asdict() | {"index": path}, as_json)


COMMANDS = [verify, repair, index]
