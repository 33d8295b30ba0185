"""Stores for the tests of `compat.petastorm`, and the way to the original's environment."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

from recordfeed.compat.petastorm.codecs import NdarrayCodec
from recordfeed.compat.petastorm.etl.rowgroup_indexers import (
    FieldNotNullIndexer,
    SingleFieldIndexer,
)
from recordfeed.compat.petastorm.etl.rowgroup_indexing import build_rowgroup_index
from recordfeed.compat.petastorm.etl.writing import write_dataset
from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField

ROOT = Path(__file__).parents[1]
PACKAGE = "recordfeed.compat.petastorm"
_stores = runpy.run_path(str(ROOT / "benchmarks" / "petastorm_stores.py"))
small_row, schemas = _stores["small_row"], _stores["schemas"]
SMALL, _ = schemas(PACKAGE, f"{PACKAGE}.spark_types")
TINY = Unischema(
    "Tiny",
    [
        UnischemaField("id", np.int64, ()),
        UnischemaField("name", np.str_, ()),
        UnischemaField("vec", np.uint16, (2,), NdarrayCodec()),
    ],
)


def tiny_row(i):
    return {"id": i, "name": f"n{i % 3}", "vec": np.array([i, 1], np.uint16)}


def write_tiny(folder, ids=range(40), group=5, **options):
    write_dataset(folder, TINY, map(tiny_row, ids), rows_per_row_group=group, **options)
    return folder


def write_small(folder):
    """What `petastorm_stores.py` writes as "small", with no Spark."""
    rows = map(small_row, range(60))
    write_dataset(folder, SMALL, rows, rows_per_row_group=10, partition_by=["part"])
    indexers = [
        *(SingleFieldIndexer("by_id", "id"), SingleFieldIndexer("by_str", "s_str")),
        *(SingleFieldIndexer("by_date", "s_date"), SingleFieldIndexer("by_cost", "s_decimal")),
        FieldNotNullIndexer("has_nd", "null_nd"),
    ]
    build_rowgroup_index(folder, None, indexers)
    return folder


def assert_small_rows(rows):
    assert sorted(row.id for row in rows) == list(range(60))
    for row in rows:
        for name, expected in small_row(int(row.id)).items():
            found, field = getattr(row, name), SMALL.fields[name]
            if expected is None:
                assert np.isnan(found) if name == "null_float32" else found is None
            elif name.startswith("jpeg"):
                assert np.abs(found.astype(int) - expected).max() <= 3
            elif field.shape:
                np.testing.assert_array_equal(found, expected, name, strict=True)
                assert found.flags.writeable
            else:
                assert (type(found), found) == (field.numpy_dtype, field.numpy_dtype(expected))


def ids(reader):
    return [int(i) for item in reader for i in np.atleast_1d(item.id)]


def run_original(*arguments):
    """Run Python where the original Petastorm is installed, and return what it prints."""
    python = ROOT / ".venv-petastorm" / "bin" / "python"
    if not python.exists():
        pytest.skip("no .venv-petastorm: install tests/requirements-petastorm.txt in it")
    done = subprocess.run([python, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
