"""The same program gives the same results on recordfeed and on the original Petastorm."""

import datetime
import json
from decimal import Decimal

import numpy as np
import petastorm_probe
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from petastorm_data import PACKAGE, run_original


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path, numbers = tmp_path_factory.mktemp("plain") / "data.parquet", range(7)
    columns = {
        "id": pa.array(numbers, pa.int32()),
        "x": [i / 4 if i else None for i in numbers],
        "flag": [i % 2 == 0 for i in numbers],
        "text": ["é" * i for i in numbers],
        "raw": [b"\xff" * i for i in numbers],
        "pair": pa.array([[i, -i] for i in numbers], pa.list_(pa.float32())),
        "day": [datetime.date(2020, 1, 1 + i) for i in numbers],
        "time": np.datetime64("2020-01-01T00:00:00.000001") + np.arange(7),
    }
    pq.write_table(pa.table(columns), path, row_group_size=3)
    return path.parent


@pytest.fixture(scope="module")
def stores(corpus, small):
    return {"written by Petastorm": str(corpus / "petastorm-0.13.1"), "written here": str(small)}


@pytest.fixture(scope="module")
def original(stores, plain, tmp_path_factory):
    out = tmp_path_factory.mktemp("original") / "results.json"
    run_original(petastorm_probe.__file__, "petastorm", plain, out, *stores.values())
    return json.loads(out.read_text())


@pytest.mark.parametrize("store", ["written by Petastorm", "written here"])
@pytest.mark.parametrize("case", petastorm_probe.CASES)
def test_results_equal_the_originals(case, store, stores, plain, original):
    ours = petastorm_probe.Probe(PACKAGE, stores[store], plain).run(case)
    assert ours
    assert ours == original[stores[store]][case]


def test_the_original_finds_our_dates_and_decimals_in_its_indexes(small):
    program = f"""
import sys, numpy
from decimal import Decimal
from petastorm import make_reader
from petastorm.selectors import SingleIndexSelector
for index, key in ("by_date", numpy.datetime64("2020-01-02")), ("by_cost", {Decimal(7)!r}):
    selector = SingleIndexSelector(index, [key])
    reader = make_reader(sys.argv[1], ["id"], "dummy", rowgroup_selector=selector)
    print(*(row.id for row in reader))
"""
    lines = run_original("-c", program, f"file://{small}").splitlines()
    found = [list(map(int, line.split())) for line in lines]
    assert found == [list(range(1, 30, 3)), list(range(32, 60, 3))]
