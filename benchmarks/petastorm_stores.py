"""Two Petastorm stores: `small`, with every type and codec, and `bench`, for timing.

The rows need only NumPy, so any environment can import this file for the expected values. Run as
a script, it writes the stores with the original Petastorm, through local Spark:

    .venv-petastorm/bin/python benchmarks/petastorm_stores.py OUT_DIR [small] [bench]
"""

import datetime
import importlib
import os
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np

SMALL_ROWS, BENCH_ROWS = 60, 20_000
ARRAY_TYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "complex64"),
]


def small_row(i):
    r = np.random.RandomState(i)
    flat = np.empty((16, 24, 3), np.uint8)
    flat[:] = (250, 120, i)  # mostly red, so a channel swap shows
    null = i % 4 == 0
    noon = datetime.datetime(2020, 1, 1, 12, 0, 0, 123456)
    row = {
        "id": np.int64(i),
        "part": f"p_{i % 3}",
        "s_bool": bool(i % 2),
        "s_int8": np.int8(i - 30),
        "s_uint8": np.uint8(255 - i),
        "s_int16": np.int16(-i),
        "s_uint16": np.uint16(65535 - i),
        "s_int32": np.int32(i * 1000),
        "s_uint32": np.uint32(2**32 - 1 - i),
        "s_float32": np.float32(i / 3),
        "s_float64": np.float64(i / 7),
        "s_str": f"r\u00e9cord {i}",
        "s_bytes": f"ascii {i}",
        "s_decimal": Decimal(i) / Decimal(8),
        "s_date": datetime.date(2020, 1, 1) + datetime.timedelta(days=i),
        "s_timestamp": noon + datetime.timedelta(seconds=i),
        "no_codec_int32": np.int32(i),
        "no_codec_str": f"n{i}",
        "null_int64": None if null else np.int64(2**60 + i),
        "null_float32": None if null else np.float32(i),
        "null_str": None if null else f"s{i}",
        "null_nd": None if null else r.rand(2).astype(np.float32),
        "nd_ragged": r.rand(i % 4, 3).astype(np.float32),
        "nd_fortran": np.asfortranarray(r.rand(2, 3)),
        "nd_bytes": np.array([b"a" * (1 + i % 5), b"bc"]),
        "nd_unicode": np.array(["\u00e9" * (1 + i % 5), "z"]),
        "nd_datetime": np.array(["2020-01-01", "2021-01-01"], "datetime64[D]") + i,
        "npz_float32": r.rand(4, 5).astype(np.float32),
        "png_rgb8": r.randint(0, 256, (8, 12, 3)).astype(np.uint8),
        "png_gray8": r.randint(0, 256, (8, 12)).astype(np.uint8),
        "png_rgb16": r.randint(0, 65536, (8, 12, 3)).astype(np.uint16),
        "png_gray16": r.randint(0, 65536, (8, 12)).astype(np.uint16),
        "png_ragged": r.randint(0, 256, (4 + i % 3, 5 + i % 2, 3)).astype(np.uint8),
        "jpeg_rgb": flat,
        "jpeg_gray": flat[:, :, 1].copy(),
    }
    for name in ARRAY_TYPES:
        row[f"nd_{name}"] = r.randint(0, 2 if name == "bool" else 100, (2, 3)).astype(name)
    return row


def bench_row(i):
    r = np.random.RandomState(i)
    y, x = np.mgrid[:32, :32]
    ramp = y[..., None] * r.randint(0, 4, 3) + x[..., None] * r.randint(0, 4, 3)
    image = (ramp + r.randint(0, 24, (32, 32, 3))).astype(np.uint8)  # gradient plus noise
    vec = r.rand(128).astype(np.float32)
    return {"id": np.int64(i), "label": np.int32(i % 10), "image": image, "vec": vec}


def schemas(package="petastorm", types="pyspark.sql.types"):
    """The Unischemas (small, bench), made of the classes in these two modules."""
    codecs = importlib.import_module(f"{package}.codecs")
    unischema = importlib.import_module(f"{package}.unischema")
    spark, field = importlib.import_module(types), unischema.UnischemaField

    def scalar(name, dtype, spark_type, nullable=False):
        return field(name, dtype, (), codecs.ScalarCodec(spark_type), nullable)

    def array(name, dtype, shape, nullable=False):
        return field(name, dtype, shape, codecs.NdarrayCodec(), nullable)

    def image(name, dtype, shape, *codec):
        return field(name, dtype, shape, codecs.CompressedImageCodec(*codec), False)

    small = [
        scalar("id", np.int64, spark.LongType()),
        scalar("part", np.str_, spark.StringType()),
        scalar("s_bool", np.bool_, spark.BooleanType()),
        scalar("s_int8", np.int8, spark.ByteType()),
        scalar("s_uint8", np.uint8, spark.ShortType()),
        scalar("s_int16", np.int16, spark.ShortType()),
        scalar("s_uint16", np.uint16, spark.IntegerType()),
        scalar("s_int32", np.int32, spark.IntegerType()),
        scalar("s_uint32", np.uint32, spark.LongType()),
        scalar("s_float32", np.float32, spark.FloatType()),
        scalar("s_float64", np.float64, spark.DoubleType()),
        scalar("s_str", np.str_, spark.StringType()),
        scalar("s_bytes", np.bytes_, spark.StringType()),
        scalar("s_decimal", Decimal, spark.DecimalType(10, 4)),
        scalar("s_date", np.datetime64, spark.DateType()),
        scalar("s_timestamp", np.datetime64, spark.TimestampType()),
        field("no_codec_int32", np.int32, ()),
        field("no_codec_str", np.str_, ()),
        scalar("null_int64", np.int64, spark.LongType(), True),
        scalar("null_float32", np.float32, spark.FloatType(), True),
        scalar("null_str", np.str_, spark.StringType(), True),
        array("null_nd", np.float32, (2,), True),
        array("nd_ragged", np.float32, (None, 3)),
        array("nd_fortran", np.float64, (2, 3)),
        array("nd_bytes", np.bytes_, (None,)),
        array("nd_unicode", np.str_, (None,)),
        array("nd_datetime", np.datetime64, (2,)),
        field("npz_float32", np.float32, (4, 5), codecs.CompressedNdarrayCodec(), False),
        image("png_rgb8", np.uint8, (8, 12, 3), "png"),
        image("png_gray8", np.uint8, (8, 12), "png"),
        image("png_rgb16", np.uint16, (8, 12, 3), "png"),
        image("png_gray16", np.uint16, (8, 12), "png"),
        image("png_ragged", np.uint8, (None, None, 3), "png"),
        image("jpeg_rgb", np.uint8, (16, 24, 3), "jpeg", 90),
        image("jpeg_gray", np.uint8, (16, 24), "jpeg"),
        *(array(f"nd_{name}", np.dtype(name).type, (2, 3)) for name in ARRAY_TYPES),
    ]
    bench = [
        scalar("id", np.int64, spark.LongType()),
        scalar("label", np.int32, spark.IntegerType()),
        image("image", np.uint8, (32, 32, 3), "png"),
        array("vec", np.float32, (128,)),
    ]
    return unischema.Unischema("Small", small), unischema.Unischema("Bench", bench)


def _start_spark():
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", TZ="UTC")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "1g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def _write(spark, url, schema, make_row, rows, files):
    from petastorm import make_reader
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.unischema import dict_to_spark_row

    with materialize_dataset(spark, url, schema, row_group_size_mb=2):
        numbers = spark.sparkContext.parallelize(range(rows), files)
        encoded = numbers.map(lambda i: dict_to_spark_row(schema, make_row(i)))
        writer = spark.createDataFrame(encoded, schema.as_spark_schema()).write.mode("overwrite")
        (writer.partitionBy("part") if "part" in schema.fields else writer).parquet(url)
    # Not the thread pool: in 0.13.1 it sometimes ends early without an error.
    with make_reader(url, reader_pool_type="dummy") as reader:
        assert sorted(int(row.id) for row in reader) == list(range(rows))
    print(url, rows, "rows written and read back")


def main(out, *which):
    from petastorm.etl.rowgroup_indexers import FieldNotNullIndexer, SingleFieldIndexer
    from petastorm.etl.rowgroup_indexing import build_rowgroup_index

    base, (small, bench) = f"file://{Path(out).absolute()}", schemas()
    with _start_spark() as spark:
        if not which or "small" in which:
            _write(spark, f"{base}/small", small, small_row, SMALL_ROWS, files=2)
            indexers = [
                SingleFieldIndexer("by_id", "id"),
                SingleFieldIndexer("by_str", "s_str"),
                FieldNotNullIndexer("has_nd", "null_nd"),
            ]
            build_rowgroup_index(f"{base}/small", spark.sparkContext, indexers)
        if not which or "bench" in which:
            _write(spark, f"{base}/bench", bench, bench_row, BENCH_ROWS, files=4)


if __name__ == "__main__":
    main(*sys.argv[1:])
