"""Finds the Petastorm store that some Parquet files belong to, and says what it declares."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordfeed.core.errors import CorruptRecordError, FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.core.warn import warn
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.hive import base_folder
from recordfeed.formats.petastorm.pickles import Refused
from recordfeed.formats.petastorm.unischema import (
    Field,
    RowGroupIndex,
    StoreSchema,
    read_indexes,
    read_schema,
)
from recordfeed.storage.files import File
from recordfeed.storage.patterns import find_file

SCHEMA_KEY = b"dataset-toolkit.unischema.v1"
COUNTS_KEY = b"dataset-toolkit.num_row_groups_per_file.v1"
INDEX_KEY = b"dataset-toolkit.rowgroups_index.v1"

_REMEDY = (
    "To read the data without it, pass the columns yourself: rf.open(path, "
    'schema=pyarrow.parquet.read_schema(one_data_file), decode={"x": rf.NpyArray(), '
    '"image": rf.Image()}).'
)


class DescriptionError(FormatError):
    """A store's own description cannot be read, and the caller gave none in its place."""


@dataclass(frozen=True)
class Store:
    """A Petastorm store: its `_common_metadata` file and its schema."""

    metadata: File
    schema: StoreSchema

    def indexes(self) -> dict[str, RowGroupIndex]:
        """Read the row-group indexes. Plain reading never needs them."""
        pickled = Footer(self.metadata).keys.get(INDEX_KEY)
        try:
            return read_indexes(pickled) if pickled else {}
        except Refused as refusal:
            raise FormatError(
                f"{self.metadata.path}: the pickle of the row-group indexes {refusal}. Nothing in "
                "it was run. Build the indexes again, or select rows with a filter instead."
            ) from None


def find_store(
    files: Sequence[File], options: ReadOptions, declared: StoreSchema | None
) -> Store | None:
    """The store of the first file, if any. A given schema stands in for an unreadable one."""
    if not files or (files[0].remote and not files[0].listed):
        return None  # a URL that was named may be all that we are allowed to read
    folder = base_folder(files[0])
    if not (metadata := find_file(folder + "_common_metadata", options)):
        return None
    try:
        keys = Footer(metadata).keys
        if SCHEMA_KEY not in keys:
            return None
        if all(file.root and file.root.rstrip("/") == folder.rstrip("/") for file in files):
            _warn_of_missing(folder, files, keys.get(COUNTS_KEY, b"{}"))
        return Store(metadata, declared or read_schema(keys[SCHEMA_KEY]))
    except Refused as refusal:
        problem = f"the pickle of the Petastorm schema {refusal}. Nothing in it was run"
    except CorruptRecordError as error:
        problem = f"the data's description {error.reason}"
    if declared or isinstance(options.schema, pa.Schema):
        return None
    raise DescriptionError(f"{metadata.path}: {problem}. {_REMEDY}")


def _warn_of_missing(folder: str, files: Sequence[File], counts: bytes) -> None:
    try:
        missing = sorted(set(json.loads(counts)) - {file.path[len(folder) :] for file in files})
    except (ValueError, TypeError, RecursionError):
        return  # the list is advice: the footers say what there is to read
    if missing:
        message = (
            f"{folder} lacks {len(missing)} of the files that the store was written with, such as "
            f"{missing[0]!r}. Their rows will not be read."
        )
        warn(message)


def as_declared(stored: pa.Schema, declared: StoreSchema, partitions: Sequence[str]) -> pa.Schema:
    """The columns in the store's order and with its types, and then any that it leaves out."""
    rest = {field.name: field for field in stored}
    fields = []
    for field in declared.fields:
        if (column := rest.pop(field.name, None)) is not None:
            fields.append(column.with_type(_type(field, column.type, field.name in partitions)))
    return pa.schema([*fields, *rest.values()])


def _type(field: Field, stored: pa.DataType, is_partition: bool) -> pa.DataType:
    if field.is_encoded or field.shape or pa.types.is_nested(stored):
        return stored
    if field.dtype in ("str", "bytes"):
        return pa.string() if field.dtype == "str" else pa.binary()
    if field.is_number:
        return pa.from_numpy_dtype(field.numpy_type)
    codec = field.codec
    if is_partition and codec:
        if codec.spark_type == "DateType":
            return pa.date32()
        if codec.spark_type in ("TimestampType", "TimestampNTZType"):
            return pa.timestamp("us")
        if (
            codec.precision
            and codec.scale is not None
            and 0 <= codec.scale <= codec.precision <= 38
        ):
            return pa.decimal128(codec.precision, codec.scale)
    return stored
