"""Records in memory, and the readers that load them.

Reading has two halves. *Loading* does the I/O and gives a `Block` of records in whatever form is
cheapest to hold; *decoding* turns any choice of a block's rows into Arrow columns. Shuffling
happens in between, so a TFRecord is parsed once, straight into its place in the batch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place
from recordfeed.core.errors import Error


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

    def only_row(self) -> list[Any] | None:
        """The values of a block's one row as `to_rows` gives them, or None to go by `decode`."""
        return None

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


class ReaderOf(Reader):
    """The reader whose `load` is this function."""

    def __init__(self, load: Callable[[Ints], Block]) -> None:
        self._load = load

    def load(self, records: Ints) -> Block:
        return self._load(records)
