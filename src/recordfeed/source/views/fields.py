"""The mapping behind `select(["a/b"])`: struct columns with only some of their fields."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from recordfeed.core.structs import Path, is_path_alone, narrowed
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.fields import FieldDecoders
from recordfeed.source.protocol import Source
from recordfeed.source.views.columns import Edited
from recordfeed.source.views.mapped import Function


class Narrowed(Edited):
    """`kept` has, by column, the paths of the fields that stay. The other columns pass through."""

    def __init__(
        self, parent: Source, decoders: Mapping[str, Decoder], kept: Mapping[str, Sequence[Path]]
    ) -> None:
        super().__init__(parent, None, decoders)
        self._kept = kept

    def schema(self, exact: bool = False) -> pa.Schema:
        schema = self.parent.schema(exact)
        fields = (f.with_type(narrowed(f.type, self._kept.get(f.name, [()]))) for f in schema)
        return pa.schema(fields, schema.metadata)

    def decoders(self) -> Mapping[str, Decoder]:
        lost = {field.name for field in self.schema() if is_path_alone(field.type)}
        found = super().decoders().items()
        return {n: d for n, d in found if n not in lost or isinstance(d, FieldDecoders)}

    def _made_names(self) -> Collection[str]:
        return self._kept

    def reads_fields(self, name: str) -> bool:
        return name in self._kept or self.parent.reads_fields(name)

    def inputs(self, field: pa.Field) -> Sequence[pa.Field]:
        is_direct = field.name not in self._kept or self.parent.reads_fields(field.name)
        return [field if is_direct else self._field(field.name)]

    def function(self, schema: pa.Schema) -> Function:
        return lambda batch: [_as(batch.column(field.name), field.type) for field in schema]

    def describe(self) -> str:
        names = ["/".join((name, *path)) for name, paths in self._kept.items() for path in paths]
        return f"{self.parent.describe()}, fields {names}"


def _as(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else array.cast(kind)
