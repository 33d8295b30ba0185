"""Readers resume exactly, alone and mixed."""

import json
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from petastorm_data import ids, write_tiny

from recordfeed.compat.petastorm import TransformSpec, make_batch_reader, make_reader
from recordfeed.compat.petastorm.ngram import NGram
from recordfeed.compat.petastorm.predicates import in_set
from recordfeed.compat.petastorm.weighted_sampling_reader import WeightedSamplingReader
from recordfeed.core.errors import StateError

FIXTURE = Path(__file__).parents[2] / "fixtures" / "petastorm-state-v1"
SHUFFLED = {"shuffle_rows": True, "shuffle_row_drop_partitions": 2, "num_epochs": 2}
READERS = {
    "rows": lambda url: make_reader(url, **SHUFFLED),
    "predicate": lambda url: make_reader(url, predicate=in_set(["n1"], "name"), **SHUFFLED),
    "shard": lambda url: make_reader(url, cur_shard=1, shard_count=3, filters=[("id", ">", 6)]),
    "batches": lambda url: make_batch_reader(url, **SHUFFLED),
    "ngram": lambda url: make_reader(url, NGram({0: ["id"], 1: ["id"]}, 1, "id"), **SHUFFLED),
    "mixed": lambda url: WeightedSamplingReader([make_reader(url), make_reader(url)], [3, 1]),
}


def states_and_items(reader):
    states, items = [reader.state_dict()], []
    for item in reader:
        items.append(repr(item))
        states.append(reader.state_dict())
    return json.loads(json.dumps([*states, reader.state_dict()])), items


@pytest.mark.parametrize("kind", READERS)
def test_resuming_at_every_item_gives_exactly_the_rest(kind, tmp_path):
    url = write_tiny(tmp_path, range(23))
    states, items = states_and_items(READERS[kind](url))
    assert len(items) > 5
    for done, state in enumerate(states):
        reader = READERS[kind](url)
        reader.load_state_dict(state)
        assert list(map(repr, reader)) == items[done:]


def test_resuming_in_a_large_row_group_decodes_nothing_twice(tmp_path):
    url, seen = write_tiny(tmp_path, range(2500), group=2500), []
    with make_reader(url, shuffle_rows=True) as reader:
        head = ids(islice(reader, 1100))
    spec = TransformSpec(lambda row: seen.append(row["id"]) or row)
    resumed = make_reader(url, shuffle_rows=True, transform_spec=spec)
    resumed.load_state_dict(reader.state_dict())
    assert sorted(head + ids(resumed)) == list(range(2500))
    assert len(seen) == 1400


def test_a_state_survives_a_reset_and_a_move_of_the_data(tiny, tmp_path):
    reader = make_reader(tiny)
    list(reader)
    reader.reset()
    next(reader)
    moved = make_reader(shutil.copytree(tiny, tmp_path / "moved"), ["id"], "dummy")
    moved.load_state_dict(reader.state_dict())
    assert ids(moved) == ids(reader)


def test_a_state_of_version_1_still_resumes():
    saved = json.loads((FIXTURE / "state.json").read_text())
    reader = make_reader(FIXTURE / "store", **SHUFFLED)
    reader.load_state_dict(saved["state"])
    assert ids(reader) == saved["rest"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 2}, "seed=1, not 2"),
        ({"shuffle_rows": True}, "shuffle_rows=False"),
        ({"cur_shard": 1, "shard_count": 2}, "cur_shard=0"),
        ({"filters": [("id", "!=", 3)]}, "filters"),
        ({"predicate": in_set([1], "id")}, "predicate"),
    ],
)
def test_other_settings_are_refused(tiny, options, message):
    with pytest.raises(StateError, match=message):
        make_reader(tiny, **options).load_state_dict(make_reader(tiny, seed=1).state_dict())


def test_other_data_and_other_states_are_refused(tiny, tmp_path):
    state = make_reader(tiny).state_dict()
    with pytest.raises(StateError, match="other data"):
        make_reader(write_tiny(tmp_path, range(100, 140))).load_state_dict(state)
    for bad in (None, {}, {"version": 1}, {**state, "version": 2}, {**state, "item": -1}):
        with pytest.raises(StateError):
            make_reader(tiny).load_state_dict(bad)


def test_a_mix_follows_its_weights_and_numpys_seed(tiny, tmp_path):
    other = write_tiny(tmp_path, range(100, 140))

    def drawn():
        np.random.seed(0)
        readers = [make_reader(url, num_epochs=None) for url in (tiny, other)]
        with WeightedSamplingReader(readers, [4, 1]) as mixed:
            return [i < 100 for i in ids(islice(mixed, 1000))]

    assert drawn() == drawn()
    assert 760 < sum(drawn()) < 840


def test_a_mix_ends_with_a_drawn_reader_and_can_be_reset(tiny):
    mixed = WeightedSamplingReader([make_reader(tiny), make_reader(tiny)], [0, 1])
    assert (len(ids(mixed)), mixed.last_row_consumed, ids(mixed)) == (40, True, [])
    mixed.reset()
    assert len(ids(mixed)) == 40


def test_a_mix_needs_readers_that_are_alike(tiny):
    with pytest.raises(ValueError, match="must agree"):
        WeightedSamplingReader([make_reader(tiny), make_reader(tiny, ["id"])], [1, 1])
