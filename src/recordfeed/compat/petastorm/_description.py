"""Between a Unischema and the inert description of a store that the Parquet format works from."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np

from recordfeed.compat.petastorm import codecs, spark_types
from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField
from recordfeed.formats.petastorm.unischema import Codec, Field, StoreSchema

_OWN_CODECS = (
    codecs.ScalarCodec,
    codecs.NdarrayCodec,
    codecs.CompressedNdarrayCodec,
    codecs.CompressedImageCodec,
)


def has_custom_codec(field: UnischemaField) -> bool:
    return field.codec is not None and type(field.codec) not in _OWN_CODECS


def is_encoded(field: UnischemaField) -> bool:
    """Whether the field's cells are something else than its values."""
    return field.codec is not None and type(field.codec) is not codecs.ScalarCodec


def describe(schema: Unischema) -> StoreSchema:
    return StoreSchema(schema._name, tuple(map(_describe_field, schema.fields.values())))


def _describe_field(field: UnischemaField) -> Field:
    shape = tuple(None if size is None else int(size) for size in field.shape or ())
    if has_custom_codec(field):  # its cells are to come as they are stored
        return Field(field.name, "object", shape, None, bool(field.nullable))
    dtype = "decimal" if field.numpy_dtype is Decimal else _dtype_name(np.dtype(field.numpy_dtype))
    return Field(field.name, dtype, shape, describe_codec(field.codec), bool(field.nullable))


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.kind in "iu" else dtype.type.__name__.rstrip("_")


def describe_codec(codec: Any) -> Codec | None:
    if isinstance(codec, codecs.ScalarCodec):
        stored = codec._spark_type
        digits = getattr(stored, "precision", None), getattr(stored, "scale", None)
        return Codec("scalar", type(stored).__name__, *digits)
    if isinstance(codec, codecs.CompressedImageCodec):
        return Codec("image", image_format=codec.image_codec, quality=codec._quality)
    if isinstance(codec, codecs.CompressedNdarrayCodec):
        return Codec("compressed_ndarray")
    return None if codec is None else Codec("ndarray")


def unischema_of(schema: StoreSchema) -> Unischema:
    fields = [
        UnischemaField(f.name, f.numpy_type, f.shape, f.codec and _codec_of(f.codec), f.nullable)
        for f in schema.fields
    ]
    return Unischema(schema.name, fields)


def _codec_of(codec: Codec) -> codecs.DataframeColumnCodec:
    if codec.kind == "scalar":
        digits = () if codec.precision is None else (codec.precision, codec.scale)
        return codecs.ScalarCodec(getattr(spark_types, str(codec.spark_type))(*digits))
    if codec.kind == "image":
        return codecs.CompressedImageCodec(codec.image_format, codec.quality)
    return codecs.NdarrayCodec() if codec.kind == "ndarray" else codecs.CompressedNdarrayCodec()
