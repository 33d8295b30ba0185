"""A TensorFlow Datasets folder as a `Source` of flat columns with `/` in their names."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from recordfeed.core.arrow import is_binary, is_list, leaf_type
from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import SchemaError
from recordfeed.core.options import ReadOptions
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.formats.records.declared import DeclaredSource
from recordfeed.formats.tfds.columns import FeatureColumn
from recordfeed.formats.tfds.features import Feature, read_features
from recordfeed.formats.tfds.folder import INFO
from recordfeed.formats.tfds.info import Info
from recordfeed.formats.tfds.shards import find_shards
from recordfeed.formats.tfds.splits import parse_split
from recordfeed.source.metadata import ABOUT_KEY, AS_STORED
from recordfeed.source.protocol import Hints, Source, length_of
from recordfeed.source.stream import unknown_column
from recordfeed.source.views.mapped import Function, Mapped
from recordfeed.source.views.selection import Bits
from recordfeed.source.views.subset import Selected, sliced

_REMEDY = (
    "That is not what features.json declares: leave it out with select(), or open with "
    'format="tfrecord" to read what is stored.'
)


def open_tfds(info: Info, options: ReadOptions, damage: DamageLog) -> TFDSSource:
    folder = info.folder
    parts, ranges = find_shards(info, parse_split(options.split, info.shards), damage)
    features = read_features(folder)
    if unknown := [f"{f.name or 'all'} ({f.declared})" for f in features if f.leaf is None]:
        message = f"{folder.path}: these features are of unknown kinds, and come as stored:"
        warn(f"{message} {', '.join(unknown)}.")
    # What is stored is inferred only for unknown features, and to tell text from other bytes.
    inferring = replace(
        options,
        schema="exact" if isinstance(options.schema, str) else None,
        strings="auto" if options.strings == "auto" else (),
    )
    about = {"name": info.name, "config": info.config, "version": info.version}
    about |= {"description": info.description, "split": options.split or next(iter(info.shards))}
    counts = {"splits": {name: sum(counts) for name, counts in info.shards.items()}}
    shards = DeclaredSource(
        info.container, parts, inferring, damage, authority=INFO, remedy=_REMEDY
    )
    records = _select(shards, ranges)
    features = [_as_asked(feature, records, options) for feature in features]
    opened = TFDSSource(records, features, about | counts, options)
    if isinstance(options.schema, pa.Schema) or options.strings not in ((), "auto"):
        opened.schema()  # a wrong name or type fails here and now
    return opened


class TFDSSource(Mapped):
    """The flat lists of the parent's Examples, in the shapes that `features` declare."""

    def __init__(
        self, parent: Source, features: list[Feature], about: dict[str, Any], asked: ReadOptions
    ) -> None:
        super().__init__(parent)
        self.format, self.nested, self.typed = "tfds", True, True
        self.options = replace(parent.options, schema=asked.schema, strings=asked.strings)
        self._about = about
        self._features = {feature.name: feature for feature in features if feature.leaf is not None}
        self._unknown = [feature for feature in features if feature.leaf is None]
        self._schemas: dict[bool, pa.Schema] = {}

    def over(self, parent: Source) -> TFDSSource:
        features = [*self._features.values(), *self._unknown]
        view = TFDSSource(parent, features, self._about, self.options)
        view._schemas = self._schemas.copy()
        return view

    def partitions(self, partition_bytes: int, exact: bool) -> list[Source]:
        schema = self.schema(exact)
        parts = [self.over(part) for part in self.parent.partitions(partition_bytes, exact)]
        for part in parts:
            part._schemas = {False: schema, True: schema}  # so that none infers its own
        return list(parts)

    tasks = Source.tasks  # with the counts known, partitions are cheap

    @property
    def hints(self) -> Hints:
        return replace(super().hints, raw=self.parent.hints.raw)

    def schema(self, exact: bool = False) -> pa.Schema:
        exact = exact and bool(self._unknown)
        if exact not in self._schemas:
            fields = [FeatureColumn(feature).field() for feature in self._features.values()]
            fields = sorted(fields + self._raw_fields(exact), key=lambda field: field.name)
            about = {ABOUT_KEY: json.dumps(self._about)}
            self._schemas[exact] = self._chosen(pa.schema(fields, about))
        return self._schemas[exact]

    def inputs(self, field: pa.Field) -> list[pa.Field]:
        return self._column(field).stored()

    def function(self, schema: pa.Schema) -> Function:
        columns = list(map(self._column, schema))
        return lambda batch: [column.build(batch) for column in columns]

    def decoders(self) -> Mapping[str, Decoder]:
        given = self.options.schema
        names = given.names if isinstance(given, pa.Schema) else self._features
        return {n: f.decoder for n, f in self._features.items() if f.decoder and n in names}

    def describe(self) -> str:
        name = "/".join(filter(None, (self._about[key] for key in ("name", "config", "version"))))
        return f"tfds {name!r}, split {self._about['split']!r}, {length_of(self):,} records"

    def _column(self, field: pa.Field) -> FeatureColumn:
        return FeatureColumn(self._features.get(field.name) or _raw_feature(field))

    def _raw_fields(self, exact: bool) -> list[pa.Field]:
        fields = []
        for field in self.parent.schema(exact) if self._unknown and self.files else ():
            for feature in self._unknown:
                if not feature.name or f"{field.name}/".startswith(f"{feature.name}/"):
                    kind = pa.list_(leaf_type(field.type)) if feature.sequences else field.type
                    fields.append(FeatureColumn(_raw_feature(field.with_type(kind))).field())
        return fields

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


def _as_asked(feature: Feature, records: Source, options: ReadOptions) -> Feature:
    """The feature with the type of value that `schema=` or `strings=` asks for."""
    given, name = options.schema, feature.name
    if isinstance(given, pa.Schema):
        is_given = name in given.names and feature.leaf is not None and not feature.rank
        return replace(feature, leaf=leaf_type(given.field(name).type)) if is_given else feature
    if feature.leaf != pa.large_binary() or feature.decoder:
        return feature
    if options.strings == "auto":
        stored = records.schema() if records.files else []
        key = FeatureColumn(feature).stored()[0].name
        is_text = any(f.name == key and leaf_type(f.type) == pa.large_string() for f in stored)
    else:
        is_text = name in options.strings
    return replace(feature, leaf=pa.large_string()) if is_text else feature


def _select(shards: Source, ranges: list[range]) -> Source:
    if sum(map(len, ranges)) == length_of(shards):
        return shards
    if len(ranges) == 1:
        return sliced(shards, ranges[0])
    return Selected(shards, Bits.of_ranges(length_of(shards), ranges))


def _raw_feature(field: pa.Field) -> Feature:
    """What reads a column of an unknown feature just as plain TFRecord would."""
    shape = (getattr(field.type, "list_size", None),) if is_list(field.type) else ()
    return Feature(field.name, AS_STORED, leaf_type(field.type), shape)
