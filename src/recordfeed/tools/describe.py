"""A data set's columns as people want to read them, with what TFDS or Petastorm declares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from recordfeed.dataset.dataset import Dataset
from recordfeed.decoders.base import Decoder
from recordfeed.formats.format import Format
from recordfeed.formats.registry import OPENED
from recordfeed.source import metadata
from recordfeed.source.stream import field_path

if TYPE_CHECKING:
    from recordfeed.tools.stats import FeatureStats


@dataclass(frozen=True)
class Column:
    """`declared` is what the data's own metadata says it holds, such as an image of some shape."""

    name: str
    type: pa.DataType
    declared: str | None = None
    labels: tuple[str, ...] = ()
    has_nulls: bool = False

    @property
    def text(self) -> str:
        return self.declared or type_text(self.type)


@dataclass(frozen=True)
class Description:
    format: Format
    columns: dict[str, Column]
    nested: bool
    title: str
    about: str
    split: str
    splits: dict[str, int]
    labels: dict[str, tuple[str, ...]]  # by the names in statistics, where a field is "a.b"

    def column_of(self, feature: FeatureStats) -> Column:
        """The feature's column; for a field inside a column, one that stands for that field."""
        labels = self.labels.get(feature.name, ())
        return self.columns.get(feature.name) or Column(feature.name, feature.type, labels=labels)

    def as_json(self) -> dict[str, Any]:
        columns = [vars(column) | {"type": str(column.type)} for column in self.columns.values()]
        named = {"name": self.title, "splits": self.splits} if self.title else {}
        return {"format": self.format.name, **named, "columns": columns}


def describe(dataset: Dataset) -> Description:
    """From the exact schema, so this may read all the records."""
    source, schema = dataset._source, dataset._projection(exact=True).schema
    labels, about = metadata.labels(schema), metadata.about(schema) or {}
    nulls = {} if source.nested else source.hints.nulls(schema)
    columns = {
        field.name: Column(
            field.name,
            field.type,
            metadata.declared(field) or _decoded(dataset._decoders.get(field.name)),
            labels.get(field.name, ()),
            nulls.get(field.name, False),
        )
        for field in schema
    }
    title = "/".join(str(about[key]) for key in ("name", "config", "version") if about.get(key))
    return Description(
        OPENED[source.format],
        columns,
        source.nested,
        title,
        about.get("description") or "",
        about.get("split") or "",
        about.get("splits") or {},
        {".".join(field_path(name, schema)): names for name, names in labels.items()},
    )


def type_text(kind: pa.DataType) -> str:
    """Arrow's name for a type, less what only matters in memory: `list<float32>`, `int64[3]`."""
    if pa.types.is_fixed_size_list(kind):
        sizes: list[int] = []
        while pa.types.is_fixed_size_list(kind):
            sizes, kind = [*sizes, kind.list_size], kind.value_type
        return f"{type_text(kind)}{sizes}"
    if pa.types.is_map(kind):
        return f"map<{type_text(kind.key_type)}, {type_text(kind.item_type)}>"
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{field.name}: {type_text(field.type)}' for field in kind)}>"
    if pa.types.is_dictionary(kind):
        return type_text(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return f"list<{type_text(kind.value_type)}>"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return str(kind).removeprefix("large_")


def _decoded(decoder: Decoder | None) -> str | None:
    if decoder is None:
        return None
    facts = (type(decoder).__name__, decoder.dtype, decoder.shape)
    return " ".join(str(fact) for fact in facts if fact is not None)
