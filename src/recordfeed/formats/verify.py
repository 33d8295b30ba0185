"""Verifying one file of any format, and the report on them all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from recordfeed.core.damage import Damage, DamageLog
from recordfeed.core.errors import Error
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import ordered_map
from recordfeed.core.progress import counted
from recordfeed.formats.example.deep import Parsed
from recordfeed.formats.format import Advance, Expected, Inventory, ReadFormat
from recordfeed.formats.frames import Frames
from recordfeed.source.block import Block, Fault
from recordfeed.source.stream import projection_of
from recordfeed.storage.files import File
from recordfeed.storage.leftovers import LeftOut

# Below this, handing a file's blocks to other threads costs more than it saves.
_SHARED_BYTES = 8 << 20


@dataclass(frozen=True)
class Check:
    """One file to verify. It pickles."""

    file: File
    format: ReadFormat
    options: ReadOptions
    deep: bool = False
    expected: Expected | None = None


@dataclass
class FileReport:
    """`records` counts the whole ones. `failure` says why the file could not be read to its end."""

    path: str
    size: int
    records: int = 0
    damage: list[Damage] = field(default_factory=list)
    failure: str | None = None
    parsed: Parsed = field(default_factory=Parsed)


@dataclass(frozen=True)
class Report:
    """`problems` are sentences about all that is wrong but has no byte range.

    `examples` is None unless payloads were parsed; then it says whether they are Examples.
    """

    format: ReadFormat
    files: list[FileReport]
    missing: list[str]
    problems: list[str]
    examples: bool | None
    left_out: list[LeftOut]

    @classmethod
    def of(
        cls, format: ReadFormat, found: Inventory, reports: Iterable[FileReport], deep: bool
    ) -> Report:
        files, parsed = [], Parsed()
        for report in reports:
            parsed.merge(Parsed(report.parsed.survey))
            report.parsed.survey.features.clear()  # thousands of files would each hold them all
            files.append(report)
        examples = parsed.survey.holds_examples if deep and format.holds_records else None
        problems = [file.failure for file in files if file.failure]
        problems += [
            found.changed[f.path] for f in files if f.path in found.changed and not f.damage
        ]
        if examples:
            problems += filter(None, (f.conflict() for f in parsed.survey.features.values()))
            for file in files:
                file.records -= file.parsed.survey.foreign
                file.damage = sorted(file.damage + file.parsed.strangers, key=lambda n: n.start)
        return cls(format, files, found.missing, problems, examples, found.left_out)

    @property
    def records(self) -> int:
        return sum(file.records for file in self.files)

    @property
    def damage(self) -> list[Damage]:
        return [note for file in self.files for note in file.damage]

    @property
    def ok(self) -> bool:
        return not (self.damage or self.missing or self.problems)


def check_file(check: Check, advance: Advance = lambda nbytes: None) -> FileReport:
    """Verify one file, on as many threads as its options allow."""
    report = FileReport(check.file.path, check.file.size)
    left = report.size

    def capped(nbytes: int) -> None:  # blocks count unpacked bytes, and the bar stored ones
        nonlocal left
        left, before = max(left - nbytes, 0), left
        advance(before - left)

    try:
        frames, end = _read(check, report, capped)
        is_counted = check.format.holds_records or not report.damage  # a footer may be lost
        if check.expected and is_counted and frames != check.expected.records:
            report.damage.append(_miscount(report, check.expected, frames, end))
    except (Error, OSError) as error:
        report.failure = str(error) if report.path in str(error) else f"{report.path}: {error}"
    capped(left)
    return report


def _read(check: Check, report: FileReport, advance: Advance) -> tuple[int, int]:
    """Fill `report` in. Returns how many frames there are, and where they end."""
    file, format, options = check.file, check.format, check.options
    if not check.deep and (count := format.count_if_whole(file, options, advance)):
        report.records = count
        return count, report.size
    log = DamageLog(skip=True, quiet=True)
    frames = end = 0
    try:
        source = format.open_stored(file, options, log)
        blocks = source.stream(projection_of(source, None, exact=True))
        threads = options.workers if options.workers > 1 and file.size >= _SHARED_BYTES else 0
        with closing(ordered_map(partial(_examine, check=check), blocks, threads)) as findings:
            for found in findings:
                for fault in found.faults:
                    log.report(fault.error)
                report.records += found.rows - len(found.faults)
                report.parsed.merge(found.parsed)
                frames, end = frames + found.frames, found.end
                advance(found.nbytes)
    finally:
        report.damage = log.notes
    return frames, end


class _Findings(NamedTuple):
    """Of one block. `frames` leaves out the rows that stand for damage between records."""

    rows: int
    nbytes: int
    faults: Sequence[Fault]
    parsed: Parsed
    frames: int = 0
    end: int = 0


def _examine(block: Block, check: Check) -> _Findings:
    if not isinstance(block, Frames):
        return _Findings(len(block), block.nbytes, block.check(), Parsed(), len(block))
    frames = len(block) - sum(piece.is_gap for piece in block.pieces)
    parsed = Parsed.of(block, check.format.has_checksums) if check.deep else Parsed()
    end = block.damage(len(block) - 1).end or 0
    return _Findings(len(block), block.nbytes, block.check(), parsed, frames, end)


def _miscount(report: FileReport, expected: Expected, frames: int, end: int) -> Damage:
    """The only sign of a file that was cut exactly between two records."""
    verdict = "is missing" if frames < expected.records else "would be next, but there are too many"
    listed = f"{expected.authority} lists {expected.records:,}"
    counts = f"the file holds {counted(frames, 'record')}, and {listed}"
    return Damage(report.path, end, end, f"{verdict}: {counts}", frames)
