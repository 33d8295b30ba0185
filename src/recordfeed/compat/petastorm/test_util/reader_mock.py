"""A reader with no files behind it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Self

import numpy as np

from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField

__all__ = ["ReaderMock", "schema_data_generator_example"]

_VARYING_SIZE = 10


class ReaderMock:
    """Endless rows, each made from the dict that `schema_data_generator(schema)` returns."""

    batched_output = False

    def __init__(
        self,
        schema: Unischema,
        schema_data_generator: Callable[[Unischema], Mapping[str, Any]],
        ngram: None = None,
    ) -> None:
        if ngram is not None:
            raise ValueError("A ReaderMock gives rows, and cannot take an NGram.")
        self.schema, self.schema_data_generator, self.ngram = schema, schema_data_generator, None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.fetch()

    next = __next__

    def fetch(self) -> Any:
        return self.schema.make_namedtuple(**self.schema_data_generator(self.schema))

    def stop(self) -> None:
        """There is nothing to stop."""

    def join(self) -> None:
        """There is nothing to wait for."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


def schema_data_generator_example(schema: Unischema) -> dict[str, Any]:
    """A row of zeros, in which each axis that varies has ten entries."""
    return {name: _zeros(field) for name, field in schema.fields.items()}


def _zeros(field: UnischemaField) -> Any:
    if field.numpy_dtype is Decimal:
        return Decimal("0.0")
    shape = [_VARYING_SIZE if size is None else size for size in field.shape]
    return np.zeros(shape, field.numpy_dtype)
