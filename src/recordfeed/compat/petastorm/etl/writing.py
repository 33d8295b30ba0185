"""Writing a store from Python rows, with no Spark."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from recordfeed.compat.petastorm._description import describe_codec, is_encoded
from recordfeed.compat.petastorm.etl import _footer
from recordfeed.compat.petastorm.etl._files import Files, Held
from recordfeed.compat.petastorm.unischema import (
    Unischema,
    UnischemaField,
    check_names,
    codec_of,
    encode_row,
)
from recordfeed.core.options import ReadOptions, check_count
from recordfeed.formats.petastorm.store import COUNTS_KEY, SCHEMA_KEY
from recordfeed.storage.patterns import list_folder
from recordfeed.storage.urls import PathLike, locate, redact

__all__ = ["write_dataset"]

_ARROW_TYPES = {
    "BooleanType": pa.bool_(), "ByteType": pa.int8(), "ShortType": pa.int16(),
    "IntegerType": pa.int32(), "LongType": pa.int64(), "FloatType": pa.float32(),
    "DoubleType": pa.float64(), "StringType": pa.string(), "BinaryType": pa.binary(),
    "DateType": pa.date32(), "TimestampType": pa.timestamp("us", "UTC"),
    "TimestampNTZType": pa.timestamp("us"),
}  # fmt: skip
_UNSAFE_IN_FOLDERS = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")  # as Hive escapes them


def write_dataset(
    dataset_url: PathLike,
    schema: Unischema,
    rows: Iterable[Mapping[str, Any]],
    *,
    row_group_size_mb: float = 32,
    rows_per_row_group: int | None = None,
    partition_by: Sequence[str] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Write a store that Petastorm reads too, into a new or empty folder. Returns the row count.

        write_dataset("store", schema, ({"id": i, "image": image(i)} for i in range(1000)))

    Rows are dicts, or a reader's namedtuples. A row group ends at whichever of its two limits
    comes first; shards need one each. `partition_by` fields become `name=value` folders. No file
    gets its name until all rows are written.
    """
    if not 0 < row_group_size_mb <= 1024:
        raise ValueError(f"row_group_size_mb is above 0 and at most 1024, not {row_group_size_mb}.")
    if rows_per_row_group is not None:
        check_count("rows_per_row_group", rows_per_row_group)
    pickled = _footer.storable_schema(schema)
    names = [partition_by] if isinstance(partition_by, str) else list(partition_by)
    columns = _columns(schema, names)
    if _holds_files(dataset_url, ReadOptions(storage_options=storage_options)):
        raise FileExistsError(f"{redact(locate(dataset_url))} is not empty. Name a new folder.")

    def describe(counts: dict[str, int]) -> None:
        keys = {SCHEMA_KEY: pickled, COUNTS_KEY: json.dumps(counts).encode()}
        _footer.write(dataset_url, columns, keys, storage_options)

    with ExitStack() as undo:
        store = Files(dataset_url, columns, storage_options, undo)
        held = Held(store, row_group_size_mb * 2**20, rows_per_row_group)
        for number, row in enumerate(rows):
            try:
                cells = encode_row(schema, row._asdict() if hasattr(row, "_asdict") else row)
            except (ValueError, TypeError) as error:
                error.add_note(f"This is row {number}. Nothing was written.")
                raise
            held.add("".join(_folder(name, cells.pop(name)) for name in names), cells)
        held.flush()
        store.commit(describe)
        undo.pop_all()
    return held.total


def _holds_files(folder: PathLike, options: ReadOptions) -> bool:
    """Folders alone do not count, since a write that failed leaves its own."""
    files, folders = list_folder(folder, options) or ((), ())
    return bool(files) or any(_holds_files(inner, options) for inner in folders)


def _columns(schema: Unischema, partition_by: list[str]) -> pa.Schema:
    """The columns of the data files."""
    check_names(schema, partition_by, "partition_by")
    for name in partition_by:
        kind = _arrow_type(schema.fields[name])
        if kind == pa.binary() or pa.types.is_timestamp(kind) or name.startswith(("_", ".")):
            raise ValueError(f"Field {name!r} cannot name a folder. Use text, numbers or dates.")
    fields = [field for name, field in schema.fields.items() if name not in partition_by]
    if not fields:
        raise ValueError("The schema needs a field that is not in partition_by.")
    return pa.schema([pa.field(f.name, _arrow_type(f), bool(f.nullable)) for f in fields])


def _arrow_type(field: UnischemaField) -> pa.DataType:
    codec = describe_codec(codec_of(field))
    if is_encoded(field) or codec is None:
        return pa.binary()
    if codec.spark_type == "DecimalType":
        return pa.decimal128(codec.precision, codec.scale)
    return _ARROW_TYPES[str(codec.spark_type)]


def _folder(name: str, value: Any) -> str:
    def escaped(text: str) -> str:
        return _UNSAFE_IN_FOLDERS.sub(lambda match: f"%{ord(match[0]):02X}", text)

    text = str(value).lower() if isinstance(value, bool) else escaped(str(value))
    return f"{escaped(name)}={'__HIVE_DEFAULT_PARTITION__' if value is None else text}/"
