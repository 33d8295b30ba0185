"""The types that `ScalarCodec` takes, for programs that have no pyspark.

    from recordfeed.compat.petastorm.spark_types import IntegerType  # was: pyspark.sql.types

pyspark's own classes work wherever these do.
"""

from __future__ import annotations

from dataclasses import dataclass

__all__ = [
    "BinaryType",
    "BooleanType",
    "ByteType",
    "DataType",
    "DateType",
    "DecimalType",
    "DoubleType",
    "FloatType",
    "IntegerType",
    "LongType",
    "ShortType",
    "StringType",
    "TimestampNTZType",
    "TimestampType",
]


@dataclass(frozen=True)
class DataType:
    """How a scalar is stored."""


class BooleanType(DataType):
    """True or false."""


class ByteType(DataType):
    """A signed integer of 8 bits."""


class ShortType(DataType):
    """A signed integer of 16 bits."""


class IntegerType(DataType):
    """A signed integer of 32 bits."""


class LongType(DataType):
    """A signed integer of 64 bits."""


class FloatType(DataType):
    """A float of 32 bits."""


class DoubleType(DataType):
    """A float of 64 bits."""


class StringType(DataType):
    """UTF-8 text."""


class BinaryType(DataType):
    """Bytes."""


class DateType(DataType):
    """A day."""


class TimestampType(DataType):
    """An instant, to the microsecond. A value with no time zone is taken as UTC."""


class TimestampNTZType(DataType):
    """A date and time with no time zone, to the microsecond."""


@dataclass(frozen=True)
class DecimalType(DataType):
    """A decimal of `precision` digits, `scale` of them after the point."""

    precision: int = 10
    scale: int = 0
