"""From a Spark DataFrame to TensorFlow or PyTorch."""

from recordfeed.compat.petastorm.spark.spark_dataset_converter import (
    SparkDatasetConverter,
    make_spark_converter,
)

__all__ = ["SparkDatasetConverter", "make_spark_converter"]
