"""Spells the pickles that Petastorm expects in a store, opcode by opcode.

`pickle.dumps` could do it only with Petastorm and pyspark imported, since it names real classes.
Protocol 3 is the oldest that has bytes.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from recordfeed.formats.petastorm.unischema import Codec, Field, RowGroupIndex, StoreSchema

_PROTOCOL = pickle.PROTO + b"\x03"


class _Code(bytes):
    """Opcodes that leave one value on the stack."""


def pickled_schema(schema: StoreSchema) -> bytes:
    # Petastorm keeps each field twice: in `_fields`, and as an attribute if the name is free.
    fields = {field.name: _field(field) for field in schema.fields}
    attributes = {name: code for name, code in fields.items() if name not in _TAKEN_NAMES}
    ordered = _Code(_call("collections.OrderedDict") + _items(fields))
    state = {**attributes, "_name": schema.name, "_fields": ordered}
    return _document(_instance("petastorm.unischema.Unischema", state=state))


def pickled_indexes(indexes: Iterable[RowGroupIndex]) -> bytes:
    return _document({index.name: _indexer(index) for index in indexes})


_TAKEN_NAMES = {
    *("fields", "create_schema_view", "as_spark_schema", "from_arrow_schema"),
    *("make_namedtuple", "make_namedtuple_tf", "_get_namedtuple"),
}


def _field(field: Field) -> _Code:
    suffix = "_" if field.dtype in ("bool", "str", "bytes", "object") else ""
    dtype = "decimal.Decimal" if field.dtype == "decimal" else f"numpy.{field.dtype}{suffix}"
    codec = field.codec and _codec(field.codec)
    parts = field.name, _name(dtype), field.shape, codec, field.nullable
    return _instance("petastorm.unischema.UnischemaField", *parts)


def _codec(codec: Codec) -> _Code:
    state: dict[str, Any] = {}
    if codec.kind == "scalar":
        name, state = "Scalar", {"_spark_type": _spark_type(codec)}
    elif codec.kind == "image":
        name = "CompressedImage"
        state = {"_image_codec": f".{codec.image_format}", "_quality": codec.quality}
    else:
        name = "Ndarray" if codec.kind == "ndarray" else "CompressedNdarray"
    return _instance(f"petastorm.codecs.{name}Codec", state=state)


def _spark_type(codec: Codec) -> _Code:
    state: dict[str, Any] = {}
    if codec.spark_type == "DecimalType":
        state = {"precision": codec.precision, "scale": codec.scale, "hasPrecisionInfo": True}
    elif codec.spark_type == "StringType":
        state = {"collation": "UTF8_BINARY"}  # Spark 4 needs it, and older ones ignore it
    return _instance(f"pyspark.sql.types.{codec.spark_type}", state=state)


def _indexer(index: RowGroupIndex) -> _Code:
    if index.kind == "not_null":
        name, data = "FieldNotNullIndexer", _value(index.groups.get(None, frozenset()))
    else:
        name = "SingleFieldIndexer"
        data = _call("collections.defaultdict", _name("builtins.set")) + _items(index.groups)
    state = {"_index_name": index.name, "_column_name": index.column, "_index_data": _Code(data)}
    return _instance(f"petastorm.etl.rowgroup_indexers.{name}", state=state)


def _time(value: np.datetime64[Any] | np.timedelta64[Any]) -> bytes:
    unit, step = np.datetime_data(value.dtype)
    state = 4, "<", None, None, None, -1, -1, 0, (None, (unit.encode(), step, 1, 1))
    dtype = _call("numpy.dtype", f"{value.dtype.kind}8", False, True) + _value(state) + pickle.BUILD
    raw = struct.pack("<q", value.astype(np.int64))
    return _call("numpy.core.multiarray.scalar", _Code(dtype), raw)


def _document(root: Any) -> bytes:
    return _PROTOCOL + _value(root) + pickle.STOP


def _name(dotted: str) -> _Code:
    module, _, name = dotted.rpartition(".")
    return _Code(pickle.GLOBAL + f"{module}\n{name}\n".encode())


def _call(dotted: str, *args: Any) -> bytes:
    return _name(dotted) + _value(args) + pickle.REDUCE


def _instance(dotted: str, *args: Any, state: Mapping[str, Any] | None = None) -> _Code:
    build = _value(state) + pickle.BUILD if state else b""
    return _Code(_name(dotted) + _value(args) + pickle.NEWOBJ + build)


def _items(mapping: Mapping[Any, Any]) -> bytes:
    return _marked((part for item in mapping.items() for part in item), pickle.SETITEMS)


def _marked(values: Iterable[Any], opcode: bytes) -> bytes:
    return pickle.MARK + b"".join(map(_value, values)) + opcode


def _sized(opcode: bytes, data: bytes) -> bytes:
    return opcode + struct.pack("<I", len(data)) + data


def _value(value: Any) -> bytes:
    match value:
        case _Code():
            return value
        case np.datetime64() | np.timedelta64():
            return _time(value)
        case np.generic():  # the Python value is equal and hashes alike
            return _value(value.item())
        case None | bool() | int() | float():
            return pickle.dumps(value, 3).removeprefix(_PROTOCOL).removesuffix(pickle.STOP)
        case str():
            return _sized(pickle.BINUNICODE, value.encode())
        case bytes():
            return _sized(pickle.BINBYTES, value)
        case Decimal():
            return _call("decimal.Decimal", str(value))
        case tuple():
            return _marked(value, pickle.TUPLE)
        case frozenset():
            members = pickle.EMPTY_LIST + _marked(sorted(value), pickle.APPENDS)
            return _call("builtins.set", _Code(members))
        case dict():
            return pickle.EMPTY_DICT + _items(value)
    raise ValueError(f"A store's metadata cannot hold the {type(value).__name__} {value!r}.")
