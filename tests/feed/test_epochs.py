"""When an epoch ends, in the loops that trainers really run, and the state of earlier batches."""

import copy
import warnings
from itertools import islice

import pytest
from feed_data import counted, ids, numbered

import recordfeed as rf


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path, 100)


def at(feed, position):
    feed.load_state_dict(feed.state_dict() | {"position": position})
    return feed


def test_a_counted_loop_gives_the_same_epochs_as_a_plain_one(ds):
    def feed():
        return ds.feed(10, shuffle=True, random_transform=lambda b, rng: (ids([b]), rng.random()))

    one, other = feed(), feed()
    assert [counted(one) for _ in range(3)] == [list(other) for _ in range(3)]


def test_after_its_last_batch_an_epoch_is_still_current_and_can_be_run_again(ds):
    feed = ds.feed(10, shuffle=True)
    first = ids(counted(feed))
    assert (feed.epoch, feed.state_dict()["position"]) == (0, 100)
    feed.set_epoch(0)
    assert ids(counted(feed)) == first != ids(counted(feed))
    assert feed.epoch == 1


def test_the_epoch_after_a_resumed_one_is_whole(ds):
    feed = at(ds.feed(10), 40)
    assert ids(islice(feed, 6)) == list(range(40, 100))
    feed.set_epoch(0)
    assert ids(islice(feed, 6)) == list(range(40, 100))
    assert ids(islice(feed, 10)) == list(range(100))


def test_an_iterator_takes_its_position_at_its_first_batch(ds):
    feed, saved = ds.feed(10, shuffle=True), ds.feed(10, shuffle=True)
    saved.set_epoch(2)
    batches = iter(feed)
    feed.load_state_dict(at(saved, 30).state_dict())
    feed.sampler.set_epoch(2)
    assert (ids(batches), feed.batch_sampler) == (ids(saved), None)


def test_a_peek_at_an_epochs_only_batch_does_not_end_it(ds):
    for feed in (ds.feed(100, shuffle=True), at(ds.feed(10, shuffle=True), 90)):
        assert ids([next(iter(feed))]) == ids([next(iter(feed))]) == ids(feed)
        assert feed.epoch == 1


def test_a_peek_leaves_the_state_of_a_running_loop_alone(ds):
    feed, places = ds.feed(40), []
    for _ in feed.repeat(2):
        next(iter(feed))
        places.append((feed.epoch, feed.state_dict()["position"]))
    assert places == [(epoch, position) for epoch in (0, 1) for position in (40, 80, 100)]


def test_an_old_iterator_that_runs_out_does_not_move_the_feed_back(ds):
    feed = ds.feed(50)
    old = iter(feed)
    next(old), next(old), list(feed)
    assert (list(old), feed.epoch) == ([], 2)


def test_a_copy_moves_on_its_own(ds):
    feed = at(ds.feed(10), 40)
    assert ids(copy.copy(feed)) == ids(feed) == list(range(40, 100))


def test_leaving_a_resumed_epoch_unfinished_warns(ds):
    with pytest.warns(rf.DataWarning, match="60 records left"):
        at(ds.feed(10), 40).set_epoch(1)
    with warnings.catch_warnings(action="error"):
        at(ds.feed(10), 100).set_epoch(1)
        at(ds.feed(30, tail="drop"), 90).set_epoch(1)
        next(iter(feed := ds.feed(10)))
        feed.set_epoch(1)


def test_only_a_trainer_that_leaves_its_first_epoch_at_once_is_warned(ds):
    def train(feed, epochs, batches):
        for epoch in epochs:
            feed.sampler.set_epoch(epoch)
            list(islice(feed, batches))

    for batches, left in ((0, 100), (1, 90)):
        with pytest.warns(rf.DataWarning, match=f"epoch 3 and left it at once, with {left} rec"):
            train(ds.feed(10), (3, 4), batches)
    with warnings.catch_warnings(action="error"):
        train(ds.feed(10), range(4), 1)
        train(ds.feed(10), (3, 4), 2)
        train(ds.feed(100), (3, 4), 1)


@pytest.mark.parametrize("stop", [5, 10, 25, 30, 31])
def test_repeat_until_an_epoch_ends_at_the_same_place_after_a_resume(stop, ds):
    before, after = ds.feed(10, shuffle=True), ds.feed(10, shuffle=True)
    seen = ids(islice(before.repeat(until_epoch=3), stop))
    after.load_state_dict(before.state_dict())
    seen += ids(after.repeat(until_epoch=3))
    assert seen == ids(ds.feed(10, shuffle=True).repeat(3))


@pytest.mark.parametrize(("batch_size", "start"), [(30, 0), (30, 60), (100, 0), (30, 100)])
def test_unused_gives_each_earlier_state_back_to_the_last_move(ds, batch_size, start):
    feed = at(ds.feed(batch_size), start)
    if start < 100:
        next(iter(feed))  # a peek is no earlier batch
    states = [feed.state_dict() | {"position": start}]
    for _ in feed.repeat(3):
        states.append(feed.state_dict())
        assert [feed.state_dict(unused=n) for n in range(len(states))] == states[::-1]
    assert feed.state_dict(unused=1) == states[-2]
    with pytest.raises(ValueError, match=f"the {len(states) - 1} batches"):
        feed.state_dict(unused=len(states))
    feed.set_epoch(7)
    with pytest.raises(ValueError, match="the 0 batches"):
        feed.state_dict(unused=1)
