"""`steps` with `offsets` and `episode`. Plain windows are in formats/test_steps.py."""

import gzip
import random
from itertools import pairwise

import conformance
import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from tfds_data import features, image, sequence, tensor, write

import recordfeed as rf
from recordfeed.source.views import jobs

pytestmark = pytest.mark.filterwarnings("ignore:.*(mix poorly|Skipped)")


def table_of(lengths):
    """One row a step. Two values take turns in `episode`, so only runs can tell episodes apart."""
    episodes = [f"run {n % 2}" for n, length in enumerate(lengths) for _ in range(length)]
    ids = pa.array(range(len(episodes)))
    return pa.table({"id": ids, "a": ids, "b": ids, "episode": episodes})


def frames(folder, table, cuts=(), group=5):
    for number, (start, stop) in enumerate(pairwise([0, *cuts, len(table)])):
        pq.write_table(table[start:stop], folder / f"{number:02}.parquet", row_group_size=group)
    return rf.open(folder)


def model(lengths, length=1, stride=1, pad=False, offsets=None):
    first = 0
    for steps in lengths:
        before, after = (length - 1 if pad in (True, edge) else 0 for edge in ("start", "end"))
        for at in range(-before, steps + after - length + 1, stride):
            row = {"id": first + at, "a": first + at, "b": first + at}
            for name, each in (offsets or dict.fromkeys(row, range(length))).items():
                row[name] = [first + min(max(at + n, 0), steps - 1) for n in each]
                if offsets or pad:
                    row[f"{name * bool(offsets)}_mask"] = [0 <= at + n < steps for n in each]
            yield row
        first += steps


@pytest.mark.parametrize("seed", range(30))
def test_both_plans_give_the_rows_of_a_model(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(jobs, "_GROUP_BYTES", 300)
    rng = random.Random(seed)
    lengths = [rng.choice([1, 2, 3, 7, 20]) for _ in range(rng.randint(1, 9))]
    options = {"stride": rng.choice([1, 1, 2, 5])}
    if seed % 2:
        options["offsets"] = {name: rng.sample(range(-4, 9), rng.randint(1, 3)) for name in "ab"}
    else:
        options |= {"length": rng.randint(1, 4), "pad": rng.choice([False, True, "start", "end"])}
    table, expected = table_of(lengths), list(model(lengths, **options))
    cuts = sorted(rng.choices(range(len(table)), k=3))
    by_step = frames(tmp_path, table, cuts, rng.randint(1, 9)).select(["id", "a", "b"])
    lists = [[*range(*edges)] for edges in pairwise(np.cumsum([0, *lengths]))]
    rf.write(dict.fromkeys(["id", "a", "b"], lists), whole := tmp_path / "_whole" / "a.parquet")

    for ds in (by_step.steps(**options, episode="episode"), rf.open(whole).steps(**options)):
        assert ds.to_arrow().to_pylist() == expected
        assert [row for part in ds.partitions(1) for row in part.to_arrow().to_pylist()] == expected
        for shuffle in conformance.SHUFFLES if expected else ():
            feed = ds.feed(4, shuffle=shuffle, lanes=2, window_bytes=600, output="arrow")
            fed = [row for batch in feed for row in batch.to_pylist()]
            assert sorted(fed, key=expected.index) == sorted(expected, key=expected.index)
        for name in ds.schema.names:
            assert ds.select([name]).to_arrow().to_pylist() == [{name: r[name]} for r in expected]


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conformance(check, tmp_path):
    ds = frames(tmp_path, table_of([9, 2, 30, 1, 3] * 4), [50, 51, 120], 16)
    ds = ds.steps(offsets={"a": range(-1, 1), "b": range(8)}, episode="episode")
    check(conformance.Subject(ds, range(180), quick=True))


class Pixel(rf.Decoder):
    """Notes each frame that it is given."""

    def __init__(self):
        self.seen = []

    def __call__(self, data):
        self.seen.append(value := int(imagecodecs.png_decode(data)[0, 0]))
        return value


@pytest.fixture
def robot(tmp_path):
    pixels = [imagecodecs.png_encode(np.full((2, 2), n, np.uint8)) for n in range(12)]
    observation = features(image=image(2, 2, 1), state=tensor("int64"))
    step = features(observation=observation, action=tensor("float32", 2), reward=tensor("int64"))
    episode = {"steps/observation/image": pixels, "steps/action": [*np.arange(24.0)], "name": 7}
    episode |= {"steps/observation/state": [*range(12)], "steps/reward": [*range(12)]}
    write(tmp_path / "_robot", features(steps=sequence(step), name=tensor("int64")), [[episode]])
    return tmp_path / "_robot"


def test_a_key_is_a_prefix_and_the_longest_counts(robot):
    offsets = {"observation": range(-1, 1), "observation/state": [-3], "action": range(8)}
    ds = rf.open(robot).select(["steps", "name"]).steps(offsets=offsets)
    (batch,) = ds.feed(12)
    assert batch["observation"]["image"].shape == (12, 2, 2, 2, 1)
    assert batch["observation"]["state"].ravel().tolist() == [0, 0, 0, *range(9)]
    assert batch["observation"]["state_mask"].sum() == 9
    assert batch["observation_mask"][:2].tolist() == [[False, True], [True, True]]
    assert batch["action"][10, :, 0].tolist() == [20] + [22] * 7
    assert batch["action_mask"].sum(1).tolist() == [8] * 5 + [7, 6, 5, 4, 3, 2, 1]
    assert (batch["reward"].tolist(), batch["name"].tolist()) == ([*range(12)], [7] * 12)


def test_only_the_frames_that_are_asked_for_are_decoded(robot):
    ds = rf.open(robot, decode={"steps/observation/image": (decoder := Pixel())})
    ds = ds.steps(offsets={"observation": [-4, 0], "action": range(8)})
    (batch,) = ds[6:7].feed(1)
    assert batch["observation"]["image"].tolist() == [decoder.seen] == [[2, 6]]


def test_rows_are_written_and_come_through_loader_workers(robot, tmp_path):
    from recordfeed.integrations.torch import DataLoader

    by_step = frames(tmp_path, table_of([5, 7]), [3]).steps(3, pad=True, episode="episode")
    at_offsets = rf.open(robot).steps(offsets={"action": range(3)})
    for ds, name in ((by_step, "id"), (at_offsets, "action")):
        (loaded,) = DataLoader(ds.feed(99), num_workers=1)
        assert loaded[name].tolist() == ds.to_arrow()[name].to_pylist()
        rf.write(ds, path := tmp_path / "_written" / f"{name}.parquet")
        assert rf.open(path).to_arrow().to_pylist() == ds.to_arrow().to_pylist()


@pytest.mark.parametrize("form", ["parquet", "gzip"])
def test_a_shuffled_epoch_reads_at_most_twice_the_data(tmp_path, form):
    rng = random.Random(0)
    rows = [{"id": n, "episode": n // 170, "image": rng.randbytes(4000)} for n in range(6000)]
    for number in range(4):
        shard, path = rows[1500 * number :][:1500], tmp_path / f"{number}"
        if form == "gzip":
            rf.write(shard, path, format="tfrecord")
            path.write_bytes(gzip.compress(path.read_bytes(), 0))
        else:
            pq.write_table(pa.Table.from_pylist(shard), path, row_group_size=750)
    ds = rf.open(tmp_path, threads=1)
    ds = ds.steps(offsets={"image": [-1, 0], "id": range(8)}, episode="episode")
    feed = ds.feed(64, shuffle=True, window_bytes=1 << 20)
    assert sorted(n for batch in feed for n in batch["id"][:, 0]) == [*range(6000)]
    assert 1 <= feed.stats().bytes_read / (6000 * 4000) <= 2


def test_no_row_crosses_a_damaged_record_where_an_episode_may_have_ended(tmp_path):
    options = {"compression": "none", "row_group_size": 2, "write_page_checksum": True}
    table = pa.table({"id": range(8), "episode": [*"aaa", "lost", *"bbbb"]})
    pq.write_table(table, path := tmp_path / "a.parquet", write_statistics=False, **options)
    path.write_bytes(path.read_bytes().replace(b"lost", b"l?st"))
    ds = rf.open(path, on_damage="skip").steps(2, pad="start", episode="episode")
    assert ds.select(["id"]).to_arrow()["id"].to_pylist() == [
        [0, 0],
        [0, 1],
        [4, 5],
        [5, 6],
        [6, 7],
    ]
    assert len(ds.damage) == 1


def test_episodes_from_a_function_with_no_key_are_not_cached(tmp_path):
    ds = frames(tmp_path, table_of([12])).select(["id"])
    for size in (3, 4):
        made = ds.map(lambda batch, size=size: {"episode": batch["id"] // size})
        assert len(made.steps(size, episode="episode")) == 12 // size


def test_a_state_from_other_offsets_is_refused(robot):
    one, other = (rf.open(robot).steps(offsets={"action": range(n)}).feed(4) for n in (2, 3))
    with pytest.raises(rf.StateError, match="other data"):
        one.load_state_dict(other.state_dict())


def test_real_frames_warn_without_episode_and_make_chunks_with_it(corpus):
    path = corpus / "croissant" / "pollen-robotics" / "train" / "0000.parquet"
    ds, actions = rf.open(path), pq.read_table(path)["action"].to_pylist()
    with pytest.warns(rf.DataWarning, match="episode='episode_index'") as caught:
        ds.steps(3)
    assert caught[0].filename == __file__
    ds = ds.cast(dict.fromkeys(["action", "observation.state"], pa.list_(pa.float32(), 19)))
    with pytest.raises(rf.SchemaError, match="episode="):
        ds.steps(3)
    ds = ds.steps(offsets={"observation": [-1, 0], "action": range(8)}, episode="episode_index")
    (batch,) = ds.feed(10)
    assert batch["observation.state"].shape == (10, 2, 19)
    assert batch["action"][4].tolist() == actions[4:] + actions[-1:] * 2


@pytest.mark.filterwarnings("error")
def test_whole_episodes_with_an_id_do_not_warn(tmp_path):
    rf.write({"episode_id": [1, 2], "x": [[1, 2], [3]]}, tmp_path / "a.parquet")
    assert len(rf.open(tmp_path).steps(2)) == 1


def test_bad_arguments_and_data_are_named(tmp_path):
    table = {"e": [1, 1, None], "xs": [[1], [2], [3]], "x": [b"ab"] * 3, "n": [2] * 3}
    ds = frames(tmp_path, pa.table(table | {"x_mask": [True] * 3}))
    for offsets in ({"x": []}, {"x": 3}, {"x": [0.5]}, {1: [0]}, range(3)):
        with pytest.raises(ValueError, match="offsets must give"):
            ds.steps(offsets=offsets)
    with pytest.raises(ValueError, match="Leave out length"):
        ds.steps(2, offsets={"xs": [0]})
    for match, options in {
        "Did you mean 'xs'": {"offsets": {"xss": [0]}},
        "no column 'take'": {"episode": "take"},
        "'xs' is list": {"episode": "xs"},
        "two columns 'x_mask'": {"episode": "n", "offsets": {"x": [0]}},
        r"record 2 has no value for 'e'.*filter\(\)": {"episode": "e"},
    }.items():
        with pytest.raises(rf.SchemaError, match=match):
            len(ds.steps(**options))
    assert len(ds.filter(pc.field("e").is_valid()).steps(2, episode="e")) == 1

    sized = rf.open(tmp_path, decode={"x": rf.RawArray("uint8", shape=("n",))})
    with pytest.raises(rf.SchemaError, match=r"decoder of 'x' needs 'n'.*map\("):
        sized.steps(2, episode="n")
    decoded = sized.map(lambda batch: batch, columns=["x"]).steps(2, episode="n")
    assert decoded[0]["x"].tolist() == [[97, 98]] * 2


@pytest.mark.parametrize("steps", [3, 12])
def test_episodes_cached_under_a_stale_key_are_refused(tmp_path, steps):
    ds = frames(tmp_path, table_of([24]))

    def windows(steps):
        numbered = ds.map(lambda batch: {"run": batch["a"] // steps}, columns=["a"], key="v1")
        return numbered.steps(2, episode="run")

    assert windows(6).to_arrow().num_rows == 20
    with pytest.raises(rf.SchemaError, match=rf"(row|record) {min(steps, 6)} .*new key="):
        windows(steps).to_arrow()


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.uint64])
def test_length_and_stride_may_be_any_numpy_integer(tmp_path, kind):
    ds = frames(tmp_path, table_of([3, 2])).select(["id", "a", "b"])
    steps = ds.steps(kind(127), stride=kind(50), pad=True, episode="episode")
    assert steps.to_arrow().to_pylist() == list(model([3, 2], 127, 50, pad=True))
