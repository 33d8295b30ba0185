"""Summaries of parts add up to the summary of the whole."""

import operator
from collections import Counter
from functools import reduce

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordfeed.tools.sketches import MAX_BINS, MAX_COUNTED, Commonest, Numbers
from recordfeed.tools.view import charts

REALS = st.floats(allow_nan=False, allow_infinity=False)
INTEGERS = st.integers(-(2**63), 2**63 - 1)


def parts_of(values):
    return st.lists(st.lists(values, min_size=1, max_size=20), min_size=1, max_size=5)


@given(parts_of(REALS) | parts_of(INTEGERS) | parts_of(st.integers(-5, 5)))
def test_any_numbers_give_an_exact_range_and_a_bounded_histogram(parts):
    whole = [value for part in parts for value in part]
    numbers = reduce(operator.add, (Numbers.of(np.array(part)) for part in parts))
    assert (numbers.count, numbers.min, numbers.max) == (len(whole), min(whole), max(whole))
    assert numbers.histogram.counts.sum() == len(whole)
    assert np.ptp(numbers.histogram.bins) <= MAX_BINS + 1
    assert sum(bar.count for bar in charts.histogram(numbers).bars) == len(whole)


def test_merged_moments_and_bins_are_those_of_the_whole():
    values = np.sort(np.random.default_rng(0).normal(1e9, 3, 10_000))
    merged = reduce(operator.add, map(Numbers.of, np.array_split(values, 7)))
    assert merged.mean == pytest.approx(values.mean(), abs=1e-5)
    assert merged.std == pytest.approx(values.std())
    assert merged.histogram.counts.tolist() == Numbers.of(values).histogram.counts.tolist()


def test_an_outlier_is_counted_beside_the_histogram():
    chart = charts.histogram(Numbers.of(np.append(np.arange(1000) % 10, 1000)))
    assert [(bar.label, bar.count) for bar in chart.bars] == [(str(i), 100) for i in range(10)]
    assert (chart.low, chart.high, chart.note) == ("0", "9", "1 outlier not drawn")


def test_common_values_are_found_among_very_many_rare_ones():
    values = np.random.default_rng(0).zipf(1.2, 200_000)
    found = reduce(operator.add, (Commonest.of(pa.array(v)) for v in np.array_split(values, 20)))
    true = Counter(values.tolist())
    assert not found.exact
    assert len(found.counts) <= MAX_COUNTED
    assert [value for value, _ in found.top(5)] == [1, 2, 3, 4, 5]
    assert all(0 <= true[v] - n <= len(values) / MAX_COUNTED for v, n in found.counts.items())
