"""Read, check and feed TFRecord and Parquet training data without TensorFlow."""

from recordfeed.core.damage import Damage
from recordfeed.core.errors import (
    CorruptRecordError,
    DataWarning,
    DecodeError,
    Error,
    FormatError,
    SchemaError,
    StateError,
)

__all__ = [
    "CorruptRecordError",
    "Damage",
    "DataWarning",
    "DecodeError",
    "Error",
    "FormatError",
    "SchemaError",
    "StateError",
]
