"""Petastorm's Spark side, on real Spark."""

import pickle
from pathlib import Path

import engines
import numpy as np
import pyarrow.parquet as pq
import pytest
from petastorm_data import PACKAGE, assert_small_rows, ids, run_original, schemas, small_row
from pyspark.ml.linalg import Vectors

from recordfeed.compat.petastorm import make_reader
from recordfeed.compat.petastorm.etl.dataset_metadata import materialize_dataset
from recordfeed.compat.petastorm.etl.rowgroup_indexers import SingleFieldIndexer
from recordfeed.compat.petastorm.etl.rowgroup_indexing import build_rowgroup_index
from recordfeed.compat.petastorm.selectors import SingleIndexSelector
from recordfeed.compat.petastorm.spark import SparkDatasetConverter, make_spark_converter
from recordfeed.compat.petastorm.spark_utils import dataset_as_rdd
from recordfeed.compat.petastorm.unischema import dict_to_spark_row

spark = engines.spark
SCHEMA, _ = schemas(PACKAGE, "pyspark.sql.types")


@pytest.fixture(scope="module")
def url(spark, tmp_path_factory):
    url, schema = f"file://{tmp_path_factory.mktemp('store')}", SCHEMA
    # As NumPy times, since Spark takes a datetime with no zone as local.
    rows = [
        {**row, "s_timestamp": np.datetime64(row["s_timestamp"])}
        for row in map(small_row, range(60))
    ]
    with materialize_dataset(spark, url, schema, 1 / 32, use_summary_metadata=True):
        encoded = spark.sparkContext.parallelize(rows, 2).map(
            lambda r: dict_to_spark_row(schema, r)
        )
        frame = spark.createDataFrame(encoded, schema.as_spark_schema())
        frame.write.mode("overwrite").partitionBy("part").parquet(url)
    build_rowgroup_index(url, spark.sparkContext, [SingleFieldIndexer("by_id", "id")])
    return url


def test_what_spark_wrote_reads_back_in_row_groups_of_the_size_asked_for(spark, url):
    assert_small_rows(list(make_reader(url)))
    assert pq.read_metadata(f"{url.removeprefix('file://')}/_metadata").num_row_groups > 6
    assert spark.conf.get("parquet.block.size", None) is None
    assert spark.read.option("mergeSchema", True).parquet(url).count() == 60


def test_the_original_reads_the_store_and_its_index(url):
    program = """
import sys
from petastorm import make_reader
from petastorm.selectors import SingleIndexSelector
selector = SingleIndexSelector("by_id", [41])
print(*(row.id for row in make_reader(sys.argv[1], None, "dummy", rowgroup_selector=selector)))
"""
    ours = ids(make_reader(url, rowgroup_selector=SingleIndexSelector("by_id", [41])))
    assert 41 in ours and len(ours) < 10
    assert list(map(int, run_original("-c", program, url).split())) == ours


def test_a_store_is_an_rdd_of_decoded_rows(spark, url):
    assert_small_rows(dataset_as_rdd(url, spark).collect())
    assert dataset_as_rdd(url, spark, [SCHEMA.id]).first() == (0,)


def test_a_converter_caches_a_frame_once_and_feeds_both_frameworks(spark, tmp_path):
    rows = [(i, i / 2, [i, 0.5], Vectors.dense(i, 1)) for i in map(float, range(10))]
    frame = spark.createDataFrame(rows, ["id", "x", "list", "vector"])
    with pytest.raises(ValueError, match="parentCacheDirUrl"):
        make_spark_converter(frame)
    spark.conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, f"file://{tmp_path}")
    converter = make_spark_converter(frame)
    assert (len(converter), make_spark_converter(frame)) == (10, converter)

    copy = pickle.loads(pickle.dumps(converter))
    with copy.make_torch_dataloader(4, num_epochs=1, shuffle_row_groups=False) as loader:
        batches = list(loader)
    assert [batch["id"].tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert {str(tensor.dtype) for tensor in batches[0].values()} == {"torch.float32"}
    for capacity in (None, 8):
        with copy.make_tf_dataset(4, shuffling_queue_capacity=capacity) as endless:
            assert [batch.vector.shape for batch in endless.take(7)] == [(4, 2)] * 7

    make_spark_converter(converter.cache_dir_url).delete()
    assert Path(converter.file_urls[0].removeprefix("file://")).exists()
    converter.delete()
    assert not list(tmp_path.iterdir())
