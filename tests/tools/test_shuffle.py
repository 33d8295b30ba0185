"""The external shuffle loses nothing, and favours no order, whether or not it spills."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from recordfeed.tools.shuffle import shuffled


def ids(count, size):
    return pa.table({"id": np.arange(count)}).to_batches(size)


def order(batches, seed, memory_bytes):
    return [i for batch in shuffled(batches, seed, memory_bytes) for i in batch["id"].to_pylist()]


@pytest.mark.parametrize("count", [0, 1, 999, 1000, 1001, 5000])
def test_each_row_comes_once(count):
    assert sorted(order(ids(count, 100), 0, 16_000)) == list(range(count))


def test_every_order_is_as_likely_through_the_spill_file():
    seen = Counter(tuple(order(ids(4, 1), seed, 32)) for seed in range(1200))
    assert len(seen) == 24
    assert sum((n - 50) ** 2 / 50 for n in seen.values()) < 49.7  # 23 degrees, p = 0.001


def test_sorted_data_fifty_times_the_memory_is_mixed_from_the_first_row():
    result = np.array(order(ids(100_000, 500), 0, 32_000))
    assert abs(np.corrcoef(result, np.arange(len(result)))[0, 1]) < 0.02
    assert set(result[:200] // 10_000) == set(range(10))


def test_memory_stays_near_the_limit():
    def batches():
        for start in range(0, 2_000_000, 10_000):
            yield pa.record_batch({"id": pa.array(range(start, start + 10_000))})

    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in shuffled(batches(), 0, 1 << 20)) < before + 3e6


def test_dictionaries_may_differ_between_batches():
    words = [[f"{batch}-{row % 3}" for row in range(50)] for batch in range(20)]
    batches = [pa.record_batch({"id": pa.array(some).dictionary_encode()}) for some in words]
    assert sorted(order(batches, 0, 2000)) == sorted(word for some in words for word in some)
