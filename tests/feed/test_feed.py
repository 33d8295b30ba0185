"""A feed's epochs, state, transforms and shuffle, on real files."""

import json
import pickle
import time
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from feed_data import ids, numbered, write_shards

import recordfeed as rf
from recordfeed.storage.local import LocalFile

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path, 50)


def test_finishing_moves_to_the_next_epoch_and_abandoning_does_not(ds):
    feed = ds.feed(8, shuffle=True)
    peeked = ids(islice(feed, 2))
    first, second = ids(feed), ids(feed)
    assert (peeked, feed.epoch) == (first[:16], 2)
    assert first != second
    feed.set_epoch(1)
    assert ids(feed) == second


def test_the_state_counts_batches_handed_out_and_outlives_a_break(ds):
    feed = ds.feed(8)
    for _ in islice(feed, 3):
        pass
    assert feed.state_dict()["position"] == 24


def test_a_loaded_position_survives_a_peek_and_set_epoch_and_is_used_once(ds):
    feed, resumed = ds.feed(8), ds.feed(8)
    feed.set_epoch(4)
    next(iter(feed))
    resumed.load_state_dict(feed.state_dict())
    next(iter(resumed))
    resumed.set_epoch(4)
    assert len(resumed) == 7
    assert (ids(resumed), ids(resumed)) == (list(range(8, 50)), list(range(50)))


def test_a_state_saved_on_the_last_batch_does_not_repeat_the_epoch(ds):
    feed, resumed = ds.feed(8), ds.feed(8)
    for _ in feed:
        state = feed.state_dict()
    resumed.load_state_dict(state)
    resumed.set_epoch(0)
    assert (ids(resumed), resumed.epoch) == ([], 1)


def test_a_peek_in_the_middle_of_a_loop_does_no_harm(ds):
    feed, positions = ds.feed(20), []
    for _ in feed:
        positions.append(feed.state_dict()["position"])
        next(iter(feed))
    assert (positions, feed.epoch) == ([20, 40, 50], 1)


def test_an_iterator_from_before_the_feed_was_moved_raises(ds):
    feed = ds.feed(8)
    stale = iter(feed)
    next(stale)
    feed.set_epoch(2)
    with pytest.raises(RuntimeError, match="set_epoch"):
        next(stale)
    assert feed.state_dict()["position"] == 0


def test_repeat_stops_after_n_epochs_and_refuses_to_spin(ds):
    assert ids(ds.feed(30).repeat(3)) == list(range(50)) * 3
    assert len(ids(islice(ds.feed(25).repeat(), 9))) == 225
    with pytest.raises(ValueError, match="never yield"):
        ds.feed(51, tail="drop").repeat()


def test_new_lanes_start_with_the_next_epoch(ds):
    old = ds.feed(10, lanes=2)
    unbroken = ids(islice(old, 5))
    next(iter(old))
    resumed = ds.feed(10, lanes=5)
    resumed.load_state_dict(old.state_dict())
    assert ids(resumed) == unbroken[10:]
    assert ids(resumed) == ids(ds.feed(10, lanes=5)) != unbroken


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": 1}, "seed=0"), ({"shuffle": "global"}, "shuffle"), ({"window_bytes": 9}, "window")],
)
def test_a_state_from_other_settings_is_refused(ds, change, message):
    with pytest.raises(rf.StateError, match=message):
        ds.feed(8, **{"shuffle": True, **change}).load_state_dict(
            ds.feed(8, shuffle=True).state_dict()
        )


def test_a_state_follows_the_data_and_not_its_path(ds, tmp_path):
    state = ds.feed(8).state_dict()
    numbered(tmp_path / "copy", 50).feed(8).load_state_dict(state)
    for other in (numbered(tmp_path / "other", 50, first=50), ds[:49], ds[::-1]):
        with pytest.raises(rf.StateError, match=r"other data.*(49|text index=)"):
            other.feed(8).load_state_dict(state)


@pytest.mark.parametrize(
    "change", [{"version": 2}, {"order": 0}, {"position": 51}, {"lanes": 0}, {"epoch": "1"}]
)
def test_a_damaged_or_newer_state_is_refused(ds, change):
    feed = ds.feed(8)
    with pytest.raises(rf.StateError):
        feed.load_state_dict(feed.state_dict() | change)


@pytest.mark.parametrize("shuffle", ["True", "global", "False"])
def test_a_stored_state_of_version_1_resumes_where_it_did(shuffle, tmp_path):
    stored = json.loads((FIXTURES / "feed-state-v1.json").read_text())[shuffle]
    feed = rf.open(write_shards(tmp_path)).feed(12, **stored["state"]["settings"])
    feed.load_state_dict(stored["state"])
    assert feed.state_dict() == stored["state"]
    assert ids(islice(feed, 2)) == stored["next"]


@pytest.mark.parametrize(
    "options",
    [{"shuffle": "yes"}, {"tail": "cut"}, {"lanes": 0}, {"rank": 2, "world_size": 2}, {"seed": -1}],
)
def test_a_bad_option_is_named(ds, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ds.feed(8, **options)


def test_padding_repeats_distinct_recent_records(ds):
    *_, last = ds.feed(7, tail="pad")
    assert last["id"].tolist() == [49, 43, 44, 45, 46, 47, 48]
    assert last["_valid"].tolist() == [True] + [False] * 6


def test_a_rank_may_get_an_empty_batch_of_the_same_types(ds):
    (batch,) = ds[:1].feed(4, rank=1, world_size=2, tail="keep")
    assert (batch["id"].shape, batch["id"].dtype, len(batch["tokens"])) == ((0,), np.int64, 0)


def test_arrow_output_marks_repeats_too(ds):
    table = pa.Table.from_batches(ds.feed(8, tail="pad", output="arrow"))
    assert table.filter(table["_valid"]).drop_columns("_valid") == ds.to_arrow()


def test_batches_stay_valid_and_writing_to_one_changes_no_other(ds):
    kept = []
    for batch in ds.feed(7, tail="pad", window_bytes=500).repeat(2):
        batch["id"] += 100
        kept.append(batch)
    assert ids(kept) == list(range(100, 150)) * 2


def test_short_text_arrives_whole_across_many_chunks(tmp_path):
    texts = [b"%d" % number * 40 for number in range(40_000)]
    rf.write({"id": range(40_000), "text": texts}, tmp_path / "a.tfrecord")
    batches = list(rf.open(tmp_path / "a.tfrecord").feed(33, shuffle=True))
    assert sorted(ids(batches)) == list(range(40_000))
    assert [text for batch in batches for text in batch["text"]] == [texts[n] for n in ids(batches)]


def test_an_empty_file_gives_empty_epochs(tmp_path):
    feed = rf.open(write_shards(tmp_path, [0])).feed(8, shuffle=True, rank=1, world_size=2)
    feed.load_state_dict(feed.state_dict())
    assert (len(feed), list(feed.repeat(2)), feed.epoch) == (0, [], 2)


def test_a_null_without_fill_raises_before_the_first_batch(tmp_path):
    rf.write([{"id": 1, "x": 2.0}] * 99 + [{"id": 2}], tmp_path / "a.tfrecord")
    ds = rf.open(tmp_path / "a.tfrecord")
    with pytest.raises(rf.SchemaError, match="fill"):
        ds.feed(8)
    assert list(ds.feed(8, fill={"x": -1.0}))[-1]["x"][-1] == -1


def noise(batch, rng):
    return {**batch, "noise": rng.random()}


def test_random_transform_depends_on_seed_epoch_and_position_alone(ds):
    def draws(feed):
        return [batch["noise"] for batch in feed]

    feed, resumed = (ds.feed(10, random_transform=noise) for _ in range(2))
    first, second = draws(feed), draws(feed)
    next(iter(resumed))
    resumed.load_state_dict(resumed.state_dict())
    assert draws(resumed) == first[1:]
    reseeded = draws(ds.feed(10, seed=1, random_transform=noise))
    other_rank = draws(ds.feed(5, rank=1, world_size=2, random_transform=noise))
    assert len({*first, *second, *reseeded, *other_rank}) == 20


def test_a_failing_transform_raises_at_its_own_step(ds):
    def fail_at_20(batch):
        if 20 in batch["id"]:
            raise KeyError("mine")
        return batch

    feed, seen = ds.feed(2, transform=fail_at_20), []
    with pytest.raises(KeyError, match="mine"):
        seen.extend(feed)
    assert (ids(seen), feed.state_dict()["position"]) == (list(range(20)), 20)


def test_a_transform_that_forgets_to_return_is_told(ds):
    with pytest.raises(TypeError, match="returned None"):
        list(ds.feed(8, transform=lambda batch: batch.update(x=1)))


def test_a_feed_pickles_with_its_position(ds):
    feed = ds.feed(8, shuffle=True, pad={"tokens": rf.Pad(0)})
    feed.set_epoch(3)
    assert ids(pickle.loads(pickle.dumps(feed))) == ids(feed)


def test_the_repr_says_where_the_feed_stands(tmp_path):
    rf.write({"<b>": list(range(50))}, tmp_path / "a.tfrecord")
    feed = rf.open(tmp_path / "a.tfrecord").feed(8, shuffle=True, rank=1, world_size=2)
    next(iter(feed))
    assert repr(feed) == (
        "<Feed: epoch 0 at 16 of 50 records; steps 4 of 8 (numpy, pad); rank 1 of 2; "
        "shuffle True with seed 0; columns <b>>"
    )
    assert "&lt;b&gt;" in feed._repr_html_()


@pytest.fixture(scope="module")
def sorted_by_label():
    numbers = np.arange(100_000)
    return pa.table({"id": numbers, "label": numbers // 10_000, "x": numbers.astype("f") / 7})


@pytest.mark.parametrize("name", ["a.tfrecord", "a@7.tfrecord", "a@40.tfrecord.gz"])
def test_sorted_data_is_mixed_by_a_window_a_tenth_of_its_size(sorted_by_label, name, tmp_path):
    rf.write(sorted_by_label, tmp_path / name)
    ds = rf.open(tmp_path / name)
    window_bytes = int(ds._source.layout().nbytes.sum()) // 10
    with warnings.catch_warnings(action="error"):
        batches = list(ds.feed(500, shuffle=True, window_bytes=window_bytes))
    assert set(batches[0]["label"]) == set(range(10))
    assert abs(np.corrcoef(ids(batches), np.arange(100_000))[0, 1]) < 0.06


def test_too_few_forward_only_spans_warn_and_name_convert(tmp_path):
    ds = rf.open(write_shards(tmp_path, [300, 300], "gzip stream"))
    with pytest.warns(rf.DataWarning, match="recordfeed convert") as caught:
        ds.feed(8, shuffle=True, window_bytes=2_000)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        ds.feed(8, shuffle=True)


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read_into = [], LocalFile.read_into

    def counted(self, starts, stops, out):
        sizes.append(int((stops - starts).sum()))
        read_into(self, starts, stops, out)

    monkeypatch.setattr(LocalFile, "read_into", counted)
    return sizes


def test_a_rank_reads_its_share_and_a_resume_only_the_rest(tmp_path, bytes_read):
    rf.write({"x": [bytes(1_000)] * 64_000}, tmp_path / "a@3.tfrecord")
    ds, size = rf.open(tmp_path), sum(path.stat().st_size for path in tmp_path.iterdir())
    for rank in range(8):
        feed = ds.feed(64, shuffle=True, rank=rank, world_size=8, window_bytes=size // 4)
        bytes_read.clear()
        assert sum(1 for _ in feed) == 125
        assert size / 8.1 < sum(bytes_read) < 1.3 * size / 8

    feed = ds.feed(64, shuffle=True, window_bytes=size // 4)
    feed.load_state_dict(feed.state_dict() | {"position": 57_600})
    bytes_read.clear()
    assert sum(1 for _ in feed) == 100
    assert 0 < sum(bytes_read) < size / 3


@pytest.mark.parametrize("name", ["a.tfrecord", "a.parquet"])
def test_a_view_is_refused_up_front_only_if_it_holds_the_null(tmp_path, name):
    rf.write({"id": list(range(50)), "label": [1] * 49 + [None]}, tmp_path / name)
    ds = rf.open(tmp_path / name)
    for view in (ds[10:], ds.filter(pc.field("id") > 5)[::-1]):
        with pytest.raises(rf.SchemaError, match="Some records have no value for 'label'"):
            view.feed(4)
    for view in (ds[:49], ds.filter(pc.field("id") < 49), ds.filter(pc.field("label").is_valid())):
        assert ids(view.feed(4)) == list(range(49))


@pytest.mark.parametrize("limit", [{"epochs": 3}, {"until_epoch": 3}])
def test_repeat_loads_the_next_epoch_ahead_but_none_past_its_last(tmp_path, bytes_read, limit):
    rf.write({"id": range(4_000), "x": [bytes(100)] * 4_000}, path := tmp_path / "a.tfrecord")
    ds, size = rf.open(path), path.stat().st_size
    plain = ds.feed(10, shuffle=True)
    expected = [ids(plain) for _ in range(3)]
    bytes_read.clear()
    batches = ds.feed(10, shuffle=True).repeat(**limit)
    first = ids(islice(batches, 400))
    deadline = time.monotonic() + 60
    while sum(bytes_read) < 2 * size and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sum(bytes_read) == 2 * size
    assert [first, ids(islice(batches, 400)), ids(batches)] == expected
    assert sum(bytes_read) == 3 * size


def test_an_epoch_that_was_loaded_ahead_is_dropped_if_another_is_wanted(ds):
    feed, plain = ds.feed(5, shuffle=True), ds.feed(5, shuffle=True)
    batches = feed.repeat()
    assert len(ids(islice(batches, 10))) == 50
    feed.set_epoch(7)
    plain.set_epoch(7)
    assert ids(islice(batches, 10)) == ids(plain)
