"""A transform can neither hide padding nor fail without saying where."""

import warnings

import pytest
from feed_data import numbered

import recordfeed as rf


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path / "data", 100).select(["id"])


def backwards(batch):
    batch["id"] *= 2
    return {"id": batch["id"][::-1]}


def test_dropping_valid_from_a_padded_batch_gets_one_warning(ds):
    feed = ds.feed(16, rank=1, world_size=2, transform=backwards)
    with pytest.warns(rf.DataWarning, match="dropped '_valid'") as seen:
        list(feed.repeat(2))
    assert len(seen) == 1
    with warnings.catch_warnings(action="error"):
        list(ds.feed(10, tail="pad", transform=backwards))
        list(ds.feed(16, tail="pad", transform=lambda batch: (batch, 0)))
        list(ds.feed(16, tail="pad", output="arrow", transform=lambda batch: batch))


@pytest.mark.filterwarnings("error::recordfeed.DataWarning")
@pytest.mark.parametrize(("count", "world_size"), [(100, 2), (49, 3)])
def test_writing_stores_no_padding_though_the_transform_drops_valid(
    ds, count, world_size, tmp_path
):
    for rank in range(world_size):
        feed = ds[:count].feed(16, rank=rank, world_size=world_size, transform=backwards)
        rf.write(feed, tmp_path / f"out/{rank}.parquet")
    stored = rf.open(tmp_path / "out").to_arrow()["id"].to_pylist()
    assert sorted(stored) == list(range(0, 2 * count, 2))


def test_an_error_keeps_its_type_and_gains_a_note(ds):
    feed = ds.feed(10, rank=1, world_size=2, transform=lambda b: 70 not in b["id"] or {}["x"])
    feed.set_epoch(4)
    with pytest.raises(KeyError) as caught:
        list(feed)
    assert caught.value.__notes__ == [
        "In the feed's transform, at epoch 4, step 2, on rank 1 of 2."
    ]
