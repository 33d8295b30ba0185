"""A Dataset's records as rows or as a table: by number, or all in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from recordfeed.collate.rows import to_rows
from recordfeed.core.arrays import Ints
from recordfeed.core.damage import Place
from recordfeed.core.errors import DecodeError, SchemaError
from recordfeed.core.lazy import lazy
from recordfeed.core.pool import map_all
from recordfeed.core.structs import Path
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.run import Failure
from recordfeed.source import stream
from recordfeed.source.block import Block, Decoded, Reader
from recordfeed.source.protocol import Projection, Source, length_of
from recordfeed.source.undecodable import DecodeLog

Row: TypeAlias = dict[str, Any]

# Decoded images can be a hundred times their stored size, so few are made at a time.
_DECODED_ROWS = 16
_TABLE_ROWS = 1 << 16


class _Skipped(NamedTuple):
    """What stands for a row in which these values did not decode."""

    place: Place
    failures: list[Failure]

    def report(self, log: DecodeLog) -> None:
        for failure in self.failures:
            log.report(failure, self.place)


class Access:
    """Keeps the readers that random access goes through. They stay behind when it is pickled."""

    def __init__(
        self, source: Source, columns: tuple[str, ...] | None, decoders: Mapping[str, Decoder]
    ) -> None:
        self.source = source
        self.columns = columns
        self.decoders = decoders
        self._log = DecodeLog(source, decoders)
        self._readers: dict[bool, tuple[Reader, Sequence[str]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Access, (self.source, self.columns, self.decoders)

    @lazy
    def length(self) -> int:
        return length_of(self.source)

    def projection(self, exact: bool, decoded: bool = False) -> Projection:
        """The selected columns and, if they are to be `decoded`, those that the decoders read."""
        columns = self.columns
        if decoded and self.decoders:
            needed = [n for name, d in self.decoders.items() for n in (name, *d.needs)]
            stream.projection_of(self.source, needed, exact)  # to report a wrong name
            columns = None if columns is None else tuple(dict.fromkeys([*columns, *needed]))
        return stream.projection_of(self.source, columns, exact)

    def expand(self, names: Iterable[str]) -> list[tuple[str, str]]:
        """Each name with each column that it stands for: in nested data, "a" stands for "a/*"."""
        source, pairs = self.source, []
        known = dict.fromkeys(source.schema().names if self.columns is None else self.columns)
        for name in names:
            under = [each for each in known if each.startswith(f"{name}/")] if source.nested else []
            if not under and name not in known and self.columns is None:
                known = dict.fromkeys(source.schema(exact=True).names)  # a sample may miss one
            if not under and name not in known:
                if len(path := self.path(name)) > 1:
                    raise SchemaError(
                        f"{name!r} is a field of a struct, and this takes whole columns. Name "
                        f"{path[0]!r}; select() can first leave out its other fields."
                    )
                raise stream.unknown_column(name, list(known))
            pairs += [(name, column) for column in under or [name]]
        return pairs

    def path(self, name: str) -> Path:
        """The column that `name` is in, and then any fields of structs."""
        schema = self.source.schema()
        if self.columns is not None:
            schema = pa.schema(field for field in schema if field.name in self.columns)
        return stream.field_path(name, schema)

    def selected(self, columns: Iterable[str]) -> tuple[str, ...]:
        """The columns that these names stand for. A wrong one is reported here and now."""
        names = tuple(dict.fromkeys(name for _, name in self.expand(columns)))
        # So is one in decode=, which would otherwise be dropped and leave its column as bytes.
        stream.projection_of(self.source, [*names, *self.decoders], exact=False)
        return names

    def names(self, projection: Projection) -> Sequence[str]:
        return projection.schema.names if self.columns is None else self.columns

    def row(self, index: int) -> Row:
        is_inside = 0 <= index < self.length  # the usual case, which needs no array work
        numbers = np.array([index], np.int64) if is_inside else self._numbers([index])
        reader, names = self._reader(decoded=True)
        block = reader.load(numbers)
        if not (self.decoders or self.source.nested) and (values := block.only_row()):
            return dict(zip(names, values, strict=True))
        decoded = block.decode()
        for fault in decoded.faults:
            self.source.damage.report(fault.error)
            raise fault.error
        (row,) = self._to_rows(block, decoded, names, 0, 1)
        if isinstance(row, _Skipped):
            row.report(self._log)
            raise row.failures[0].error(row.place, " A single record cannot be skipped.")
        return row

    def rows(self, indices: Iterable[int]) -> list[Row]:
        if not len(numbers := self._numbers(indices)):
            return []
        reader, names = self._reader(decoded=True)
        block = reader.fetch(numbers)
        decoded = self._reported(block.decode())
        step = _DECODED_ROWS if self.decoders else len(numbers)
        chunks = map_all(
            lambda start: self._to_rows(block, decoded, names, start, step),
            list(range(0, decoded.batch.num_rows, step)),
            self.source.options.workers,
        )
        rows: list[Any] = [row for chunk in chunks for row in chunk]
        return list(self._kept(rows)) if self.decoders else rows

    def table(self, indices: Iterable[int]) -> pa.Table:
        if not len(numbers := self._numbers(indices)):
            return self.projection(exact=True).schema.empty_table()
        block = self._reader(decoded=False)[0].fetch(numbers)
        chunks = map_all(
            lambda start: block.slice(start, min(start + _TABLE_ROWS, len(block))).decode(),
            list(range(0, len(block), _TABLE_ROWS)),
            self.source.options.workers,
        )
        return pa.Table.from_batches([self._reported(decoded).batch for decoded in chunks])

    def whole_table(self) -> pa.Table:
        projection = self.projection(exact=True)
        batches = stream.batches(self.source, projection, None)
        return pa.Table.from_batches(batches, projection.schema)

    def arrow_reader(self) -> pa.RecordBatchReader:
        projection = self.projection(exact=False)
        for name in (name for name in projection.schema.names if "\0" in name):
            raise SchemaError(f"An Arrow stream would cut {name!r} at its NUL. Use batches().")
        batches = stream.batches(self.source, projection, None)
        return pa.RecordBatchReader.from_batches(projection.schema, batches)

    def stream(self) -> Iterator[Row]:
        source, projection = self.source, self.projection(exact=False, decoded=True)
        names = self.names(projection)

        def convert(block: Block) -> tuple[Decoded, list[Any], DecodeError | None]:
            decoded, rows = block.decode(), []
            try:
                return decoded, self._to_rows(block, decoded, names, 0, len(block)), None
            except DecodeError as error:
                failure = error
            try:  # again, a row at a time, to deliver those before the bad one
                for start in range(decoded.batch.num_rows):
                    rows += self._to_rows(block, decoded, names, start, 1)
            except DecodeError as error:
                failure = error
            return decoded, rows, failure

        most = _DECODED_ROWS if self.decoders else 1024
        with closing(stream.map_blocks(source, projection, convert, most=most)) as results:
            for decoded, rows, failure in results:
                for batch in stream.settle(decoded, source.damage):
                    good = rows[: batch.num_rows]
                    yield from self._kept(good) if self.decoders else good
                if failure:
                    raise failure

    def _numbers(self, indices: Iterable[int]) -> Ints:
        """Checked record numbers; negative ones count from the end."""
        length = self.length
        numbers = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if numbers.ndim != 1 or (len(numbers) and numbers.dtype.kind not in "iu"):
            raise TypeError(f"Records are chosen by a list of whole numbers, not {numbers.dtype}.")
        if len(outside := numbers[(numbers < -length) | (numbers >= length)]):
            raise IndexError(f"There is no record {outside[0]}: the data set has {length:,}.")
        return numbers.astype(np.int64) % max(length, 1)

    def _reader(self, decoded: bool) -> tuple[Reader, Sequence[str]]:
        if decoded not in self._readers:
            projection = self.projection(exact=True, decoded=decoded)
            reader = self.source.reader(projection, random=True)
            self._readers[decoded] = reader, self.names(projection)
        return self._readers[decoded]

    def _reported(self, decoded: Decoded) -> Decoded:
        for fault in decoded.faults:
            self.source.damage.report(fault.error)
        return decoded

    def _to_rows(
        self, block: Block, decoded: Decoded, names: Sequence[str], start: int, count: int
    ) -> list[Row | _Skipped]:
        def locate(row: int) -> Place:
            return block.locate(int(stream.good_rows(decoded)[start + row]))

        failures: list[Failure] | None = [] if self.source.options.skips_undecodable else None
        batch = decoded.batch.slice(start, count)
        rows: list[Any] = to_rows(batch, names, self.decoders, self.source.nested, locate, failures)
        for failure in failures or ():
            if not isinstance(rows[failure.row], _Skipped):
                rows[failure.row] = _Skipped(locate(failure.row), [])
            rows[failure.row].failures.append(failure)
        return rows

    def _kept(self, rows: Iterable[Row | _Skipped]) -> Iterator[Row]:
        """The rows that decode. The others are reported in their turn."""
        for row in rows:
            if isinstance(row, _Skipped):
                row.report(self._log)
            else:
                yield row
