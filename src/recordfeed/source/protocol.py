"""What every format, and every view of one, offers to the layers above."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Bools, Ints, bounds_of
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import FormatError
from recordfeed.core.lazy import lazy
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map
from recordfeed.core.progress import size_text
from recordfeed.core.types import conflict_of
from recordfeed.source.block import Block, Reader
from recordfeed.source.budget import ALONE, Budget, Scale
from recordfeed.source.scans.scan import Scan
from recordfeed.storage.files import File, costs_of

if TYPE_CHECKING:
    import pyarrow.compute as pc

    from recordfeed.decoders.base import Decoder

# The columns of a raw source.
PAYLOAD_SCHEMA = pa.schema([("record", pa.large_binary())])
# The remedy for a record that does not fit an inferred schema.
SAMPLED = 'The schema came from a sample: open with schema="exact", or pass a schema.'

_FIRST_LOAD_BYTES = 512 << 10  # small, to keep a peek cheap
_TASK_BYTES = 2 << 20
_OVERWEIGHT_BYTES = 128 << 20  # by how much a stream's load may pass its estimate


@dataclass(frozen=True, eq=False)
class Layout:
    """A source's spans, in order. The feed's order 1 depends on the data through this alone.

    Attributes:
        counts: The records in each span; may be zero.
        nbytes: About how much memory each span takes once loaded, with all its columns.
        seekable: True where reading can start at any record, false where it only goes forward.
        grain: About how many bytes any read costs at least. Shuffling keeps runs that long.
        rounded_grain: The grain as the first release finds it on this machine, which may be off
            by one. It serves only to know that release's states.
    """

    counts: Ints
    nbytes: Ints
    seekable: Bools
    grain: int = 0
    rounded_grain: int = 0

    @lazy
    def bounds(self) -> Ints:
        """The number of each span's first record, and then the total."""
        return bounds_of(self.counts)

    @property
    def total(self) -> int:
        return int(self.bounds[-1])


@dataclass(frozen=True)
class Projection:
    """The columns to decode, with their types.

    `whole` says that the schema is meant to cover everything stored, so that a feature outside
    it is an error and not merely unwanted.
    """

    schema: pa.Schema
    whole: bool = False

    def __post_init__(self) -> None:
        for error in filter(None, map(conflict_of, self.schema)):
            raise error


class Candidates(Protocol):
    def __call__(
        self,
        test: pc.Expression,
        names: Mapping[str, str] | None = None,
        spans: range | None = None,
        /,
    ) -> Bools | None:
        """`names` gives the source's column for each one that `test` reads, as views rename.

        With `spans`, only the answers for those count.
        """


@dataclass(frozen=True)
class Hints:
    """What a source may know beyond its records. Each is a function, so nothing is read unasked.

    A format starts from `NO_HINTS`. A view names every field, which is why none has a default.

    Attributes:
        length: The number of records, if it can be told without reading them.
        nulls: Those of some columns in which a null is expected: true where there surely is one,
            and false where only reading can tell.
        candidates: For each span, whether it may hold a match; None if nothing is ruled out.
        decoders: The decoders that the data's own metadata asks for.
        damaged: The ascending numbers of the records that are known to be bad or lost.
        raw: The same records as one binary column, `record`, of unparsed payloads.
    """

    length: Callable[[], int | None]
    nulls: Callable[[pa.Schema], Mapping[str, bool]]
    candidates: Candidates
    decoders: Callable[[], Mapping[str, Decoder]]
    damaged: Callable[[], Ints]
    raw: Callable[[], Source]


def _no_raw() -> NoReturn:
    raise FormatError("This data has no raw records, only columns. Use batches() or feed().")


NO_HINTS = Hints(
    lambda: None, lambda _: {}, lambda *_: None, dict, lambda: np.zeros(0, np.int64), _no_raw
)


class Source(ABC):
    """A sequence of records with a schema. It pickles small, and works after a fork.

    Attributes:
        format: The name of its row in the registry.
        stored_as: That of its files' row, which differs for a folder with metadata.
        files: The files behind it.
        damage: Where whoever consumes a `Fault` reports it. Views share their parent's.
        columnar: Whether reading some columns costs less I/O than reading all.
        nested: Whether `/` in a column's name means nesting, in rows and batches.
        typed: Whether the data states its columns' types, so that none is inferred from values.
        thinned: Whether its stream drops records as it goes. A few rows may then keep a whole
            read in memory, so blocks are not held back to fill a batch.
        keys: The `key=` of each user's function that its records pass through; None if not given.
    """

    format: str
    stored_as: str
    files: Sequence[File]
    options: ReadOptions
    damage: DamageLog
    columnar: bool = False
    nested: bool = False
    typed: bool = False
    thinned: bool = False
    keys: tuple[str | None, ...] = ()

    @property
    def cacheable(self) -> bool:
        """Whether what a scan of it finds may be kept on disk, under its `fingerprint`."""
        return None not in self.keys

    @abstractmethod
    def schema(self, exact: bool = False) -> pa.Schema:
        """The columns, after `schema=` and `strings=`. Unless `exact`, it may be from a sample."""

    @abstractmethod
    def layout(self) -> Layout:
        """The spans. This may build the index; later calls are free."""

    @abstractmethod
    def reader(
        self, projection: Projection, random: bool = False, budget: Budget = ALONE
    ) -> Reader:
        """A reader of records by their number in `layout`.

        By default it serves one thread at a time and remembers where it stopped in each
        forward-only span, so that going on from there is cheap. With `random` it is thread-safe
        and unpacks long forward-only spans into the cache. Either kind keeps to `budget`.
        """

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the data that does not depend on where the files lie."""

    @abstractmethod
    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        """Sources of one schema that together hold each record once, in order."""

    @abstractmethod
    def with_options(self, **changes: Any) -> Source:
        """The same records, read with other `ReadOptions`, such as `threads` or `on_damage`.

        Those that decide what the records are (`schema`, `strings`, `split`, `format`) must stay.
        """

    @property
    @abstractmethod
    def hints(self) -> Hints: ...

    def prepare(self, run: Map | None = None) -> None:  # noqa: B027
        """Do the scan that `layout` needs, if any, mapped by `run`. It reports no damage."""

    def implied_decoders(self) -> Mapping[str, Decoder]:
        """What `decode="auto"` adds to `hints.decoders`. Only a source just opened is asked."""
        return {}

    def scans(self) -> list[Scan]:
        """The passes that `layout` may need, each after those that it rests on. It runs none."""
        return []

    def reads_fields(self, name: str) -> bool:
        """Whether a projection may give this column a struct type with only some of its fields."""
        return False

    def cursor_bytes(self, schema: pa.Schema | None) -> int:
        """About what a reader of these columns holds for each span that it has begun.

        The figure for all stored columns (None) is part of a feed's order 2, and must not change.
        """
        return 0

    def lead_bytes(self, records: Ints) -> int:
        """The most that lies before one of these ascending records in its stored span."""
        layout = self.layout()
        spans = layout.bounds.searchsorted(records, "right") - 1
        shares = (records - layout.bounds[spans]) / layout.counts[spans]
        return int((shares * layout.nbytes[spans]).max(initial=0))

    def slack_bytes(self) -> int:
        """About how much a read of uncompressed records takes beyond those that it wants."""
        return 0

    def compression_ratio(self) -> float | None:
        """If `layout` counts compressed bytes: about how many times as much they take in memory."""
        return None

    def tasks(self, task_bytes: int, exact: bool) -> list[Source]:
        """Partitions for an engine, whose driver should not read a great deal to plan them."""
        return self.partitions(task_bytes, exact)

    def stream(self, projection: Projection) -> Iterator[Block]:
        """Every record in order, in blocks of a few megabytes.

        This default loads them by number. A format that can do without an index overrides it, and
        gives damage between records as a row that decodes to a fault.
        """
        layout = self.layout()
        if not layout.total:
            return
        load_bytes = costs_of(self.files).load_bytes
        scale = Scale(load_bytes + _OVERWEIGHT_BYTES)
        reader = self.reader(projection, budget=Budget(weigh=scale.weigh))
        sizes = bounds_of(np.maximum(layout.nbytes, layout.counts))
        start, reach, step = 0, 0, _FIRST_LOAD_BYTES

        def load(count: int) -> Block:
            return reader.load(np.arange(start, min(start + count, stop)))

        while start < layout.total:
            reach, step = reach + step, min(2 * step, load_bytes)
            stop = int(np.interp(reach, sizes, layout.bounds))
            planned = stop - start
            while start < stop:
                block = scale.fitted(load, planned)
                rows = max(len(block) * _TASK_BYTES // max(block.nbytes, _TASK_BYTES), 1)
                for row in range(0, len(block), rows):
                    yield block.slice(row, min(row + rows, len(block)))
                start += len(block)

    def describe(self) -> str:
        """A line for `repr`. It reads nothing, and is the same in every process."""
        more = f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else ""
        size = size_text(sum(file.size for file in self.files))
        first = repr(self.files[0].path) if self.files else "no files"
        return f"{self.format} {first}{more}, {size}"

    def _changed(self, changes: Mapping[str, Any]) -> tuple[ReadOptions, DamageLog]:
        """For a format's `with_options`. The log is shared unless the policy on damage changes."""
        old, new = self.options, replace(self.options, **changes)
        is_same = (old.skip, old.max_damage) == (new.skip, new.max_damage)
        return new, self.damage if is_same else DamageLog(new.skip, new.max_damage)


def length_of(source: Source) -> int:
    known = source.hints.length()
    return source.layout().total if known is None else known
