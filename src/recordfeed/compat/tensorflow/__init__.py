"""TensorFlow's record readers, writer and parsers, without TensorFlow.

    import recordfeed.compat.tensorflow as tf

Each name is here, and also where TensorFlow has it: under `io`, `errors`, `python_io` or
`compat.v1`.
"""

import sys
from types import SimpleNamespace

from recordfeed.compat.tensorflow import errors, io
from recordfeed.compat.tensorflow._queue import FilenameQueue
from recordfeed.compat.tensorflow._reader import TFRecordReader
from recordfeed.compat.tensorflow._specs import SparseTensorValue, float32, int64, string
from recordfeed.compat.tensorflow.errors import (
    CancelledError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    OutOfRangeError,
    PermissionDeniedError,
)
from recordfeed.compat.tensorflow.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    TFRecordCompressionType,
    TFRecordOptions,
    TFRecordWriter,
    VarLenFeature,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
    tf_record_iterator,
    tf_record_random_reader,
)

python_io = io
compat = SimpleNamespace(v1=sys.modules[__name__])

__all__ = [
    "CancelledError",
    "DataLossError",
    "FailedPreconditionError",
    "FilenameQueue",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "SparseTensorValue",
    "TFRecordCompressionType",
    "TFRecordOptions",
    "TFRecordReader",
    "TFRecordWriter",
    "VarLenFeature",
    "compat",
    "errors",
    "float32",
    "int64",
    "io",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "python_io",
    "string",
    "tf_record_iterator",
    "tf_record_random_reader",
]
