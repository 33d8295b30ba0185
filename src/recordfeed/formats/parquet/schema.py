"""Works out a data set's schema from its footers, folder names, store and the user's options."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from recordfeed.core.errors import CorruptRecordError, SchemaError
from recordfeed.core.types import holds_text, text_type, with_strings
from recordfeed.formats.parquet.catalog import Catalog
from recordfeed.formats.parquet.footer import Footer
from recordfeed.formats.parquet.groups import BUFFER_BYTES, RowGroups
from recordfeed.formats.parquet.hive import partition_schema
from recordfeed.formats.parquet.huggingface import with_common_features
from recordfeed.formats.parquet.unify import unify
from recordfeed.formats.petastorm.store import as_declared
from recordfeed.formats.petastorm.unischema import StoreSchema

SAMPLE_FILES = 64
_TEXT_FILES = 8
_TEXT_SAMPLE_BYTES = 1 << 20


def is_small(catalog: Catalog) -> bool:
    """Whether a sample would take in every file."""
    return len(catalog.parts) <= SAMPLE_FILES


def file_schemas(catalog: Catalog, sample: bool) -> list[tuple[str, pa.Schema]]:
    """The schemas of the readable files. The others are reported when reading reaches them."""
    parts = catalog.parts
    if sample or is_small(catalog):
        chosen = _spread(len(parts), SAMPLE_FILES)
        parts = [parts[i] for i in chosen]
        known = [catalog.summaries()[i].schema for i in chosen] if catalog.is_known() else [None]
        if all(schema is not None for schema in known):
            return [(part.file.path, schema) for part, schema in zip(parts, known, strict=True)]
        footers = catalog.each(catalog.try_footer, parts)
        found = [(f.file.path, f.schema) for f in footers if isinstance(f, Footer)]
        if not found and footers and not catalog.options.skip:
            assert isinstance(footers[0], CorruptRecordError)
            raise footers[0]
        if found or len(parts) == len(catalog.parts):
            return found
    summaries = zip(catalog.parts, catalog.summaries(), strict=True)
    return [(part.file.path, s.schema) for part, s in summaries if s.schema is not None]


def stored_schema(catalog: Catalog, sample: bool) -> pa.Schema:
    schemas = file_schemas(catalog, sample)
    return with_common_features(unify(schemas, several=len(catalog.parts) > 1), schemas)


def full_schema(catalog: Catalog, stored: pa.Schema, declared: StoreSchema | None) -> pa.Schema:
    """The stored columns and then the partition columns, as the store and `strings=` type them."""
    keys = partition_schema([part.values for part in catalog.parts])
    added = [field for field in keys if field.name not in stored.names]
    schema = pa.schema([*stored, *added])
    if declared:
        schema = as_declared(schema, declared, [field.name for field in added])
    strings = catalog.options.strings
    return with_strings(schema, _texts(catalog, stored) if strings == "auto" else strings)


def given_schema(catalog: Catalog, given: pa.Schema) -> pa.Schema:
    """`schema=`, once it is known that each of its columns exists somewhere."""
    keys = {key: None for part in catalog.parts for key in part.values}
    for sample in (True, False):
        schemas = file_schemas(catalog, sample)
        names = {name: None for _, schema in schemas for name in schema.names} | keys
        unknown = [name for name in given.names if name not in names]
        if not (unknown and schemas):
            strings, given = catalog.options.strings, with_common_features(given, schemas)
            return given if strings == "auto" else with_strings(given, strings)
    raise SchemaError(f"schema= names {unknown[0]!r}, but the columns are {list(names)}.")


def _spread(count: int, most: int) -> list[int]:
    return sorted(set(np.linspace(0, count - 1, min(count, most)).astype(int).tolist()))


def _texts(catalog: Catalog, stored: pa.Schema) -> list[str]:
    """The binary columns that start with text, in a few files."""
    binary = [field for field in stored if text_type(field.type) not in (None, field.type)]
    names = [field.name for field in binary]
    for number in _spread(len(catalog.parts), _TEXT_FILES if binary else 0):
        footer = catalog.try_footer(catalog.parts[number])
        if isinstance(footer, Footer) and footer.counts.any():
            schema = pa.schema(field.with_nullable(True) for field in binary)
            groups = RowGroups(footer, schema, {}, catalog.options.check_crc)
            first = int(np.flatnonzero(footer.counts)[0])
            batch = next(groups.forward(first, _TEXT_SAMPLE_BYTES, BUFFER_BYTES)).content
            if isinstance(batch, pa.RecordBatch):
                names = [name for name in names if holds_text(batch[name])]
    return names
