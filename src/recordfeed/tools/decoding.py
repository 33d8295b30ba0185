"""`verify --decode`: decoding every value, to name those that fail."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from recordfeed.collate.rows import try_values
from recordfeed.core.damage import Damage, DamageLog, damaged_value
from recordfeed.core.errors import CorruptRecordError, Error
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.core.structs import Path
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.fields import by_column
from recordfeed.formats.detect import open_source
from recordfeed.source.block import Block
from recordfeed.source.protocol import Source
from recordfeed.source.stream import good_rows, map_blocks, projection_of
from recordfeed.tools.images.features import decoders_of
from recordfeed.tools.progress import pass_progress

_TASK_ROWS = 16
_PARTITION_BYTES = 64 << 20


@dataclass
class Values:
    """How many were tried in each feature, those that failed with their feature, and what else."""

    tried: Counter[str] = field(default_factory=Counter)
    failed: list[tuple[str, Damage]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add(self, other: Values) -> None:
        self.tried.update(other.tried)
        self.failed += other.failed
        self.problems += other.problems


def decode_all(sources: str | Sequence[str], options: ReadOptions, run: Map | None) -> Values:
    """Run the data's own decoders, and `Image` on other images. Damaged records are passed over."""
    options = replace(options, on_damage="skip", max_damage=None, index=None, cache_bytes=None)
    found = Values()
    try:
        source = open_source(sources, options, DamageLog(skip=True, quiet=True))
        if run:
            source.prepare(run)
        if not (decoders := decoders_of(source, source.schema(exact=True))):
            return found
        if run:
            parts = source.partitions(_PARTITION_BYTES, exact=True)
            for values in run(partial(_decode, decoders), parts):
                found.add(values)
        else:
            with pass_progress("Decoding", source) as advance:
                _decode(decoders, source, advance, found)
    except (Error, OSError) as error:
        found.problems.append(f"Not every value was decoded. {error}")
    return found


def _decode(
    decoders: Mapping[Path, Decoder],
    source: Source,
    advance: Callable[[int, int], None] = lambda *_: None,
    found: Values | None = None,
) -> Values:
    def examine(block: Block) -> tuple[Values, int, int]:
        decoded, values, failures = block.decode(), Values(), []
        faults = (f.error for f in decoded.faults if not isinstance(f.error, CorruptRecordError))
        values.problems += dict.fromkeys(map(str, faults))
        for path, decoder in decoders.items():
            of_column = by_column({path: decoder})[path[0]]
            values.tried["/".join(path)], own = try_values(decoded.batch, path[0], of_column)
            failures += own
        rows = good_rows(decoded)
        for failure in sorted(failures, key=lambda each: (each.row, each.name, each.item)):
            place = block.locate(int(rows[failure.row]))
            values.failed.append((failure.name, damaged_value(place, failure.reason)))
        return values, len(block), block.nbytes

    found = found or Values()
    names = dict.fromkeys(n for path, each in decoders.items() for n in (path[0], *each.needs))
    projection = projection_of(source, list(names), exact=True)
    with closing(map_blocks(source, projection, examine, most=_TASK_ROWS)) as results:
        for values, records, nbytes in results:
            found.add(values)
            advance(records, nbytes)
    return found
