"""Records with their random keys. Only a feed with a random decoder has them.

A key is one more column, so it follows its row through shuffles, stand-ins and processes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from recordfeed.collate.batches import KEYS
from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place
from recordfeed.decoders.keys import Keys
from recordfeed.source.block import Block, Decoded
from recordfeed.source.stream import good_rows

KEYS_FIELD = pa.field(KEYS, pa.uint64())


@dataclass(frozen=True, eq=False)
class Keyed(Block):
    """A block that decodes with the column `KEYS`."""

    inner: Block
    keys: Keys

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    def take(self, rows: Ints) -> Self:
        return type(self)(self.inner.take(rows), self.keys[rows])

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        inner = blocks[0].inner.concat([block.inner for block in blocks])
        return cls(inner, np.concatenate([block.keys for block in blocks]))

    def decode(self) -> Decoded:
        decoded = self.inner.decode()
        keys = self.keys[good_rows(decoded)]
        # pa.array would import pandas.
        column = pa.Array.from_buffers(KEYS_FIELD.type, len(keys), [None, pa.py_buffer(keys)])
        return decoded._replace(batch=decoded.batch.append_column(KEYS_FIELD, column))

    def locate(self, row: int) -> Place:
        return self.inner.locate(row)
