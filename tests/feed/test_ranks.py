"""A feed finds its rank when a loop starts, however late a trainer settles it."""

import json
import pickle
import warnings

import pytest
from feed_data import ids, numbered

import recordfeed as rf

pytestmark = pytest.mark.filterwarnings("error::recordfeed.DataWarning")


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path, 100)


@pytest.fixture
def launch(monkeypatch):
    def launch(**variables):
        for name, value in variables.items():
            monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, str(value))

    return launch


def test_the_rank_tail_and_lanes_are_found_at_first_use(ds, launch):
    feed, given = ds.feed(8), ds.feed(8, rank=1, world_size=2)
    batches = iter(feed)
    assert (feed.state_dict()["lanes"], "rank 0 of 1" in repr(feed)) == (1, True)
    launch(RANK=1, WORLD_SIZE=2)
    assert ids(batches) == ids(given) == list(range(50, 100))
    assert feed.state_dict() == given.state_dict()
    assert ids(ds.feed(8, world_size=1)) == list(range(100))


def test_a_loaded_state_keeps_its_lanes_whatever_the_rank(ds, launch):
    feed = ds.feed(8)
    feed.load_state_dict(ds.feed(8, lanes=3).state_dict())
    launch(RANK=1, WORLD_SIZE=2)
    assert ids(feed.repeat(2)) == ids(ds.feed(8, lanes=3).repeat(2))


def test_only_a_loop_raises_while_the_rank_is_unknown(ds, launch):
    launch(WORLD_SIZE=2)  # Lightning's child processes start so
    feed = ds.feed(10)
    assert (len(feed), feed.state_dict()["lanes"]) == (5, 2)
    with pytest.raises(ValueError, match="RANK"):
        ids(feed)
    launch(RANK=0)
    assert ids(feed) == list(range(50))
    with pytest.raises(ValueError, match="needs a rank"):
        ids(ds.feed(8, world_size=4))


@pytest.mark.parametrize("use", [len, ids])
def test_a_rank_that_changes_after_use_is_followed_with_one_warning(ds, launch, use):
    use(feed := ds.feed(10))
    launch(RANK=1, WORLD_SIZE=2)
    with pytest.warns(rf.DataWarning, match="now rank 1 of 2.* 0 of 1") as seen:
        assert ids(feed.repeat(2)) == list(range(50, 100)) * 2
    assert len(seen) == 1


def test_a_process_that_finds_nothing_keeps_the_rank_that_it_inherited(ds, launch):
    feed = ds.feed(10)
    launch(RANK=1, WORLD_SIZE=2)
    sent = pickle.dumps(feed)
    launch(RANK=None, WORLD_SIZE=None)
    assert ids(pickle.loads(sent)) == list(range(50, 100))


CLUSTER = {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 1}}


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": 1, "SLURM_NTASKS": 4, "SLURM_STEP_NUM_TASKS": 4},
        {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 4},
        {"PMI_RANK": 1, "PMI_SIZE": 4},
        {"TF_CONFIG": json.dumps(CLUSTER)},
    ],
)
def test_a_launchers_variables_alone_give_everything_and_a_warning(ds, launch, variables):
    launch(**variables)
    with pytest.warns(rf.DataWarning, match="rank=.*world_size=1") as seen:
        assert ids(ds.feed(10).repeat(2)) == list(range(100)) * 2
    assert len(seen) == 1
    assert ids(ds.feed(10, world_size=1)) == list(range(100))


def test_a_lone_process_of_a_batch_script_is_not_warned(ds, launch):
    launch(SLURM_PROCID=0, SLURM_NTASKS=4, TF_CONFIG="[")
    with warnings.catch_warnings(action="error"):
        assert len(ids(ds.feed(10))) == 100


def test_check_ranks_needs_a_way_to_reach_the_other_ranks(ds):
    ds.feed(8).check_ranks()
    with pytest.raises(RuntimeError, match="no process group"):
        ds.feed(8, rank=0, world_size=2).check_ranks()


def test_a_group_must_be_one_and_come_alone(ds):
    with pytest.raises(TypeError, match="process group"):
        ds.feed(8, group="dp")
    with pytest.raises(ValueError, match="group="):
        ds.feed(8, group="dp", rank=0)
