"""Read, check and feed TFRecord and Parquet training data without TensorFlow.

import recordfeed as rf

for batch in rf.open("data/train-*").feed(256, shuffle=True): ...
"""

from recordfeed.collate.ragged import Pad, Ragged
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
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.mix import Mix, mix
from recordfeed.dataset.open import open
from recordfeed.dataset.write import Writer, Written, write
from recordfeed.decoders.base import Apply, Decoder
from recordfeed.decoders.image.crops import CenterCrop, RandomCrop
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.npy import NpyArray
from recordfeed.decoders.raw import RawArray
from recordfeed.decoders.tensor import SerializedTensor
from recordfeed.feed.feed import Feed
from recordfeed.feed.stats import FeedStats
from recordfeed.formats.tfrecord.reader import RecordReader, parse_example

__version__ = "0.1.0"

__all__ = [
    "Apply",
    "CenterCrop",
    "CorruptRecordError",
    "Damage",
    "DataWarning",
    "Dataset",
    "DecodeError",
    "Decoder",
    "Error",
    "Feed",
    "FeedStats",
    "FormatError",
    "Image",
    "Mix",
    "NpyArray",
    "Pad",
    "Ragged",
    "RandomCrop",
    "RawArray",
    "RecordReader",
    "SchemaError",
    "SerializedTensor",
    "StateError",
    "Writer",
    "Written",
    "mix",
    "open",
    "parse_example",
    "write",
]
