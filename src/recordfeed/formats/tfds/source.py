"""A TensorFlow Datasets folder as a `Source` of flat columns with `/` in their names."""

from __future__ import annotations

import copy
import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import Ints
from recordfeed.core.arrow import is_binary, is_list, leaf_type
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import DataWarning, SchemaError
from recordfeed.core.options import ReadOptions
from recordfeed.decoders.base import Decoder
from recordfeed.formats.tfds.columns import Column, Examples, Shaping
from recordfeed.formats.tfds.features import Feature, read_features
from recordfeed.formats.tfds.folder import find_folder
from recordfeed.formats.tfds.info import find_shards, read_info
from recordfeed.formats.tfds.shards import Shards
from recordfeed.formats.tfds.splits import parse_split
from recordfeed.formats.tfrecord.source import TFRecordSource
from recordfeed.source.metadata import ABOUT_KEY, AS_STORED
from recordfeed.source.protocol import Block, Projection, Reader, Source
from recordfeed.source.stream import unknown_column
from recordfeed.source.views.subset import View, masked, sliced


def open_tfds(source: Any, options: ReadOptions, damage: DamageLog) -> TFDSSource | None:
    """The split of the TFDS folder that `source` is or lies above; None if there is none."""
    folder = find_folder(source, options)
    if folder is None or (info := read_info(folder)) is None:
        return None
    parts, ranges = find_shards(folder, info, parse_split(options.split, info.shards))
    features = read_features(folder)
    if unknown := [f"{f.name or 'all'} ({f.declared})" for f in features if f.leaf is None]:
        message = f"{folder.path}: these features are of unknown kinds, and come as stored:"
        warnings.warn(f"{message} {', '.join(unknown)}.", DataWarning, stacklevel=4)
    # What is stored is inferred only for unknown features, and to tell text from other bytes.
    inferring = replace(
        options,
        schema="exact" if isinstance(options.schema, str) else None,
        strings="auto" if options.strings == "auto" else (),
    )
    about = {"name": info.name, "config": info.config, "version": info.version}
    about |= {"description": info.description, "split": options.split or next(iter(info.shards))}
    counts = {"splits": {name: sum(counts) for name, counts in info.shards.items()}}
    return TFDSSource(Shards(parts, inferring, damage), ranges, features, about | counts, options)


class TFDSSource(View):
    """The `ranges` of the shards' records, with the declared features.

    Attributes:
        shards: The whole shards as plain TFRecord; each part has its declared `count`.
    """

    def __init__(
        self,
        shards: Shards,
        ranges: list[range],
        features: list[Feature],
        about: dict[str, Any],
        options: ReadOptions,
    ) -> None:
        super().__init__(_select(shards, ranges))
        self.format, self.nested, self.options = "tfds", True, options
        self.shards: TFRecordSource = shards.parent
        self._about = about
        self._unknown = [feature for feature in features if feature.leaf is None]
        self._features = {f.name: self._as_asked(f) for f in features if f.leaf is not None}
        self._schemas: dict[bool, pa.Schema] = {}
        if isinstance(options.schema, pa.Schema) or options.strings not in ((), "auto"):
            self.schema()  # a wrong name or type fails here and now

    def schema(self, exact: bool = False) -> pa.Schema:
        exact = exact and bool(self._unknown)
        if exact not in self._schemas:
            fields = [Column(feature).field() for feature in self._features.values()]
            fields = sorted(fields + self._raw_fields(exact), key=lambda field: field.name)
            about = {ABOUT_KEY: json.dumps(self._about)}
            self._schemas[exact] = self._chosen(pa.schema(fields, about))
        return self._schemas[exact]

    def decoders(self) -> Mapping[str, Decoder]:
        given = self.options.schema
        names = given.names if isinstance(given, pa.Schema) else self._features
        return {n: f.decoder for n, f in self._features.items() if f.decoder and n in names}

    def known_length(self) -> int | None:
        return self.parent.known_length()

    def describe(self) -> str:
        name = "/".join(filter(None, (self._about[key] for key in ("name", "config", "version"))))
        return f"tfds {name!r}, split {self._about['split']!r}, {self.known_length():,} records"

    def stream(self, projection: Projection) -> Iterator[Block]:
        stored, shaping = self._plan(projection)
        return (Examples(frames, shaping) for frames in self.parent.stream(stored))

    def reader(self, projection: Projection, random: bool = False) -> Reader:
        stored, shaping = self._plan(projection)
        return _Reader(self.parent.reader(stored, random), shaping)

    def raw(self) -> Source:
        return self.parent.raw()

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        schema = self.schema(exact)
        found: list[Source] = []
        for records in self.parent.partitions(partition_bytes, exact):
            part = copy.copy(self)
            part.parent, part.files = records, records.files
            part.shards = _shards_of(records).parent
            part._schemas = {False: schema, True: schema}
            found.append(part)
        return found

    def _plan(self, projection: Projection) -> tuple[Projection, Shaping]:
        features = (self._features.get(f.name) or _raw_feature(f) for f in projection.schema)
        columns = [Column(feature) for feature in features]
        stored = pa.schema([field for column in columns for field in column.stored()])
        return Projection(stored), Shaping(columns, projection.schema)

    def _raw_fields(self, exact: bool) -> list[pa.Field]:
        fields = []
        for field in self.shards.schema(exact) if self._unknown and self.files else ():
            for feature in self._unknown:
                if not feature.name or f"{field.name}/".startswith(f"{feature.name}/"):
                    kind = pa.list_(leaf_type(field.type)) if feature.sequences else field.type
                    fields.append(Column(_raw_feature(field.with_type(kind))).field())
        return fields

    def _as_asked(self, feature: Feature) -> Feature:
        """The feature with the type of value that `schema=` or `strings=` asks for."""
        given, strings = self.options.schema, self.options.strings
        if isinstance(given, pa.Schema):
            is_given = feature.name in given.names and not feature.rank
            return (
                replace(feature, leaf=leaf_type(given.field(feature.name).type))
                if is_given
                else feature
            )
        if feature.leaf != pa.large_binary() or feature.decoder:
            return feature
        if strings == "auto":
            stored, key = (
                self.shards.schema() if self.files else [],
                Column(feature).stored()[0].name,
            )
            is_text = any(f.name == key and leaf_type(f.type) == pa.large_string() for f in stored)
        else:
            is_text = feature.name in strings
        return replace(feature, leaf=pa.large_string()) if is_text else feature

    def _chosen(self, schema: pa.Schema) -> pa.Schema:
        given = self.options.schema
        strings = () if self.options.strings == "auto" else self.options.strings
        for name in (*strings, *(given.names if isinstance(given, pa.Schema) else ())):
            if name not in schema.names:
                raise unknown_column(name, schema.names)
        for name in strings:
            if not is_binary(leaf_type(schema.field(name).type)):
                raise SchemaError(f"strings= names {name!r}, which is {schema.field(name).type}.")
        if not isinstance(given, pa.Schema):
            return schema
        for field in given:
            if field.type != (declared := schema.field(field.name).type):
                raise SchemaError(
                    f"The schema gives {field.name!r} as {field.type}, but the data set declares "
                    f"the shape of {declared}. Only the type of its values can be changed."
                )
        return pa.schema([schema.field(name) for name in given.names], schema.metadata)


class _Reader(Reader):
    def __init__(self, frames: Reader, shaping: Shaping) -> None:
        self._frames = frames
        self._shaping = shaping

    def load(self, records: Ints) -> Block:
        return Examples(self._frames.load(records), self._shaping)


def _select(shards: Shards, ranges: list[range]) -> Source:
    if sum(map(len, ranges)) == shards.known_length():
        return shards
    if len(ranges) == 1:
        return sliced(shards, ranges[0])
    mask = np.zeros(shards.known_length(), bool)
    for chosen in ranges:
        mask[chosen.start : chosen.stop] = True
    return masked(shards, mask)


def _shards_of(source: Source) -> Shards:
    while not isinstance(source, Shards):
        assert isinstance(source, View)
        source = source.parent
    return source


def _raw_feature(field: pa.Field) -> Feature:
    """What reads a column of an unknown feature just as plain TFRecord would."""
    shape = (getattr(field.type, "list_size", None),) if is_list(field.type) else ()
    return Feature(field.name, AS_STORED, leaf_type(field.type), shape)
