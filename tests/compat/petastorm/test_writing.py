"""Schemas, codecs, and writing stores with no Spark."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark.sql.types
import pytest
from petastorm_data import (
    PACKAGE,
    SMALL,
    TINY,
    assert_small_rows,
    ids,
    schemas,
    tiny_row,
    write_tiny,
)

from recordfeed.compat.petastorm import make_reader
from recordfeed.compat.petastorm import spark_types as types
from recordfeed.compat.petastorm.codecs import CompressedImageCodec, NdarrayCodec, ScalarCodec
from recordfeed.compat.petastorm.etl import dataset_metadata as metadata
from recordfeed.compat.petastorm.etl.rowgroup_indexers import SingleFieldIndexer
from recordfeed.compat.petastorm.etl.rowgroup_indexing import build_rowgroup_index
from recordfeed.compat.petastorm.etl.writing import write_dataset
from recordfeed.compat.petastorm.selectors import SingleIndexSelector
from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from recordfeed.core.errors import DataWarning


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def round_trip(folder, value, *field):
    write_dataset(folder, Unischema("One", [UnischemaField("x", *field)]), [{"x": value}])
    return next(make_reader(folder)).x


def test_every_type_and_codec_comes_back(small):
    assert_small_rows(list(make_reader(small)))
    assert repr(metadata.get_schema_from_dataset_url(small)) == repr(SMALL)


def test_a_readers_rows_can_be_written_again_with_pysparks_types(small, tmp_path):
    schema, _ = schemas(PACKAGE, "pyspark.sql.types")
    rows = (
        row._replace(null_float32=None) if row.id % 4 == 0 else row for row in make_reader(small)
    )
    assert write_dataset(tmp_path, schema, rows) == 60
    assert_small_rows(list(make_reader(tmp_path)))
    assert schema.as_spark_schema() == SMALL.as_spark_schema()


def test_writing_needs_no_pyspark(tmp_path):
    program = f"""
import sys; sys.modules["pyspark"] = None
import numpy as np
from {PACKAGE} import codecs, make_reader, spark_types, unischema
from {PACKAGE}.etl.writing import write_dataset
field = unischema.UnischemaField("x", np.int32, (), codecs.ScalarCodec(spark_types.IntegerType()))
write_dataset(sys.argv[1], unischema.Unischema("S", [field]), [dict(x=7)])
print(next(make_reader(sys.argv[1])).x)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]) == b"7\n"


@pytest.mark.parametrize("kind", ["png", "bmp", "tiff", "webp"])
def test_lossless_image_formats_keep_their_pixels(tmp_path, kind):
    image = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)[::-1]
    found = round_trip(tmp_path, image, np.uint8, (4, 4, 3), CompressedImageCodec(kind))
    np.testing.assert_array_equal(found, image)


def test_arbitrary_bytes_keep_trailing_zeros(tmp_path):
    found = round_trip(tmp_path, b"\xff\0", np.bytes_, (), ScalarCodec(types.BinaryType()))
    assert bytes(found) == b"\xff\0"


@pytest.mark.parametrize(
    ("value", "field", "message"),
    [
        (1.5, (np.int32, ()), "whole numbers"),
        (256, (np.uint8, ()), "cannot hold 256"),
        (2**20, (np.int32, (), ScalarCodec(types.ShortType())), "int16"),
        (Decimal("0.123"), (Decimal, (), ScalarCodec(types.DecimalType(5, 2))), "decimal"),
        (
            np.datetime64("2020-01-01T05"),
            (np.datetime64, (), ScalarCodec(types.DateType())),
            "hold",
        ),
        (b"\xff", (np.bytes_, ()), "BinaryType"),
        (None, (np.int32, ()), "not nullable"),
        (np.zeros(2), (np.float64, (2,)), "without a codec"),
        (np.zeros(2), (np.float32, (2,), NdarrayCodec()), "takes float32"),
        (np.zeros(0), (np.float64, (2,), NdarrayCodec()), "takes shape"),
        (np.zeros(2, object), (np.object_, (2,), NdarrayCodec()), "pickle"),
        (np.zeros((2, 2), "u2"), (np.uint16, (2, 2), CompressedImageCodec("jpeg")), "cannot hold"),
        (1, (np.int32, (), ScalarCodec(pyspark.sql.types.NullType())), "cannot be stored"),
        (1, (np.int32, (), type("Mine", (NdarrayCodec,), {})()), "codecs of your own"),
    ],
)
def test_a_value_that_would_change_is_refused(tmp_path, value, field, message):
    with pytest.raises(ValueError, match=message):
        round_trip(tmp_path, value, *field)
    assert not files(tmp_path)


def test_a_failed_write_names_the_row_leaves_no_file_and_can_be_run_again(tmp_path):
    rows = [*map(tiny_row, range(20)), {**tiny_row(20), "extra": 1}]
    with pytest.raises(ValueError, match=r"(?s)extra.*row 20"):
        write_dataset(tmp_path, TINY, rows, rows_per_row_group=2, partition_by=["name"])
    assert not files(tmp_path)
    assert sorted(ids(make_reader(write_tiny(tmp_path)))) == list(range(40))


def test_a_folder_that_holds_files_is_left_alone(tiny):
    with pytest.raises(FileExistsError):
        write_tiny(tiny)
    assert len(ids(make_reader(tiny))) == 40


def test_row_groups_are_cut_by_size(tmp_path):
    write_dataset(tmp_path, TINY, map(tiny_row, range(1000)), row_group_size_mb=1 / 32)
    assert pq.read_metadata(next(tmp_path.glob("*.parquet"))).num_row_groups == 5


def test_any_text_and_many_values_can_name_folders(tmp_path):
    names = ["../up", "a=b/c%20", "é", *map(str, range(140))]
    rows = [{**tiny_row(i), "name": name} for i, name in enumerate(names * 2)]
    write_dataset(tmp_path / "store", TINY, rows, rows_per_row_group=1, partition_by="name")
    assert [
        name for _, name in sorted(make_reader(tmp_path / "store", ["id", "name"]))
    ] == names * 2
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_materialize_dataset_needs_no_spark_and_drops_stale_indexes(tmp_path):
    schema = Unischema("Ids", [TINY.id])
    with metadata.materialize_dataset(None, f"file://{tmp_path}", schema):
        pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "b.parquet", row_group_size=1)
    build_rowgroup_index(tmp_path, None, [SingleFieldIndexer("by_id", "id")])
    with metadata.materialize_dataset(None, tmp_path, schema):
        pass
    assert ids(make_reader(tmp_path, rowgroup_selector=SingleIndexSelector("by_id", [2]))) == [2]
    dropped = pytest.warns(DataWarning, match="indexes were dropped")
    with dropped, metadata.materialize_dataset(None, tmp_path, schema):
        pq.write_table(pa.table({"id": [0]}), tmp_path / "a.parquet")
    assert ids(make_reader(tmp_path, shuffle_row_groups=False)) == [0, 1, 2]


def test_files_that_do_not_fit_the_schema_do_not_become_a_store(tmp_path):
    refused = pytest.raises(metadata.PetastormMetadataGenerationError, match="lacks the fields")
    with refused, metadata.materialize_dataset(None, tmp_path, TINY):
        pq.write_table(pa.table({"id": [0]}), tmp_path / "a.parquet")
    with pytest.raises(metadata.PetastormMetadataError, match="plain Parquet"):
        metadata.get_schema_from_dataset_url(tmp_path)


def test_dict_to_spark_row_orders_fields_and_fills_nulls():
    schema = Unischema("S", [UnischemaField("b", np.int8, (), nullable=True), TINY.id])
    row = dict_to_spark_row(schema, {"id": np.int64(3)})
    assert (list(row.asDict().items()), type(row.id)) == ([("b", None), ("id", 3)], int)
    with pytest.raises(ValueError, match="lacks 'id'"):
        dict_to_spark_row(schema, {})


def test_fields_are_equal_whatever_their_codecs():
    assert {TINY.vec} == {TINY.vec._replace(codec=None)} != {TINY.vec._replace(shape=(3,))}
