"""The names that TensorFlow has under `tf.io`."""

from recordfeed.compat.tensorflow._iterator import tf_record_iterator, tf_record_random_reader
from recordfeed.compat.tensorflow._options import TFRecordCompressionType, TFRecordOptions
from recordfeed.compat.tensorflow._parsing import (
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from recordfeed.compat.tensorflow._specs import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)
from recordfeed.compat.tensorflow._writer import TFRecordWriter

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "TFRecordCompressionType",
    "TFRecordOptions",
    "TFRecordWriter",
    "VarLenFeature",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "tf_record_iterator",
    "tf_record_random_reader",
]
