import pickle

import conformance
import imagecodecs
import numpy as np
import pytest
import wire
from tfds_data import features, image, sequence, tensor, write

import recordfeed as rf
from recordfeed.source.views import jobs, regroup

TREE = features(
    name=tensor("int64"),
    steps=sequence(
        features(
            id=tensor("int64"), action=tensor("float32", 2), seen=features(image=image(2, 2, 1))
        )
    ),
)


def episode(name, steps):
    """A step's id is 100 times the episode's name plus its own number, which is also its pixel."""
    pixels = [imagecodecs.png_encode(np.full((2, 2), n, np.uint8)) for n in range(steps)]
    return {
        "name": name,
        "steps/id": [100 * name + n for n in range(steps)],
        "steps/action": [0.5] * 2 * steps or None,
        "steps/seen/image": pixels or None,
    }


def episodes(folder, *shards, **options):
    names = iter(range(1000))
    write(folder, TREE, [[episode(next(names), steps) for steps in shard] for shard in shards])
    return rf.open(folder, **options)


def windows(dataset, name="id"):
    return [row[name].tolist() for row in dataset]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(jobs, "_GROUP_BYTES", 2000)
    monkeypatch.setattr(regroup.Regrouped, "piece_bytes", 3000)


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conformance(check, tmp_path):
    shards = [9, 2, 30, 0, 3] * 2, [], [14, 1, 25] * 3
    lengths = [steps for shard in shards for steps in shard]
    ids = [100 * name + n for name, steps in enumerate(lengths) for n in range(steps - 2)]
    dataset = episodes(tmp_path, *shards).select(["steps/id"]).steps(3)
    check(conformance.Subject(dataset, ids, lambda batch: batch["id"][:, 0], quick=True))


def test_windows_never_cross_an_episode(tmp_path):
    dataset = episodes(tmp_path, [5, 2]).steps(3)
    assert (len(dataset), windows(dataset)) == (3, [[0, 1, 2], [1, 2, 3], [2, 3, 4]])


def test_stride_may_skip_steps(tmp_path):
    dataset = episodes(tmp_path, [8, 2]).steps(2, stride=3)
    assert windows(dataset) == [[0, 1], [3, 4], [6, 7], [100, 101]]


@pytest.mark.parametrize(
    ("pad", "ids", "mask"),
    [
        ("start", [[0, 0], [0, 1]], [[0, 1], [1, 1]]),
        ("end", [[0, 1], [1, 1]], [[1, 1], [1, 0]]),
        (True, [[0, 0], [0, 1], [1, 1]], [[0, 1], [1, 1], [1, 0]]),
    ],
)
def test_padding_repeats_the_edge_and_is_masked(tmp_path, pad, ids, mask):
    dataset = episodes(tmp_path, [2, 0]).steps(2, pad=pad)
    assert (windows(dataset), windows(dataset, "_mask")) == (ids, mask)


def test_a_batch_is_the_nested_step_fields_of_the_same_steps(tmp_path):
    dataset = (
        episodes(tmp_path, [9, 20, 4] * 4, [7] * 8).select(["steps", "name"]).steps(3, pad=True)
    )
    for batch in dataset.feed(16, shuffle=True, tail="drop"):
        assert batch.keys() == {"id", "action", "seen", "name", "_mask"}
        assert (batch["action"].shape, batch["seen"]["image"].shape) == (
            (16, 3, 2),
            (16, 3, 2, 2, 1),
        )
        np.testing.assert_array_equal(batch["seen"]["image"][..., 0, 0, 0], batch["id"] % 100)
        np.testing.assert_array_equal(batch["name"], batch["id"][:, 0] // 100)


def test_loaded_windows_share_their_steps_and_keep_no_others(tmp_path):
    dataset = episodes(tmp_path, [50]).steps(4)
    block = dataset._source.reader(dataset._projection(True)).load(np.array([10, 11, 12, 30]))
    (piece,) = block.firsts[0]._pieces
    assert piece.content["id"].to_pylist() == [10, 11, 12, 13, 14, 15, 30, 31, 32, 33]


def test_views_partitions_and_pickles_of_windows_agree(tmp_path):
    dataset = episodes(tmp_path, [3, 4], [5], split="train[1:]").steps(3)
    expected = windows(dataset)
    parts = pickle.loads(pickle.dumps(dataset.partitions(1)))
    assert [window for part in parts for window in windows(part)] == expected
    assert (len(expected), windows(dataset[1::2].select(["id"]))) == (5, expected[1::2])
    assert dataset[-1]["seen"]["image"].shape == (3, 2, 2, 1)


def test_replaced_data_is_counted_again(tmp_path):
    assert len(episodes(tmp_path, [3, 4]).steps(4)) == 1
    assert windows(episodes(tmp_path, [4, 3]).steps(4)) == [[0, 1, 2, 3]]


@pytest.mark.filterwarnings("ignore:.*Skipped")
def test_a_damaged_episode_is_reported_every_time(tmp_path):
    (path,) = episodes(tmp_path, [3, 3]).files
    with open(path, "r+b") as file:
        file.seek(40)
        file.write(b"\xff\xfe")
    for _ in range(2):
        dataset = rf.open(tmp_path, on_damage="skip").steps(3)
        assert (windows(dataset), len(dataset.damage)) == ([[100, 101, 102]], 1)
    with pytest.raises(rf.CorruptRecordError, match="record 0 "):
        len(rf.open(tmp_path).steps(3))


def test_a_field_with_too_few_steps_is_named(tmp_path):
    write(tmp_path, TREE, [[episode(0, 3), episode(1, 3) | {"steps/action": [0.5, 0.5]}]])
    with pytest.raises(
        rf.SchemaError, match=r"record 1 .* 3 steps, but 1 values of 'steps/action'"
    ):
        list(rf.open(tmp_path).steps(2))


def test_feature_lists_make_windows_too(tmp_path):
    lists = {
        "one": [1, 2, 3],
        "two": [[1.0, 2.0]] * 3,
        "any": [[1], [], [2, 3]],
        "raw": [b"ab"] * 3,
    }
    short = {name: steps[:2] for name, steps in lists.items() if name != "one"}
    payloads = wire.example({"label": 7, "n": 2}, lists), wire.example({"label": 8, "n": 2}, short)
    (tmp_path / "data").write_bytes(wire.frames(*payloads))
    dataset = rf.open(tmp_path / "data", decode={"raw": rf.RawArray("uint8", ("n",))})
    (batch,) = (
        dataset.select([*lists, "label"]).steps(2).feed(4, fill={"one": -1}, pad={"any": rf.Pad(9)})
    )
    assert batch.keys() == {"one", "two", "any", "any_length", "raw", "label"}
    assert batch["one"].tolist() == [[1, 2], [2, 3], [-1, -1]]
    assert (batch["two"].shape, batch["raw"].shape) == ((3, 2, 2), (3, 2, 2))
    assert batch["any"][1].tolist() == [[9, 9], [2, 3]]
    assert (batch["any_length"][1].tolist(), batch["label"].tolist()) == ([0, 2], [7, 7, 8])


def test_feature_lists_of_different_lengths_need_a_selection(tmp_path):
    (tmp_path / "data").write_bytes(wire.frames(wire.example({}, {"a": [1, 2], "b": [1]})))
    dataset = rf.open(tmp_path / "data")
    with pytest.raises(rf.SchemaError, match=r"1 steps of 'b' but 2 of 'a'\. select\(\)"):
        len(dataset.steps())
    assert windows(dataset.select(["a"]).steps(), "a") == [[1], [2]]


@pytest.mark.parametrize("lists", [{"a": [1, None, 3], "b": [1, 2, 3]}, {"b": [1, 2, 3]}])
def test_a_null_step_raises_before_the_first_batch(tmp_path, lists):
    whole = wire.example({}, {"a": [1, 2, 3], "b": [1, 2, 3]})
    (tmp_path / "data").write_bytes(wire.frames(whole, wire.example({}, lists)))
    with pytest.raises(rf.SchemaError, match="no value for 'a'"):
        rf.open(tmp_path / "data").steps(2).feed(1)


def test_large_episodes_have_one_fingerprint_and_released_states_still_load(tmp_path):
    """The release saved these states on a machine where its floats made the grain 10,000,000."""
    payloads = (wire.example({}, {"id": [2 * n, 2 * n + 1]}) for n in range(100))
    (tmp_path / "data").write_bytes(wire.frames(*payloads))
    records = rf.open(tmp_path / "data")
    layout = records._source.layout()
    layout.nbytes[:] = layout.counts * 10_000_001
    dataset = records.steps()
    assert dataset._source.layout().grain == 10_000_001
    for data, fingerprint, following in [
        (dataset, "629052fbf1ca7dfdc115b4162d6cbaff", [146, 50, 63, 35]),
        (
            rf.mix([dataset[10:], dataset[::2]]),
            "ed1832bc5ec37c13463336b485825889",
            [60, 39, 113, 70],
        ),
    ]:
        feed = data.feed(4, shuffle=True)
        feed.load_state_dict(feed.state_dict() | {"position": 4, "fingerprint": fingerprint})
        assert next(iter(feed))["id"][:, 0].tolist() == following
