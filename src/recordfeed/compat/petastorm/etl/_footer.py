"""Writes `_common_metadata`, the Parquet file whose footer makes a folder a Petastorm store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordfeed.compat.petastorm._description import describe, has_custom_codec
from recordfeed.compat.petastorm.etl._pickles import pickled_schema
from recordfeed.compat.petastorm.unischema import Unischema
from recordfeed.core.options import ReadOptions
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.petastorm.pickles import Refused
from recordfeed.formats.petastorm.unischema import read_schema
from recordfeed.storage.output import Output, remove
from recordfeed.storage.stores import stat
from recordfeed.storage.urls import PathLike, join

NAME = "_common_metadata"


def storable_schema(schema: Unischema) -> bytes:
    """The schema's pickle. Raises ValueError for one that no reader would accept."""
    if custom := [name for name, field in schema.fields.items() if has_custom_codec(field)]:
        raise ValueError(
            f"The fields {custom} have codecs of your own, which a store cannot name. Encode the "
            "values yourself into a field with ScalarCodec(BinaryType())."
        )
    pickled = pickled_schema(describe(schema))
    try:
        read_schema(pickled)
    except Refused as refusal:
        raise ValueError(f"The schema cannot be stored, since it {refusal}.") from None
    return pickled


def read(folder: PathLike, storage_options: Mapping[str, Any] | None) -> pa.Schema | None:
    """The columns and, as their metadata, the keys; None if there is no such file."""
    try:
        footer = Footer(stat(join(folder, NAME), ReadOptions(storage_options=storage_options)))
    except FileNotFoundError:
        return None
    return footer.schema.with_metadata(footer.keys)


def write(
    folder: PathLike,
    columns: pa.Schema,
    keys: Mapping[bytes, bytes],
    storage_options: Mapping[str, Any] | None,
) -> None:
    # Arrow would store its schema too, and with it a second, soon stale, copy of every key.
    kept = {key: value for key, value in keys.items() if key != b"ARROW:schema"}
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, columns.remove_metadata(), store_schema=False) as writer:
        writer.add_key_value_metadata(kept)
    with Output(join(folder, NAME), storage_options) as output:
        output.write(sink.getvalue())
    remove(join(folder, f".{NAME}.crc"), storage_options)  # Hadoop's, of the file just replaced
