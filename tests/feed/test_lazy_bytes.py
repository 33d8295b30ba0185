import weakref

import numpy as np
import pytest

import recordfeed as rf


@pytest.mark.parametrize("options", [{}, {"output": "torch"}, {"rank": 1, "world_size": 2}])
def test_bytes_made_by_the_consumer_equal_those_made_on_the_threads(tmp_path, options):
    rows = [
        {"id": i, "text": b"%d\0" % i * (i % 3), "rare": b"x" if i else None} for i in range(2100)
    ]
    rf.write(rows, tmp_path / "data")
    ds = rf.open(tmp_path / "data")
    late = ds.feed(500, shuffle=True, **options)
    early = ds.feed(500, shuffle=True, transform=lambda batch: batch, **options)
    for one, other in zip(late, early, strict=True):
        assert list(one) == list(other)
        assert all(np.array_equal(one[name], other[name]) for name in one)
        assert one["text"].tolist() == [rows[i]["text"] for i in one["id"].tolist()]


def test_the_bytes_of_a_step_are_freed_once_it_is_dropped(tmp_path):
    rf.write({"text": [b"%d" % i for i in range(10_000)]}, tmp_path / "data")
    seen = []
    for batch in rf.open(tmp_path / "data").feed(500):
        assert not any(values() is not None for values in seen)
        seen.append(weakref.ref(batch["text"]))
    assert len(seen) == 20
