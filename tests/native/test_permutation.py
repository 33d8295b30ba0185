"""The keyed permutations are bijections, well mixed, and fixed for good."""

from collections import Counter

import numpy as np
import pytest

from recordfeed._native import permute, shuffled


def test_the_values_never_change():
    assert shuffled(10, 2**64 - 1).tolist() == [3, 4, 5, 2, 1, 9, 6, 7, 8, 0]
    assert permute(np.arange(5), 5000, 1).tolist() == [1597, 284, 293, 4199, 2686]


@pytest.mark.parametrize("power", range(19))
def test_both_are_bijections_around_a_power_of_two(power):
    for size in (2**power - 1, 2**power, 2**power + 1):
        everything = np.arange(size)
        assert np.array_equal(np.sort(permute(everything, size, power)), everything)
        assert np.array_equal(np.sort(shuffled(size, power)), everything)


@pytest.mark.parametrize("power", range(19, 64))
def test_a_sample_of_a_large_size_stays_distinct_and_spreads_over_it(power):
    for size in {min(2**power + step, 2**63 - 1) for step in (-1, 0, 1)}:
        sent = permute(np.r_[:1000, size - 1 - np.arange(1000)], size, power)
        assert len(set(sent)) == 2000
        assert 0 <= sent.min() < size // 100
        assert size - size // 100 < sent.max() < size


def chi_squared(outcomes, cells):
    expected = len(outcomes) / cells
    return sum(count**2 for count in Counter(outcomes).values()) / expected - len(outcomes)


def test_every_order_of_four_is_equally_likely():
    for order in (lambda key: shuffled(4, key), lambda key: permute(np.arange(4), 4, key)):
        assert chi_squared([tuple(order(key)) for key in range(12_000)], 24) < 60


@pytest.mark.parametrize("size", [1025, 4096, 10**6])
def test_neighbours_land_independently(size):
    pairs = [tuple(permute(np.arange(2), size, key) * 8 // size) for key in range(12_000)]
    assert chi_squared(pairs, 64) < 120


@pytest.mark.parametrize("position", [-1, 5])
def test_a_position_outside_the_size_is_refused(position):
    with pytest.raises(ValueError, match="out of range"):
        permute(np.array([position]), 5, 0)
