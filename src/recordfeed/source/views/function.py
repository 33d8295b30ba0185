"""A user's function of a batch, as `map` and `filter` call it."""

from __future__ import annotations

import pickle
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordfeed.collate.batches import Collator
from recordfeed.collate.columns import Rule
from recordfeed.collate.options import CollateOptions
from recordfeed.core.arrow import is_binary
from recordfeed.core.damage import Place
from recordfeed.core.errors import DecodeError, Error, SchemaError
from recordfeed.core.options import check_choice
from recordfeed.core.pool import checkpoint
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.run import SKIP_REMEDY
from recordfeed.source.block import Block
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.stream import has_null, projection_of
from recordfeed.source.views.base import UnfitRowError, first_unfit

# Enough rows to hide the cost of a call, and few enough that their Python objects stay small.
_ROWS = 4096
_DECODED_ROWS = 256
# A coin that is tossed for each record falls the same way twice for these once in 4 billion.
_TWICE_DECODED = 32
_NOWHERE = Place("")


@dataclass(eq=False)
class UserFunction:
    """`use` is "map" or "filter". `columns` is None for all, and `decoders` are theirs."""

    use: str
    function: Callable[[Any], Any]
    columns: tuple[str, ...] | None
    decoders: Mapping[str, Decoder]
    nested: bool
    input: str
    key: str | None
    _pickles: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"{self.use}() takes a function of a batch, not {self.function!r}.")
        if not isinstance(self.key, str | None):
            raise TypeError(f'key must be a string such as "v1", not {self.key!r}.')
        if self.columns == ():
            raise ValueError(f"{self} needs at least one column.")
        check_choice("input", self.input, ("numpy", "arrow"))
        self.decoders = self.decoders if self.input == "numpy" else {}

    def __str__(self) -> str:
        function = getattr(self.function, "func", self.function)  # what a partial wraps
        return f"{self.use}({getattr(function, '__name__', type(function).__name__)})"

    def __getstate__(self) -> dict[str, Any]:
        # A pickler names a lambda that it refuses, but not the function that holds a lock or file.
        ablest = sys.modules.get("ray.cloudpickle") or sys.modules.get("cloudpickle") or pickle
        try:
            self._pickles = self._pickles or bool(ablest.dumps(self.function))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise pickle.PicklingError(
                f"{self} must go to another process, but does not pickle ({error}). Define the "
                "function at the top level of a module, and let it open what it needs on first use."
            ) from error
        return vars(self)

    def __deepcopy__(self, memo: object) -> UserFunction:
        return self

    def names(self, schema: pa.Schema) -> list[str]:
        """The columns to read: its own, and those that their decoders need."""
        needed = [name for decoder in self.decoders.values() for name in decoder.needs]
        return list(dict.fromkeys([*(self.columns or schema.names), *needed]))

    def inputs(self, source: Source) -> pa.Schema:
        return projection_of(source, self.names(source.schema()), exact=False).schema

    def apply(
        self, batch: pa.RecordBatch, finish: Callable[[Any, int], pa.RecordBatch]
    ) -> list[pa.RecordBatch]:
        """`finish` of the function's result and the number of rows, for each part of `batch`.

        `finish` raises a `SchemaError` that completes "for which map(f) ...". Any failure becomes
        an `UnfitRowError` for the first record with which it happens.
        """
        batch = batch.select(self.names(batch.schema))
        step, results = _DECODED_ROWS if self.decoders else _ROWS, []
        for start in range(0, len(batch), step):
            checkpoint()
            try:
                results.append(self._call(batch.slice(start, step), finish))
            except UnfitRowError as failure:
                unfit = first_unfit(lambda rows: self._call(rows, finish), batch.slice(start, step))
                unfit = unfit or failure
                unfit.row += start
                raise unfit from unfit.__cause__
        return results

    def refuse_random(self, source: Source) -> None:
        """A decoder that does not say that it is deterministic is tried twice."""
        for name in (name for name, each in self.decoders.items() if each._is_random):
            raise self._random_error(name)
        doubtful = [name for name, each in self.decoders.items() if not each.deterministic]
        block = head(source, self.inputs(source), _TWICE_DECODED) if doubtful else None
        if block is None:
            return
        batch = block.decode().batch
        for name in doubtful:
            # Reading reports a bad value in its turn, and what does not pickle cannot be compared.
            with suppress(Error, pickle.PicklingError, AttributeError, TypeError):
                if len({pickle.dumps(self._collated(batch, [name])) for _ in range(2)}) > 1:
                    raise self._random_error(name)

    def _random_error(self, name: str) -> ValueError:
        return ValueError(
            f"{self} must give the same row every time, but the decoder of {name!r} is random. "
            "Leave that out of columns=, or use the feed's random_transform. If it is not, set "
            "deterministic = True in its class."
        )

    def _call(
        self, batch: pa.RecordBatch, finish: Callable[[Any, int], pa.RecordBatch]
    ) -> pa.RecordBatch:
        given = self._given(batch)
        try:
            result = self.function(given)
        except Exception as error:
            problem = f"makes {self} raise {type(error).__name__}: {error}"
            if isinstance(error, TypeError | ValueError) and (hint := self._text_hint(batch)):
                problem = f"{problem.rstrip('.')}. {hint}"
            raise UnfitRowError(0, problem, Error) from error
        try:
            return finish(result, len(batch))
        except SchemaError as error:
            raise UnfitRowError(0, f"is the first for which {self} {error}") from None

    def _text_hint(self, batch: pa.RecordBatch) -> str:
        """Tokenizers take only a list of `str`, and do not say what they were given instead."""
        names = self.columns or batch.schema.names
        texts = [n for n in names if n not in self.decoders and is_binary(batch[n].type)]
        if self.input == "arrow" or not texts:
            return ""
        hint = "It gets each column as a NumPy array, so call list() on one if it needs a list."
        if raw := [name for name in texts if batch[name].type in (pa.binary(), pa.large_binary())]:
            hint += f" The values of {raw} are bytes, unless rf.open names them in strings=."
        return hint

    def _given(self, batch: pa.RecordBatch) -> Any:
        if self.input == "arrow":
            return batch
        names = list(self.columns or batch.schema.names)
        for name in names:
            rule = Rule(self.decoders.get(name))
            if has_null(batch[name]) and not rule.allows_nulls(batch[name].type):
                raise UnfitRowError(0, self._null_problem(name))
        try:
            return self._collated(batch, names)
        except Error as error:
            cause = str(error).removeprefix(f"{_NOWHERE}: ").replace(SKIP_REMEDY, "")
            if not isinstance(error, DecodeError):  # a feed's remedies are not to be had here
                cause = re.sub(r"Pass fill=.*", 'Use input="arrow".', cause)
            problem = f"cannot be given to {self}: {cause}"
            raise UnfitRowError(0, problem, type(error)) from error.__cause__

    def _collated(self, batch: pa.RecordBatch, names: list[str]) -> Any:
        own = pa.concat_batches([batch])  # a copy, since the function may write to its arrays
        collator = Collator(batch.schema, names, self.decoders, CollateOptions(), self.nested)
        return collator.split(own, (0, len(batch)), lambda _: _NOWHERE)[0]

    def _null_problem(self, name: str) -> str:
        return (
            f"has a null in {name!r}, which the arrays that {self} gets cannot hold. Leave it out "
            f'of columns=, use input="arrow", or first filter(pc.field({name!r}).is_valid()).'
        )


def head(source: Source, schema: pa.Schema, count: int) -> Block | None:
    """The first `count` records, or as many as there are."""
    blocks: list[Block] = []
    with closing(block for block in source.stream(Projection(schema))) as stream:
        for block in stream:
            blocks.append(block.slice(0, min(len(block), count)))
            if not (count := count - len(blocks[-1])):
                break
    return blocks[0].concat(blocks) if blocks else None
