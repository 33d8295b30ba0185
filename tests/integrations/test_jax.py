"""`to_device` on one device. `test_trainers.py` has it on several processes."""

import itertools

import jax
import numpy as np
import pytest
from feed_data import ids, numbered

import recordfeed as rf
from recordfeed.integrations.jax import to_device


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path, 40)


def on_device(feed, **options):
    return to_device(feed, jax.devices()[0], **options)


@pytest.mark.parametrize("prefetch", [0, 2, 9])
def test_batches_and_states_are_the_feeds_own(prefetch, ds):
    plain, moved = ds.feed(8, shuffle=True), on_device(ds.feed(8, shuffle=True), prefetch=prefetch)
    for expected, batch in zip(plain.repeat(2), moved.repeat(until_epoch=2), strict=True):
        assert isinstance(batch["id"], jax.Array)
        assert isinstance(batch["tokens"].values, jax.Array)
        assert batch["tokens"].tolist() == expected["tokens"].tolist()
        assert moved.state_dict() == plain.state_dict()


def test_batches_are_copied_ahead(ds, monkeypatch):
    copied, copy = [], jax.make_array_from_process_local_data
    monkeypatch.setattr(
        jax, "make_array_from_process_local_data", lambda *given: copied.append(1) or copy(*given)
    )
    next(iter(on_device(ds.select(["id"]).feed(8), prefetch=2)))
    assert len(copied) == 3


def test_the_batches_before_a_failure_still_come(ds):
    def fail_at_24(batch):
        return batch if batch["id"][0] < 24 else 1 / 0

    moved = on_device(ds.feed(8, transform=fail_at_24))
    batches = iter(moved)
    assert ids(itertools.islice(batches, 3)) == list(range(24))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert moved.state_dict()["position"] == 24


def test_a_short_batch_is_refused_before_the_first_one(ds):
    with pytest.raises(ValueError, match=r'with 8 of 16 rows.*tail="pad"'):
        next(iter(on_device(ds.feed(16))))
    assert ids(on_device(ds.feed(16, tail="pad"))) == list(range(40))


def test_a_rank_that_jax_does_not_know_of_is_refused(ds):
    with pytest.raises(ValueError, match=r"rank 1 of 2, but the sharding .* part 0 of 1"):
        next(iter(on_device(ds.feed(4, rank=1, world_size=2))))


def test_text_stays_on_the_host_and_no_integer_is_cut(tmp_path):
    rf.write({"name": ["a", "b"], "hash": [-1, 1 << 40]}, tmp_path / "a.parquet")
    batches = iter(on_device(rf.open(tmp_path / "a.parquet").feed(1)))
    first = next(batches)
    assert (type(first["name"]), first["hash"].tolist()) == (np.ndarray, [-1])
    with pytest.raises(ValueError, match=r"batch\['hash'\] holds 1099511627776.*jax_enable_x64"):
        next(batches)
    with jax.enable_x64():
        (both,) = on_device(rf.open(tmp_path / "a.parquet").feed(2))
        assert both["hash"].tolist() == [-1, 1 << 40]
