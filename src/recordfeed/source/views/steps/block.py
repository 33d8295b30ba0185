"""Windows in memory. Each step is held once, however many windows it is in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import gather, no_columns
from recordfeed.core.damage import Place
from recordfeed.core.errors import Error
from recordfeed.source.protocol import Block, Decoded, Fault
from recordfeed.source.views.steps.options import MASK

# A window is a row of these. FIRST is the row of its piece's `steps` at which it would start if
# there were no padding, LOW to HIGH are the rows that it has, and SLOT is its row of `context`.
PIECE, EPISODE, SLOT, FIRST, LOW, HIGH = range(6)
FIELDS = 6


@dataclass(frozen=True, eq=False)
class Piece:
    """Some steps, a row each, and the other columns of their episodes; or why these are lost."""

    steps: pa.RecordBatch
    context: pa.RecordBatch
    error: Error | None = None


@dataclass(frozen=True)
class Form:
    """What all blocks of one reader share. `locate` gives the place of an episode."""

    schema: pa.Schema
    length: int
    locate: Callable[[int], Place]


class Windows(Block):
    def __init__(
        self, pieces: Sequence[Piece], windows: Ints, form: Form, row_bytes: float
    ) -> None:
        self._pieces = pieces
        self._windows = windows
        self._form = form
        self._row_bytes = row_bytes

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def nbytes(self) -> int:
        return int(self._row_bytes * len(self))

    def take(self, rows: Ints) -> Self:
        windows = self._windows[rows]
        used, windows[:, PIECE] = np.unique(windows[:, PIECE], return_inverse=True)
        pieces = [self._pieces[number] for number in used] or self._pieces[:1]
        return type(self)(pieces, windows, self._form, self._row_bytes)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        windows = np.concatenate([block._windows for block in blocks])
        shifts = np.cumsum([0, *(len(block._pieces) for block in blocks[:-1])])
        windows[:, PIECE] += np.repeat(shifts, [len(block) for block in blocks])
        pieces = [piece for block in blocks for piece in block._pieces]
        row_bytes = sum(block.nbytes for block in blocks) / max(len(windows), 1)
        return cls(pieces, windows, blocks[0]._form, row_bytes)

    def check(self) -> Sequence[Fault]:
        errors = [piece.error for piece in self._pieces]
        numbers = self._windows[:, PIECE].tolist() if any(errors) else ()
        return [Fault(row, error) for row, n in enumerate(numbers) if (error := errors[n])]

    def decode(self) -> Decoded:
        faults, length = self.check(), self._form.length
        windows = np.delete(self._windows, [f.row for f in faults], 0) if faults else self._windows
        wanted = windows[:, FIRST, None] + np.arange(length)
        rows = np.clip(wanted, windows[:, LOW, None], windows[:, HIGH, None])
        owners = windows[:, PIECE]
        steps = gather([p.steps for p in self._pieces], np.repeat(owners, length), rows.ravel())
        context = gather([p.context for p in self._pieces], owners, windows[:, SLOT])
        arrays = []
        for field in self._form.schema:
            if field.name in context.schema.names:
                arrays.append(context.column(field.name))
                continue
            is_mask = field.name == MASK and MASK not in steps.schema.names
            values = pa.array((rows == wanted).ravel()) if is_mask else steps.column(field.name)
            arrays.append(pa.FixedSizeListArray.from_arrays(values, type=field.type))
        if not arrays:
            return Decoded(no_columns(len(windows)), faults)
        return Decoded(pa.RecordBatch.from_arrays(arrays, schema=self._form.schema), faults)

    def locate(self, row: int) -> Place:
        return self._form.locate(int(self._windows[row, EPISODE]))
