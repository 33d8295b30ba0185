"""Petastorm's API on recordfeed, with no Spark and no unpickling. Change the import:

from recordfeed.compat.petastorm import make_reader  # was: from petastorm import make_reader
"""

from recordfeed.compat.petastorm.errors import NoDataAvailableError
from recordfeed.compat.petastorm.reader import make_batch_reader, make_reader
from recordfeed.compat.petastorm.transform import TransformSpec

__all__ = ["NoDataAvailableError", "TransformSpec", "make_batch_reader", "make_reader"]
