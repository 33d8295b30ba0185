"""What every format, and every view of one, offers to the layers above.

Reading has two halves. *Loading* does the I/O and gives a `Block` of records in whatever form is
cheapest to hold; *decoding* turns any choice of a block's rows into Arrow columns. Shuffling
happens in between, so a TFRecord is parsed once, straight into its place in the batch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Bools, Ints, bounds_of
from recordfeed.core.damage import DamageLog, Place
from recordfeed.core.errors import Error, FormatError
from recordfeed.core.lazy import lazy
from recordfeed.core.options import ReadOptions
from recordfeed.core.progress import size_text

if TYPE_CHECKING:
    import pyarrow.compute as pc

    from recordfeed.decoders.base import Decoder
    from recordfeed.storage.files import File


@dataclass(frozen=True, eq=False)
class Layout:
    """A source's spans, in order. The feed's order depends on the data through this alone.

    Attributes:
        counts: The records in each span; may be zero.
        nbytes: About how much memory each span takes once loaded, with all its columns.
        seekable: True where reading can start at any record, false where it only goes forward.
        grain: About how many bytes any read costs at least. Shuffling keeps runs that long.
    """

    counts: Ints
    nbytes: Ints
    seekable: Bools
    grain: int = 0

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


class Fault(NamedTuple):
    """A row of a block that could not be decoded."""

    row: int
    error: Error


class Decoded(NamedTuple):
    """A block's good rows, and a fault for each of the others, both in order.

    The batch shares no memory with the block if the block came from `take`.
    """

    batch: pa.RecordBatch
    faults: Sequence[Fault] = ()


class Block(ABC):
    """Records in memory, not yet decoded. Immutable, and safe to use from several threads."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """About how many bytes decoding these rows goes through; used to size tasks."""

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """These rows, in this order, repeats allowed. Cheap: the copying is left to `decode`."""

    def slice(self, start: int, stop: int) -> Self:
        return self.take(np.arange(start, stop))

    @classmethod
    @abstractmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        """One or more blocks of one source and projection, end to end. Cheap, as `take` is."""

    @abstractmethod
    def decode(self) -> Decoded:
        """Check and decode every row. A bad record is a fault, never an exception."""

    def check(self) -> Sequence[Fault]:
        """The faults that the stored checksums reveal, as cheaply as the format can find them."""
        return self.decode().faults

    def payloads(self) -> Iterator[bytes]:
        """The records of a block from a raw source, in which `check` has found no fault."""
        records: list[bytes] = self.decode().batch.column(0).to_pylist()
        return iter(records)

    @abstractmethod
    def locate(self, row: int) -> Place:
        """Where a row came from, for messages."""


class Reader(ABC):
    """Loads records by number."""

    @abstractmethod
    def load(self, records: Ints) -> Block:
        """A block with one row for each of `records`, which ascend strictly and are not empty.

        It reads on the source's threads, in as few and as large reads as it can, and the block
        keeps little more memory than those records need. A record that is lost keeps its row,
        which then decodes to a fault.
        """

    def fetch(self, records: Ints) -> Block:
        """As `load`, for records in any order and with repeats."""
        unique, rows = np.unique(records, return_inverse=True)
        return self.load(unique).take(rows)


class Source(ABC):
    """A sequence of records with a schema. It pickles small, and works after a fork.

    Attributes:
        files: The files behind it.
        damage: Where whoever consumes a `Fault` reports it. Views share their parent's.
        columnar: Whether reading some columns costs less I/O than reading all.
        nested: Whether `/` in a column's name means nesting, in rows and batches.
    """

    format: str
    files: Sequence[File]
    options: ReadOptions
    damage: DamageLog
    columnar: bool = False
    nested: bool = False

    @abstractmethod
    def schema(self, exact: bool = False) -> pa.Schema:
        """The columns, after `schema=` and `strings=`. Unless `exact`, it may be from a sample."""

    @abstractmethod
    def layout(self) -> Layout:
        """The spans. This may build the index; later calls are free."""

    @abstractmethod
    def stream(self, projection: Projection) -> Iterator[Block]:
        """Every record in order, in blocks of a few megabytes, with no index needed.

        Damage between records comes as a row that decodes to a fault.
        """

    @abstractmethod
    def reader(self, projection: Projection, random: bool = False) -> Reader:
        """A reader of records by their number in `layout`.

        By default it serves one thread at a time and remembers where it stopped in each
        forward-only span, so that going on from there is cheap. With `random` it is thread-safe
        and unpacks long forward-only spans into the cache.
        """

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the data that does not depend on where the files lie."""

    @abstractmethod
    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        """Sources of one schema that together hold each record once, in order."""

    def describe(self) -> str:
        """A line for `repr`. It reads nothing, and is the same in every process."""
        more = f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else ""
        size = size_text(sum(file.size for file in self.files))
        first = repr(self.files[0].path) if self.files else "no files"
        return f"{self.format} {first}{more}, {size}"

    def known_length(self) -> int | None:
        """The number of records, if it can be told without reading them."""
        return None

    def decoders(self) -> Mapping[str, Decoder]:
        """The decoders that the data's own metadata asks for."""
        return {}

    def columns_with_nulls(self) -> frozenset[str]:
        """The columns that are known to hold a null."""
        return frozenset()

    def raw(self) -> Source:
        """The same records as one binary column, `record`, of unparsed payloads."""
        raise FormatError(f"{self.format} data has no raw records. Use batches() or feed().")

    def candidates(self, predicate: pc.Expression) -> Bools | None:
        """For each span, whether it may hold a match; None if metadata rules nothing out."""
        return None
