import datetime
import math
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordfeed as rf

x, n = pc.field("x"), pc.field("n")
FLOATS = [None, math.nan, -0.0, 0.0, 1.0, 2.0, math.inf]
INTS = [None, 0, 1, 2]
TESTS = st.one_of(
    st.builds(
        lambda compare, column, value: compare(column, value),
        st.sampled_from([pc.equal, pc.not_equal, pc.less, pc.less_equal, pc.greater]),
        st.sampled_from([x, n, x + n, pc.coalesce(n, pc.scalar(2))]),
        st.sampled_from([0, 1, 2, 1.5, math.nan]),
    ),
    st.sampled_from([x.is_nan(), x.is_null(), x.is_null(nan_is_null=True), n.is_valid()]),
    st.lists(st.sampled_from(FLOATS)).map(lambda values: x.isin(pa.array(values, pa.float64()))),
    st.lists(st.sampled_from(INTS)).map(lambda values: n.isin(pa.array(values, pa.int64()))),
)
PREDICATES = st.recursive(
    TESTS,
    lambda p: st.one_of(
        p.map(lambda a: ~a),
        st.builds(lambda a, b: a & b, p, p),
        st.builds(lambda a, b: a | b, p, p),
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Row groups of two rows, with every pair of values in `x`."""
    floats = [value for a in FLOATS for b in FLOATS for value in (a, b)]
    ints = [value for a in INTS for b in INTS for value in (a, b)] * 4
    table = pa.table({"x": floats, "n": ints[: len(floats)], "id": range(len(floats))})
    path = tmp_path_factory.mktemp("pairs") / "a.parquet"
    pq.write_table(table, path, row_group_size=2)
    return rf.open(path), table


@settings(max_examples=150)
@given(PREDICATES)
def test_pruning_loses_no_match(pairs, predicate):
    dataset, table = pairs
    candidates = dataset._source.hints.candidates(predicate)
    matches = table.filter(predicate)["id"].to_numpy()
    assert candidates[matches // 2].all()


@pytest.mark.parametrize(
    ("predicate", "holds"),
    [
        (n == 1, lambda a, b: 1 in (a, b) or {a, b} == {0, 2}),
        (n.is_null(), lambda a, b: None in (a, b)),
        (n.isin([0]) | (n > 1), lambda a, b: bool({0, 2} & {a, b})),
    ],
    ids=["equal", "null", "either"],
)
def test_pruning_keeps_only_the_row_groups_that_statistics_allow(pairs, predicate, holds):
    dataset, table = pairs
    values = table["n"].to_pylist()
    expected = list(map(holds, values[::2], values[1::2]))
    assert dataset._source.hints.candidates(predicate).tolist() == expected


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (pa.array([0.1, 0.7], pa.float32()), 0.1),
        (pa.array([0.1, 0.7], pa.float32()), 0.7),
        (pa.array([Decimal("0.10"), Decimal("0.20")]), 0.204),
        (pa.array([datetime.date(2020, 1, 1)]), datetime.datetime(2020, 1, 1, 5)),
        (pa.array([1, 2]), "1"),
    ],
)
def test_pruning_keeps_the_rows_that_isin_matches_by_converting(tmp_path, column, value):
    pq.write_table(table := pa.table({"x": column}), tmp_path / "a")
    wanted = x.isin([value])
    assert len(rf.open(tmp_path).filter(wanted)) == len(table.filter(wanted)) == 1


@pytest.mark.parametrize(
    "column",
    [pa.array([1, 2], pa.uint8()), pa.array(["a", "b"], pa.large_string()), pa.array([0.1, 0.2])],
    ids=lambda column: str(column.type),
)
def test_isin_with_plain_values_rules_out_row_groups(tmp_path, column):
    pq.write_table(pa.table({"x": column}), tmp_path / "a", row_group_size=1)
    candidates = rf.open(tmp_path)._source.hints.candidates(x.isin(column.to_pylist()[1:]))
    assert candidates.tolist() == [False, True]


def test_a_filter_finds_nan_outside_the_statistics(pairs):
    dataset, table = pairs
    assert dataset.filter(x != 1).to_arrow()["id"].equals(table.filter(x != 1)["id"])


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1, 2, 2**63 + 1], pa.uint64()),
        pa.array([-1.5, 0.5, 2.5], pa.float32()),
        pa.array(["a", "z", "é"]),
        pa.array([10**18 + i for i in range(3)], pa.timestamp("ns", "UTC")),
        pa.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        pa.array([Decimal(text) for text in ("-1.5", "0.5", "2.5")]),
    ],
    ids=lambda values: str(values.type),
)
def test_statistics_rule_out_row_groups(tmp_path, values):
    pq.write_table(pa.table({"x": values}), tmp_path / "a", row_group_size=1)
    source = rf.open(tmp_path)._source
    assert source.hints.candidates(x == values[1]).tolist() == [False, True, False]
    assert source.hints.candidates(x > values[1]).tolist() == [False, False, True]


def test_partitions_that_cannot_match_are_not_read(tmp_path):
    for key in ("1", "2", "__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / f"n={key}").mkdir()
        path = tmp_path / f"n={key}" / "a"
        pq.write_table(pa.table({"x": [0, 1]}), path, row_group_size=1)
        if key != "2":
            path.write_bytes(b"PAR1" + b"\xff" * 20 + path.read_bytes()[24:])
    dataset = rf.open(tmp_path)
    assert dataset._source.hints.candidates(n.is_null()).tolist() == [False] * 4 + [True] * 2
    assert dataset.filter((n == 2) & (x >= 0)).to_arrow().to_pydict() == {"x": [0, 1], "n": [2, 2]}
