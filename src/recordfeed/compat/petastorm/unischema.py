"""A store's schema: named fields with a NumPy type, a shape and a codec."""

from __future__ import annotations

import re
from collections import OrderedDict, namedtuple
from collections.abc import Iterable, Mapping, MutableMapping
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.compat.petastorm import spark_types
from recordfeed.compat.petastorm._field import ExtraField, UnischemaField
from recordfeed.compat.petastorm.codecs import ScalarCodec
from recordfeed.core.arrow import is_binary, is_list
from recordfeed.core.warn import warn

__all__ = [
    "Unischema",
    "UnischemaField",
    "dict_to_spark_row",
    "insert_explicit_nulls",
    "match_unischema_fields",
]

_DEFAULT_STORAGE = {
    np.bool_: spark_types.BooleanType,
    np.int8: spark_types.ByteType,
    np.uint8: spark_types.ShortType,
    np.int16: spark_types.ShortType,
    np.uint16: spark_types.IntegerType,
    np.int32: spark_types.IntegerType,
    np.uint32: spark_types.LongType,
    np.int64: spark_types.LongType,
    np.float32: spark_types.FloatType,
    np.float64: spark_types.DoubleType,
    np.str_: spark_types.StringType,
    np.bytes_: spark_types.StringType,
}

# The Arrow types that Petastorm reads from plain Parquet, by themselves or in a list.
_PETASTORMS_TYPES = (
    r"(bool|int\d+|uint8|float|double|string|binary)$|decimal|fixed_size_binary|date|timestamp"
)


class Unischema:
    """Fields in order. Each is also an attribute, unless that name is taken.

    >>> schema = Unischema("Digits", [UnischemaField("label", np.int32, ())])
    >>> schema.label is schema.fields["label"]
    True
    """

    def __init__(self, name: str, fields: Iterable[UnischemaField]) -> None:
        self._name = name
        self._fields = OrderedDict((field.name, field) for field in fields)

    @property
    def fields(self) -> OrderedDict[str, UnischemaField]:
        return self._fields

    def __getattr__(self, name: str) -> UnischemaField:
        fields: Mapping[str, UnischemaField] = vars(self).get("_fields", {})
        if name not in fields:
            raise AttributeError(f"The schema has no field {name!r}. It has {list(fields)}.")
        return fields[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields]

    def __repr__(self) -> str:
        lines = "".join(f"    {field!r},\n" for field in self._fields.values())
        return f"Unischema({self._name!r}, [\n{lines}])"

    def create_schema_view(self, fields: Iterable[UnischemaField | str]) -> Unischema:
        """A schema of the given fields, then of those whose whole name matches a given regex."""
        return Unischema(f"{self._name}_view", resolve_fields(self, fields))

    def make_namedtuple(self, /, **values: Any) -> Any:
        """A row, as readers give it."""
        if values.keys() != self._fields.keys():
            raise TypeError(f"A row has the fields {list(self._fields)}, not {list(values)}.")
        return self._get_namedtuple()._make(values[name] for name in self._fields)

    def make_namedtuple_tf(self, /, *args: Any, **kwargs: Any) -> Any:
        """A row, from values by position or by name."""
        return self._get_namedtuple()(*args, **kwargs)

    def _get_namedtuple(self) -> Any:
        return _row_type(self._name, tuple(self._fields))

    def as_spark_schema(self) -> Any:
        """The `pyspark.sql.types.StructType` of the rows that `dict_to_spark_row` makes."""
        from pyspark.sql.types import StructField, StructType

        return StructType(
            [
                StructField(name, codec_of(field).spark_dtype(), bool(field.nullable))
                for name, field in self._fields.items()
            ]
        )

    @classmethod
    def from_arrow_schema(
        cls, parquet_dataset: Any, omit_unsupported_fields: bool = True
    ) -> Unischema:
        """The schema of plain Parquet, from a `pyarrow.Schema` or anything with one as `.schema`.

        No field is ever omitted: a type that NumPy lacks gives Python objects.
        """
        schema = getattr(parquet_dataset, "schema", parquet_dataset)
        return cls("inferred_schema", map(_inferred, schema))


@cache
def _row_type(schema_name: str, names: tuple[str, ...]) -> Any:
    type_name = re.sub(r"\W|^(?=\d)", "_", f"{schema_name}_view", flags=re.ASCII)
    make: Any = namedtuple  # the names are known only now, which a type checker cannot follow
    row_type = make(type_name, names, rename=True)
    row_type.__reduce__ = lambda row: (_row, (schema_name, names, tuple(row)))
    return row_type


def _row(schema_name: str, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _row_type(schema_name, names)._make(values)


def _inferred(field: pa.Field) -> UnischemaField:
    kind = field.type.value_type if pa.types.is_list(field.type) else field.type
    is_known = re.match(_PETASTORMS_TYPES, str(kind))
    make = UnischemaField if is_known else ExtraField
    return make(field.name, *_numpy_form(field.type), None, field.nullable)


def _numpy_form(kind: pa.DataType) -> tuple[Any, tuple[int | None, ...]]:
    """The NumPy type and the shape of one value."""
    types = pa.types
    if isinstance(kind, pa.FixedShapeTensorType):
        return _numpy_form(kind.value_type)[0], tuple(kind.shape)
    if types.is_dictionary(kind):
        return _numpy_form(kind.value_type)
    if is_list(kind):
        dtype, shape = _numpy_form(kind.value_type)
        return dtype, (getattr(kind, "list_size", None), *shape)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return kind.to_pandas_dtype(), ()
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return np.str_, ()
    if is_binary(kind):
        return np.bytes_, ()
    if types.is_date(kind) or types.is_timestamp(kind):
        return np.datetime64, ()
    if types.is_duration(kind):
        return np.timedelta64, ()
    return Decimal if types.is_decimal(kind) else np.object_, ()


def match_unischema_fields(
    schema: Unischema, field_regex: Iterable[str] | None
) -> list[UnischemaField]:
    """The fields whose whole name matches one of the patterns, in the schema's order."""
    patterns = [field_regex] if isinstance(field_regex, str) else list(field_regex or ())
    exact = set(patterns) & schema.fields.keys()  # a name such as "size (cm)" means itself
    compiled = [re.compile(p) for p in patterns if p not in exact]
    for pattern in compiled:
        begun = list(filter(pattern.match, schema.fields))
        if begun and not any(map(pattern.fullmatch, begun)):
            warn(
                f"{pattern.pattern!r} selects no field, since it must match a whole name. "
                f"Add .* to it to select {begun}.",
                UserWarning,
            )
    return [
        field
        for name, field in schema.fields.items()
        if name in exact or any(pattern.fullmatch(name) for pattern in compiled)
    ]


def resolve_fields(
    schema: Unischema, wanted: Iterable[UnischemaField | str]
) -> list[UnischemaField]:
    """The schema's own fields for a mix of fields and regexes, each once."""
    items = list(wanted)
    if isinstance(wanted, str) or not all(isinstance(f, str | UnischemaField) for f in items):
        raise ValueError(f"Give a list of UnischemaFields and regexes, not {wanted!r}.")
    names = [item.name for item in items if isinstance(item, UnischemaField)]
    check_names(schema, names, "The list of fields")
    matches = match_unischema_fields(schema, [item for item in items if isinstance(item, str)])
    return [schema.fields[name] for name in dict.fromkeys(names + [f.name for f in matches])]


def check_names(schema: Unischema, names: Iterable[str], subject: str) -> None:
    if unknown := [name for name in names if name not in schema.fields]:
        raise ValueError(f"{subject} names {unknown}, but the fields are {list(schema.fields)}.")


def codec_of(field: UnischemaField) -> Any:
    """The field's codec, or the one that a plain scalar gets by default."""
    if field.codec is not None:
        return field.codec
    storage = None if field.shape else _DEFAULT_STORAGE.get(np.dtype(field.numpy_dtype).type)
    if storage is None:
        example = "NdarrayCodec()" if field.shape else "a ScalarCodec"
        raise ValueError(f"Field {field.name!r} cannot be stored without a codec. Use {example}.")
    return ScalarCodec(storage())


def insert_explicit_nulls(unischema: Unischema, row_dict: MutableMapping[str, Any]) -> None:
    """Set each absent nullable field to None, in place. Any other absent field is a ValueError."""
    for name, field in unischema.fields.items():
        if name not in row_dict and not field.nullable:
            raise ValueError(f"The row lacks {name!r}, which is not nullable.")
        row_dict.setdefault(name, None)


def encode_row(schema: Unischema, row: Mapping[str, Any]) -> dict[str, Any]:
    """A row's cells, in the schema's order."""
    values = dict(row)
    check_names(schema, values, "The row")
    insert_explicit_nulls(schema, values)
    cells = {}
    for name, field in schema.fields.items():
        value = values[name]
        if value is None and not field.nullable:
            raise ValueError(f"Field {name!r} is None, but is not nullable.")
        cells[name] = None if value is None else codec_of(field).encode(field, value)
    return cells


def dict_to_spark_row(unischema: Unischema, row_dict: Mapping[str, Any]) -> Any:
    """A `pyspark.Row` of encoded cells, for a DataFrame of `unischema.as_spark_schema()`."""
    from pyspark.sql import Row

    cells = encode_row(unischema, row_dict)
    return Row(*cells)(*cells.values())
