import copy
import json
import random
from collections import Counter
from itertools import islice
from pathlib import Path

import conformance
import numpy as np
import pytest
from feed_data import ids, write_shards

import recordfeed as rf
from recordfeed.core.keys import digest
from recordfeed.feed import overruns

pytestmark = pytest.mark.filterwarnings("ignore:.*(mix poorly|never be fed)")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "mix-state-v1.json"
WINDOW_BYTES = 2_000
NAMES = ("web", "code", "tiny", "books")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A record's id, divided by 1000, is its data set's place in NAMES. "tiny" fits its window."""
    shapes = [([90, 0, 63], "plain"), ([40, 31], "gzip stream"), ([3], "plain"), ([57], "zlib")]
    return {
        name: rf.open(write_shards(tmp_path_factory.mktemp(name), *shape, 1000 * number), threads=1)
        for number, (name, shape) in enumerate(zip(NAMES, shapes, strict=True))
    }


def mixed(sources, weights, size=60, **options):
    return rf.mix({name: sources[name] for name in weights}, weights, size=size, **options)


def subject_of(mix):
    subject = conformance.Subject(mix, range(len(mix)), quick=True)
    subject.window_bytes = WINDOW_BYTES
    return subject


def feeds_of(mix, batch_size, world_size, state=None, **options):
    return subject_of(mix).feeds(batch_size, world_size, state, **options)


def reweighted(sources, shuffle=True):
    """A feed on three lanes that has changed its weights twice, and has brought "web" back."""
    state = None
    for weights, steps in (({"web": 5, "code": 2}, 11), ({"code": 1, "tiny": 1}, 3)):
        mix = mixed(sources, weights, reweight=True)
        (feed,) = feeds_of(mix, 7, 1, state, shuffle=shuffle, lanes=3)
        ids(islice(feed.repeat(), steps))
        state = feed.state_dict()
    mix = mixed(sources, {"code": 3, "web": 1, "tiny": 1}, reweight=True)
    return feeds_of(mix, 7, 1, state, shuffle=shuffle)[0]


@pytest.mark.parametrize("shuffle", conformance.SHUFFLES)
@pytest.mark.parametrize("seed", range(10))
def test_over_any_reweightings_a_source_gives_the_start_of_its_own_stream(sources, shuffle, seed):
    """The model of a source is a mix of it alone, which is never stopped."""
    rng, state, seen = random.Random(seed), None, []
    lanes = rng.choice([1, 2, 3, 5, 8])

    def run(mix, steps):
        batch_size, world_size = rng.randint(1, 9), rng.randint(1, 3)
        feeds = feeds_of(mix, batch_size, world_size, state, shuffle=shuffle, lanes=lanes)
        epochs = None if steps else 1
        seen.extend(ids(batch for feed in feeds for batch in islice(feed.repeat(epochs), steps)))
        (saved,) = {json.dumps(feed.state_dict()) for feed in feeds}
        return json.loads(saved)

    for stage in range(8):
        if not stage or rng.random() < 0.8:  # otherwise a plain resume
            weights = {name: rng.randint(1, 9) for name in rng.sample(NAMES, rng.randint(1, 4))}
            mix = mixed(sources, weights, rng.choice([2, 7, 30, 101, 400]), reweight=True)
        state = run(mix, rng.randint(1, 9))
    # Lanes are level only where an epoch ends.
    state = run(mixed(sources, dict.fromkeys(NAMES, 1), 120, reweight=True), None)

    for name, facts in json.loads(state["mix"])["sources"].items():
        own = Counter(number for number in seen if NAMES[number // 1000] == name)
        assert np.ptp([own[row["id"]] for row in sources[name]]) <= 1
        alone = mixed(sources, {name: 1}, own.total()).feed(
            500, shuffle=shuffle, seed=5, lanes=lanes, window_bytes=facts["window_bytes"]
        )
        assert own == Counter(ids(alone))


@pytest.mark.parametrize(
    "check",
    [
        conformance.check_resuming_at_every_step_equals_the_unbroken_run,
        conformance.check_another_world_size_gives_the_same_global_batches,
    ],
)
def test_a_named_mix_resumes_like_any_feed(sources, check):
    check(subject_of(mixed(sources, {"web": 2, "tiny": 1}, 131, reweight=True)))


def test_a_reweighted_epoch_keeps_its_number_and_has_the_new_counts(sources):
    feed = reweighted(sources)
    assert (feed.epoch, feed.state_dict()["position"]) == (1, 0)
    assert Counter(number // 1000 for number in ids(feed)) == {0: 12, 1: 36, 2: 12}


@pytest.mark.parametrize("shuffle", conformance.SHUFFLES)
def test_a_stored_state_of_version_1_resumes_and_reweights_where_it_did(sources, shuffle):
    stored = json.loads(FIXTURE.read_text())[str(shuffle)]
    for weights, key in (({"code": 3, "web": 1, "tiny": 1}, "next"), ({"web": 1}, "reweighted")):
        mix = mixed(sources, weights, reweight=True)
        (feed,) = feeds_of(mix, 7, 1, stored["state"], shuffle=shuffle)
        assert (feed.state_dict() == stored["state"]) == (key == "next")
        assert ids(islice(feed, 3)) == stored[key]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_is_reweighted_under_a_data_loader(sources, tmp_path):
    import torch.distributed.checkpoint as dcp

    from recordfeed.integrations.torch import DataLoader

    before, mix = reweighted(sources), mixed(sources, {"books": 1, "web": 1}, reweight=True)
    next(iter(before))
    dcp.save({"feed": before}, checkpoint_id=tmp_path)
    loader = DataLoader(*feeds_of(mix, 7, 1, shuffle=True))
    dcp.load({"feed": loader}, checkpoint_id=tmp_path)
    (expected,) = feeds_of(mix, 7, 1, before.state_dict(), shuffle=True)
    assert loader.feed.state_dict() == expected.state_dict()
    assert ids(loader) == ids(expected)


def test_loading_a_state_into_a_copy_leaves_the_feed_alone(sources):
    (feed,) = feeds_of(mixed(sources, {"web": 1}, reweight=True), 7, 1, shuffle=True)
    fresh = feed.state_dict()
    copy.copy(feed).load_state_dict(reweighted(sources).state_dict())
    assert feed.state_dict() == fresh


def test_an_epoch_before_the_reweighting_is_that_of_a_fresh_mix(sources):
    feed = reweighted(sources, "global")
    feed.set_epoch(0)
    fresh = mixed(sources, {"code": 3, "web": 1, "tiny": 1})
    assert ids(feed) == ids(*feeds_of(fresh, 7, 1, shuffle="global", lanes=3))


def test_only_a_named_mix_has_the_extra_key(sources):
    plain = {"version", "order", "epoch", "position", "lanes", "settings", "records", "fingerprint"}
    assert rf.mix(sources.values(), source_column="n").feed(4).state_dict().keys() == plain
    assert rf.mix(sources).feed(4).state_dict().keys() == plain | {"mix"}


def test_the_order_of_the_names_changes_only_the_source_column(sources):
    def batch(*names):
        mix = mixed(sources, dict.fromkeys(names, 1), 61, source_column="source")
        return next(iter(mix.feed(61, shuffle=True)))

    one, other = batch("web", "code"), batch("code", "web")
    assert one["id"].tolist() == other["id"].tolist()
    assert one["source"].tolist() == (one["id"] // 1000).tolist() == (1 - other["source"]).tolist()


def test_a_source_without_weight_keeps_its_number(sources):
    mix = rf.mix(sources.values(), [0, 1, 0, 1], source_column="source")
    batch = next(iter(mix.feed(20, output="arrow")))
    assert batch["source"].to_pylist() == [number // 1000 for number in batch["id"].to_pylist()]


def test_a_state_that_does_not_fit_is_refused_with_the_cause(sources):
    state, weights = reweighted(sources).state_dict(), {"code": 3, "web": 1, "tiny": 1}

    def refused(match, mix, state=state, **options):
        with pytest.raises(rf.StateError, match=match):
            feeds_of(mix, 7, 1, state, shuffle=True, **options)

    same, later = mixed(sources, weights), state["mix"].replace('"version": 1', '"version": 2')
    refused("pass reweight=True", mixed(sources, weights, 61))
    refused("lanes=3", same, lanes=2)
    refused("seed=5", same, seed=6)
    refused("under the name 'web'", rf.mix({"web": sources["books"]}, reweight=True))
    refused("other data", rf.mix([sources[name] for name in weights], weights.values(), size=60))
    refused("damaged", same, {**state, "mix": state["mix"].replace("36", "35")})
    refused("version 2", same, {**state, "mix": later, "fingerprint": digest(later)})
    unnamed = feeds_of(sources["web"], 7, 1, shuffle=True)[0].state_dict()
    refused("not saved by a named mix", same, unnamed)


def test_arguments_that_do_not_fit_are_named(sources):
    with pytest.raises(ValueError, match=r"weights are for \['wbe'\]"):
        rf.mix(sources, {"wbe": 1})
    with pytest.raises(ValueError, match="needs names"):
        rf.mix(sources.values(), reweight=True)
    with pytest.raises(TypeError, match="must be text, not 1"):
        rf.mix({1: sources["web"]})
    with pytest.raises(rf.SchemaError, match="column 'id' already"):
        rf.mix(sources, source_column="id").feed(4)
    with pytest.raises(rf.SchemaError, match="'web' and 'ids' of the mix have different columns"):
        rf.mix({"web": sources["web"], "ids": sources["code"].select(["id"])}).feed(4)


def test_an_epoch_that_starts_again_draws_new_random_numbers(sources):
    drawn, state = [], None
    for weight in (1, 2, 3):
        mix = mixed(sources, {"web": weight, "code": 1}, reweight=True)
        feed, resumed = (mix.feed(5, random_transform=lambda _, rng: rng.random()) for _ in "ab")
        if state:
            feed.load_state_dict(state)
        batches = iter(feed)
        drawn += islice(batches, 4)
        resumed.load_state_dict(state := feed.state_dict())
        assert list(resumed) == list(batches)
    assert len(set(drawn)) == 12


def test_windows_that_outgrow_window_bytes_are_warned_of(sources, monkeypatch):
    monkeypatch.setattr(overruns, "_TRIFLE_WINDOW_BYTES", 0)
    (first,) = feeds_of(mixed(sources, {"web": 1}), 5, 1, shuffle=True)
    mix = mixed(sources, {"web": 1, "code": 1}, reweight=True)
    (feed,) = feeds_of(mix, 5, 1, first.state_dict(), shuffle=True)
    with pytest.warns(rf.DataWarning, match="windows of this mix add up to"):
        next(iter(feed))
