"""Spark: a `tfrecord` data source that needs no jar, and an RDD of raw records.

The executors' Python needs recordfeed, and must reach the data by the same paths.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any

from recordfeed.compat.hadoop import FileSplit, TFRecordFileInputFormat
from recordfeed.compat.hadoop._conf import INPUT
from recordfeed.integrations.spark._source import TFRecordDataSource

__all__ = ["TFRecordDataSource", "records_rdd", "register"]


def register(spark: Any) -> None:
    """Make `spark.read.format("tfrecord")` and `df.write.format("tfrecord")` work.

        register(spark)
        df = spark.read.format("tfrecord").option("strings", "auto").load("data/train-*")
        df.write.format("tfrecord").mode("overwrite").option("codec", "gzip").save("out")

    Call it once for each session. No jar is needed.
    """
    # Spark plans in another process, which cannot ask; Spark Connect has no context to ask.
    context = getattr(spark, "sparkContext", None)
    cores = {"_cores": context.defaultParallelism} if context else {}
    spark.dataSource.register(type("TFRecord", (TFRecordDataSource,), cores))


def records_rdd(
    sc: Any, path: str | os.PathLike[str], conf: Mapping[str, Any] | None = None
) -> Any:
    """What `newAPIHadoopFile` gives with Hadoop's input format: an RDD of (bytes, None).

    It has a partition for each split of `compat.hadoop.TFRecordFileInputFormat` under `conf`.
    """
    conf = {**(conf or {}), INPUT + "inputdir": path}
    splits = TFRecordFileInputFormat().get_splits(conf)
    return sc.parallelize(splits, max(len(splits), 1)).flatMap(functools.partial(_pairs, conf))


def _pairs(conf: Mapping[str, Any], split: FileSplit) -> Iterator[tuple[bytes, None]]:
    with TFRecordFileInputFormat().create_record_reader(split, conf) as reader:
        yield from reader
