"""How the values of a field are stored in Parquet cells."""

from __future__ import annotations

import datetime
import io
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from recordfeed.compat.petastorm import spark_types
from recordfeed.compat.petastorm._field import UnischemaField
from recordfeed.core.arrays import as_bytes
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.npy import load_array

__all__ = [
    "CompressedImageCodec",
    "CompressedNdarrayCodec",
    "DataframeColumnCodec",
    "NdarrayCodec",
    "ScalarCodec",
]

_INTEGER_TYPES = ("ByteType", "ShortType", "IntegerType", "LongType")
_JPEG = ("jpeg", "jpg", "jpe")


class DataframeColumnCodec(ABC):
    """The base of all codecs."""

    @abstractmethod
    def encode(self, unischema_field: UnischemaField, value: Any) -> Any:
        """The cell that stores `value`."""

    @abstractmethod
    def decode(self, unischema_field: UnischemaField, value: Any) -> Any:
        """The value that a cell stores."""

    def spark_dtype(self) -> Any:
        """The cell's type, as a pyspark object."""
        from pyspark.sql.types import BinaryType

        return BinaryType()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class ScalarCodec(DataframeColumnCodec):
    """A native Parquet column. `spark_type` comes from `pyspark.sql.types` or `spark_types`."""

    def __init__(self, spark_type: Any) -> None:
        if isinstance(spark_type, type):
            raise TypeError(f"ScalarCodec takes an instance: write {spark_type.__name__}().")
        self._spark_type = spark_type

    def encode(self, unischema_field: UnischemaField, value: Any) -> Any:
        field, kind = unischema_field, type(self._spark_type).__name__
        if field.shape:
            raise ValueError(f"Field {field.name!r} has a shape: use NdarrayCodec, or shape ().")
        if isinstance(value, np.ndarray) and not value.shape:
            value = value[()]
        if hasattr(value, "__len__") and not isinstance(value, str | bytes | bytearray):
            raise TypeError(f"Field {field.name!r} takes a scalar, not a {type(value).__name__}.")
        if kind in _INTEGER_TYPES:
            return _integer(field, value)
        if kind in ("FloatType", "DoubleType"):
            return float(value)
        if kind == "BooleanType":
            return bool(value)
        if kind == "StringType":
            return _text(field, value)
        if isinstance(value, np.datetime64):
            return _moment(field, value, kind)
        return value.item() if isinstance(value, np.generic) else value

    def decode(self, unischema_field: UnischemaField, value: Any) -> Any:
        dtype = unischema_field.numpy_dtype
        return (dtype.type if isinstance(dtype, np.dtype) else dtype)(value)

    def spark_dtype(self) -> Any:
        if not isinstance(self._spark_type, spark_types.DataType):
            return self._spark_type
        from pyspark.sql import types

        return getattr(types, type(self._spark_type).__name__)(**vars(self._spark_type))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._spark_type!r})"


class NdarrayCodec(DataframeColumnCodec):
    """An array in NumPy's `.npy` format. Object arrays, which need pickle, are refused."""

    def encode(self, unischema_field: UnischemaField, value: Any) -> bytes:
        _check_array(unischema_field, value)
        cell = io.BytesIO()
        np.save(cell, value, allow_pickle=False)
        return cell.getvalue()

    def decode(self, unischema_field: UnischemaField, value: Any) -> Any:
        return load_array(as_bytes(value))


class CompressedNdarrayCodec(DataframeColumnCodec):
    """An array in NumPy's deflated `.npz` format."""

    def encode(self, unischema_field: UnischemaField, value: Any) -> bytes:
        _check_array(unischema_field, value)
        cell = io.BytesIO()
        np.savez_compressed(cell, arr=value)
        return cell.getvalue()

    def decode(self, unischema_field: UnischemaField, value: Any) -> Any:
        return load_array(as_bytes(value))


class CompressedImageCodec(DataframeColumnCodec):
    """A grey (H, W) or RGB (H, W, 3) array as an image file. `quality` applies to JPEG.

    PNG keeps uint8 and uint16 exactly. Other formats ("jpeg", "bmp", "tiff", "webp") take uint8.
    """

    def __init__(self, image_codec: str = "png", quality: int = 80) -> None:
        self._format = image_codec
        self._quality = quality

    @property
    def image_codec(self) -> str:
        return self._format

    def encode(self, unischema_field: UnischemaField, value: Any) -> bytes:
        name, kind = unischema_field.name, self._format.lower()
        _check_array(unischema_field, value)
        if value.ndim < 2 or value.shape[2:] not in ((), (3,)):
            raise ValueError(f"Field {name!r}: an image is (H, W) or (H, W, 3), not {value.shape}.")
        if value.dtype != np.uint8 and (kind, value.dtype) != ("png", np.uint16):
            raise ValueError(f"Field {name!r}: {kind} cannot hold {value.dtype}. Use NdarrayCodec.")
        return _image_file(np.ascontiguousarray(value), kind, self._quality)

    def decode(self, unischema_field: UnischemaField, value: Any) -> Any:
        return Image()(value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._format!r}, {self._quality})"


def _image_file(pixels: np.ndarray[Any, Any], kind: str, quality: int) -> bytes:
    import imagecodecs

    if kind == "png":
        return bytes(imagecodecs.png_encode(pixels))
    if kind in _JPEG:
        return bytes(imagecodecs.jpeg8_encode(pixels, level=quality))
    import PIL.Image

    pillow_format = PIL.Image.registered_extensions().get(f".{kind}")
    if pillow_format is None:
        raise ValueError(f'{kind!r} is not an image format. Use "png" or "jpeg".')
    cell = io.BytesIO()
    PIL.Image.fromarray(pixels).save(cell, pillow_format, lossless=True)
    return cell.getvalue()


def _check_array(field: UnischemaField, value: Any) -> None:
    wanted = np.dtype(field.numpy_dtype)
    if not isinstance(value, np.ndarray):
        raise ValueError(f"Field {field.name!r} takes a NumPy array, not {type(value).__name__}.")
    if value.dtype.hasobject:
        raise ValueError(f"Field {field.name!r}: an object array needs pickle, so is not stored.")
    if value.dtype.type is not wanted.type and value.dtype != wanted:
        raise ValueError(f"Field {field.name!r} takes {wanted.name}, not {value.dtype}.")
    sizes = zip(field.shape, value.shape, strict=False)
    if value.ndim != len(field.shape) or any(want and want != size for want, size in sizes):
        raise ValueError(f"Field {field.name!r} takes shape {field.shape}, not {value.shape}.")


def _integer(field: UnischemaField, value: Any) -> int:
    whole, dtype = int(value), np.dtype(field.numpy_dtype)
    if not isinstance(value, str | bytes) and value != whole:
        raise ValueError(f"Field {field.name!r} takes whole numbers, not {value}.")
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max:
        raise ValueError(f"Field {field.name!r} is {dtype}, which cannot hold {whole}.")
    return whole


def _text(field: UnischemaField, value: Any) -> str:
    if isinstance(value, bytes) and value.isascii():  # as a np.bytes_ field is read back
        return value.decode()
    if not isinstance(value, str):
        raise ValueError(
            f"Field {field.name!r} takes a string, not {type(value).__name__}. "
            "For arbitrary bytes use ScalarCodec(BinaryType())."
        )
    return str(value)


def _moment(field: UnischemaField, value: np.datetime64[Any], kind: str) -> Any:
    stored = value.astype("datetime64[D]" if kind == "DateType" else "datetime64[us]")
    if stored != value:
        raise ValueError(f"Field {field.name!r} is a {kind}, which cannot hold {value}.")
    moment = stored.item()
    # Spark would take a time with no zone as local, and NumPy's are UTC.
    return moment.replace(tzinfo=datetime.UTC) if kind == "TimestampType" else moment
