"""The mapping that adds a column with one number in every record."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from recordfeed.decoders.base import Decoder
from recordfeed.source.protocol import Source
from recordfeed.source.views.base import View
from recordfeed.source.views.mapped import Function, Mapped


class WithConstant(Mapped):
    """The parent's columns and then `name`, which hides any of the parent's by that name."""

    def __init__(self, parent: Source, name: str, value: int) -> None:
        super().__init__(parent)
        self.field, self._value = pa.field(name, pa.int32()), value
        if isinstance(parent, View):
            self.found_nulls = parent.found_nulls

    def over(self, parent: Source) -> Source:
        return WithConstant(parent, self.field.name, self._value)

    def schema(self, exact: bool = False) -> pa.Schema:
        stored = self.parent.schema(exact)
        return pa.schema([*filter(self.inputs, stored), self.field], stored.metadata)

    def inputs(self, field: pa.Field) -> list[pa.Field]:
        return [] if field.name == self.field.name else [field]

    def decoders(self) -> Mapping[str, Decoder]:
        return self.parent.hints.decoders()

    def function(self, schema: pa.Schema) -> Function:
        def columns(batch: pa.RecordBatch) -> list[pa.Array]:
            values = pa.py_buffer(np.full(len(batch), self._value, np.int32))
            constant = pa.Array.from_buffers(self.field.type, len(batch), [None, values])
            return [batch[field.name] if self.inputs(field) else constant for field in schema]

        return columns
