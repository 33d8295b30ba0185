"""Copies a folder's `in` to its `out` on two executors, with a task that fails once, part way."""

import os
import sys
import time
from glob import glob

from engines import start_spark
from pyspark import TaskContext

from recordfeed.integrations.spark import register

folder = sys.argv[1]


def flaky(batches):
    task = TaskContext.get()
    yield from batches
    if (task.partitionId(), task.attemptNumber()) == (1, 0):
        for _ in range(600):
            if begun := glob(f"{folder}/out/_temporary-*/.1-*"):
                os.link(begun[0], f"{folder}/partial")
                break
            time.sleep(0.1)
        raise OSError("This attempt fails.")


spark = start_spark("local-cluster[2,1,1024]")
register(spark)
size = os.path.getsize(f"{folder}/in") // 2 + 1
df = spark.read.load(f"{folder}/in", "tfrecord", partitionBytes=size)
df.mapInArrow(flaky, df.schema).write.save(f"{folder}/out", "tfrecord", "append")
spark.stop()
