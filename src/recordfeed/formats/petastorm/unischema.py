"""Inert descriptions of what a Petastorm store pickles: its schema and its row-group indexes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from recordfeed.decoders.base import Decoder
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.npy import NpyArray
from recordfeed.formats.petastorm.pickles import (
    Name,
    Node,
    Refused,
    attributes,
    node,
    pairs,
    read_pickle,
    text,
)

MAX_SCHEMA_BYTES = 8 << 20
MAX_INDEX_BYTES = 96 << 20
_MAX_FIELDS = 100_000
_MAX_INDEXES = 1000

_NUMPY_NAMES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
    *("bool", "datetime64", "timedelta64"),
]
_DTYPES = {f"numpy.{name}": name for name in _NUMPY_NAMES} | {
    "numpy.bool_": "bool", "numpy.longlong": "int64", "numpy.ulonglong": "uint64",
    "numpy.str_": "str", "numpy.unicode_": "str", "numpy.bytes_": "bytes",
    "numpy.string_": "bytes", "numpy.object_": "object", "decimal.Decimal": "decimal",
    "builtins.bool": "bool", "builtins.int": "int64", "builtins.float": "float64",
    "builtins.str": "str", "builtins.unicode": "str", "builtins.bytes": "bytes",
}  # fmt: skip
_SPARK_TYPES = [
    f"pyspark.sql.types.{name}Type"
    for name in (
        *("Boolean", "Byte", "Short", "Integer", "Long", "Float", "Double", "String", "Binary"),
        *("Decimal", "Date", "Timestamp", "TimestampNTZ"),
    )
]
_SCALAR, _NDARRAY, _COMPRESSED, _IMAGE = _CODECS = [
    f"petastorm.codecs.{name}Codec"
    for name in ("Scalar", "Ndarray", "CompressedNdarray", "CompressedImage")
]
_SCHEMA, _FIELD = "petastorm.unischema.Unischema", "petastorm.unischema.UnischemaField"
_SINGLE_FIELD = "petastorm.etl.rowgroup_indexers.SingleFieldIndexer"
_NOT_NULL = "petastorm.etl.rowgroup_indexers.FieldNotNullIndexer"
_NUMPY_SCALAR = "numpy._core.multiarray.scalar"
_SHARED_NAMES = {"copyreg._reconstructor", "builtins.object", "numpy.dtype", "decimal.Decimal"}
SCHEMA_NAMES = frozenset({
    *_SHARED_NAMES, *_DTYPES, *_SPARK_TYPES, *_CODECS, _SCHEMA, _FIELD,
    "builtins.tuple", "collections.OrderedDict", "pyspark.serializers._restore",
})  # fmt: skip
INDEX_NAMES = frozenset({
    *_SHARED_NAMES, _SINGLE_FIELD, _NOT_NULL, _NUMPY_SCALAR,
    "builtins.set", "collections.defaultdict", "_codecs.encode", "numpy.datetime64",
})  # fmt: skip
_TYPE_CODE = re.compile(r"[<>|=](b1|[iu][1248]|f[248]|c8|c16|[SU]\d{1,5}|[Mm]8(\[[A-Za-z]+\])?)")


@dataclass(frozen=True)
class Codec:
    """How a field's cells are stored. `spark_type` is a class name, such as "LongType"."""

    kind: Literal["scalar", "ndarray", "compressed_ndarray", "image"]
    spark_type: str | None = None
    precision: int | None = None
    scale: int | None = None
    image_format: str = "png"
    quality: int = 80


@dataclass(frozen=True)
class Field:
    """One field. `dtype` is NumPy's name for it, or "decimal"; None in `shape` is variable."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    codec: Codec | None
    nullable: bool

    @property
    def numpy_type(self) -> type:
        return Decimal if self.dtype == "decimal" else np.dtype(self.dtype).type

    @property
    def is_encoded(self) -> bool:
        return self.codec is not None and self.codec.kind != "scalar"

    @property
    def is_number(self) -> bool:
        return self.dtype.startswith(("bool", "int", "uint", "float"))

    def decoder(self) -> Decoder | None:
        """What turns a stored cell into an array; None if the column is native."""
        if self.codec is None or not self.is_encoded:
            return None
        dtype = self.dtype if self.is_number else None
        if self.codec.kind == "image":
            # OpenCV writes 16 bits to a JPEG by saturating them, which no rescaling undoes.
            exact = dtype == "uint8" or (dtype == "uint16" and self.codec.image_format == "png")
            is_picture = len(self.shape) == 2 or self.shape[2:] in ((1,), (3,), (4,), (None,))
            return Image(dtype=dtype if exact else None, shape=self.shape if is_picture else None)
        is_text = self.dtype in ("str", "bytes")  # whose width differs from cell to cell
        return NpyArray(dtype=dtype, shape=self.shape, stack=False if is_text else None)


@dataclass(frozen=True)
class StoreSchema:
    name: str
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class RowGroupIndex:
    """The row groups that hold each value of a column. A not-null index has the one key None."""

    name: str
    column: str
    kind: Literal["single_field", "not_null"]
    groups: Mapping[Any, frozenset[int]]


def read_schema(pickled: bytes) -> StoreSchema:
    """The schema in a pickled Unischema of any version. Raises `Refused` for anything else."""
    root = node(read_pickle(pickled, SCHEMA_NAMES, MAX_SCHEMA_BYTES), _SCHEMA)
    state = attributes(root, _MAX_FIELDS)
    fields: dict[str, Field] = {}
    for _, value in pairs(state.get("_fields")):
        field = _field(value)
        if fields.setdefault(field.name, field) is not field:
            raise Refused("has two fields of one name")
    return StoreSchema(text(state.get("_name")), tuple(fields.values()))


def _field(value: Any) -> Field:
    args = node(value, _FIELD).args
    if len(args) != 5:
        raise Refused("has a field that lacks its five parts")
    name, dtype, shape, codec, nullable = args
    return Field(text(name), _dtype(dtype), _shape(shape), _codec(codec), bool(nullable))


def _dtype(value: Any) -> str:
    if isinstance(value, Name) and value.dotted in _DTYPES:
        return _DTYPES[value.dotted]
    return _DTYPES[f"numpy.{_numpy_dtype(value).type.__name__}"]


def _numpy_dtype(value: Any) -> np.dtype[Any]:
    """A plain dtype, from its type code, byte order and time unit alone."""
    call = node(value, "numpy.dtype")
    try:
        code = text(call.state[1]) + text(call.args[0])
        if code[1:] in ("M8", "m8") and (unit := text(call.state[8][1][0])) != "generic":
            code += f"[{unit}]"
        if _TYPE_CODE.fullmatch(code):
            return np.dtype(code)
    except (TypeError, IndexError):
        pass
    raise Refused("has a NumPy dtype that is not a number, a string or a time")


def _shape(value: Any) -> tuple[int | None, ...]:
    sizes = (
        value if isinstance(value, tuple) else () if value is None else node(value, "list").items
    )
    if len(sizes) > 64:
        raise Refused("has a shape of more than 64 dimensions")
    return tuple(None if size is None or _integer(size) < 0 else int(size) for size in sizes)


def _integer(value: Any) -> int:
    if not isinstance(value, int):
        raise Refused("has something else where a whole number belongs")
    return value


def _codec(value: Any) -> Codec | None:
    if value is None:
        return None
    codec = node(value, *_CODECS)
    state = attributes(codec)
    if codec.kind == _IMAGE:
        image_format = text(state.get("_image_codec")).lstrip(".")
        return Codec(
            "image", image_format=image_format, quality=_integer(state.get("_quality", 80))
        )
    if codec.kind != _SCALAR:
        return Codec("ndarray" if codec.kind == _NDARRAY else "compressed_ndarray")
    spark = node(state.get("_spark_type"), *_SPARK_TYPES)
    name = spark.kind.rpartition(".")[2]
    if name != "DecimalType":
        return Codec("scalar", name)
    digits = attributes(spark)
    return Codec("scalar", name, _integer(digits.get("precision")), _integer(digits.get("scale")))


def read_indexes(pickled: bytes) -> dict[str, RowGroupIndex]:
    """The pickled row-group indexes, by name. Raises `Refused` for anything else."""
    entries = pairs(read_pickle(pickled, INDEX_NAMES, MAX_INDEX_BYTES))
    if len(entries) > _MAX_INDEXES:
        raise Refused(f"holds more than {_MAX_INDEXES} indexes")
    reader = _IndexReader(len(pickled))
    return {text(name): reader.index(text(name), value) for name, value in entries}


class _IndexReader:
    """Counts its work: by referring to one value many times, a pickle could square it."""

    def __init__(self, size: int) -> None:
        self._budget = 16 * size + (1 << 20)

    def _spend(self, work: int) -> None:
        self._budget -= work
        if self._budget < 0:
            raise Refused("unfolds to far more than its size")

    def index(self, name: str, value: Any) -> RowGroupIndex:
        indexer = node(value, _SINGLE_FIELD, _NOT_NULL)
        state = attributes(indexer)
        column, data = text(state.get("_column_name")), state.get("_index_data")
        if indexer.kind == _NOT_NULL:
            return RowGroupIndex(name, column, "not_null", {None: self._groups(data)})
        groups = {self._key(key): self._groups(numbers) for key, numbers in pairs(data)}
        return RowGroupIndex(name, column, "single_field", groups)

    def _groups(self, value: Any) -> frozenset[int]:
        numbers = node(value, "set", "builtins.set")
        items = node(numbers.args[0], "list").items if numbers.args else numbers.items
        self._spend(64 + len(items))
        return frozenset(map(_integer, items))

    def _key(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | str | bytes):
            return value
        call = node(value, _NUMPY_SCALAR, "decimal.Decimal", "numpy.datetime64", "_codecs.encode")
        try:
            key = self._constructed(call)
            hash(key)
        except Refused:
            raise
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            raise Refused("has an indexed value that is damaged") from error
        return key

    def _constructed(self, call: Node) -> Any:
        if call.kind == "_codecs.encode":
            return self._bytes(call)
        if call.kind == "decimal.Decimal":
            self._spend(len(digits := text(call.args[0])))
            return Decimal(digits)
        if call.kind == "numpy.datetime64":
            return np.datetime64(text(call.args[0]))
        dtype, raw = _numpy_dtype(call.args[0]), self._bytes(call.args[1])
        if dtype.kind == "U":  # NumPy would not check the code points
            return np.str_(raw.decode("utf-32-be" if dtype.str[0] == ">" else "utf-32-le"))
        return np.bytes_(raw) if dtype.kind == "S" else np.frombuffer(raw, dtype, 1)[0]

    def _bytes(self, value: Any) -> bytes:
        if not isinstance(value, bytes):
            value = text(node(value, "_codecs.encode")).encode("latin-1")
        self._spend(len(value))
        return bytes(value)
