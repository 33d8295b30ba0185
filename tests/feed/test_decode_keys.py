"""`decode_into`, and the keys from which a random decoder draws."""

import multiprocessing
import pickle

import numpy as np
import pyarrow as pa
import pytest
from feed_data import Draw

import recordfeed as rf

COUNT = 300


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "data.tfrecord"
    rows = [
        {"id": i, "a": b"a", "b": b"b" * 50, "frames": [b"f", b"g", b"f"]} for i in range(COUNT)
    ]
    rf.write(rows, path)
    return path


def opened(path, **options):
    return rf.open(path, decode={"a": Draw()}, **options).select(["id", "a"])


def keys_of(*feeds):
    pairs = {
        p for f in feeds for b in f for p in zip(b["id"].tolist(), b["a"].tolist(), strict=True)
    }
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def test_the_keys_never_change(path):
    feed = opened(path)[:2].feed(2, seed=7)
    mixed = rf.mix({"web": opened(path)[:1]}, size=2).feed(2, seed=7)
    found = [batch["a"].tolist() for batch in (*feed.repeat(2), *mixed)]
    assert found == [
        [0xE9ABFDAD165FB3C2, 0x706BB396D8CC9C05],
        [0xE27D61405F7FE549, 0x0DF1F276584AA5DC],
        [0xC685F3742D074D83, 0xFBEF2572CF517548],
    ]


@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize(("world_size", "threads"), [(1, 1), (3, 2)])
def test_a_record_has_one_key_however_it_is_read(path, shuffle, world_size, threads):
    options = {"shuffle": shuffle, "world_size": world_size, "window_bytes": 4000}
    feeds = [opened(path, threads=threads).feed(7, rank=r, **options) for r in range(world_size)]
    assert keys_of(*feeds) == keys_of(opened(path).feed(COUNT))


def test_keys_differ_by_record_epoch_and_seed(path):
    feed = opened(path).feed(64)
    epochs = [keys_of(feed), keys_of(feed), keys_of(opened(path).feed(64, seed=1))]
    assert len({key for epoch in epochs for key in epoch.values()}) == 3 * COUNT


def test_keys_survive_a_resume_and_a_pickle(path):
    feed = opened(path).feed(32, shuffle=True)
    feed.set_epoch(3)
    batches = iter(feed)
    next(batches)
    resumed = opened(path).feed(5, shuffle=True)
    resumed.load_state_dict(feed.state_dict())
    assert keys_of(pickle.loads(pickle.dumps(resumed))) == keys_of(batches)


def test_a_view_numbers_its_own_records(path):
    whole = keys_of(opened(path).feed(64))
    assert keys_of(opened(path)[100:].feed(64)) == {n + 100: whole[n] for n in range(200)}


@pytest.mark.parametrize("window_bytes", [4000, 1 << 20])
def test_in_a_mix_each_source_and_cycle_has_its_own_keys(path, window_bytes):
    mix = rf.mix([opened(path), opened(path)[:50]], [1, 1], size=2 * COUNT, source_column="source")

    def drawn(size, world_size):
        options = {"world_size": world_size, "shuffle": True, "window_bytes": window_bytes}
        batches = [b for r in range(world_size) for b in mix.feed(size, rank=r, **options)]
        return {row for b in batches for row in zip(b["source"], b["id"], b["a"], strict=True)}

    assert len({key for *_, key in drawn(60, 1)}) == 2 * COUNT
    assert drawn(10, 3) == drawn(60, 1)


def test_columns_and_frames_share_a_key_unless_it_is_named(path):
    decode = {"a": Draw(), "b": Draw("other"), "frames": Draw()}
    ds = rf.open(path, decode=decode)[:40]
    for row in (next(iter(ds.feed(40))), ds[3], next(iter(ds))):
        assert (row["a"] == row["frames"].T).all()
        assert (row["b"] != row["a"]).all()


def test_a_decoder_that_does_not_stack_gets_the_same_keys(path):
    decoder = Draw()
    decoder.stack = False
    (batch,) = rf.open(path, decode={"a": decoder}).feed(COUNT)
    assert batch["a"].dtype == object
    assert dict(enumerate(map(int, batch["a"]))) == keys_of(opened(path).feed(COUNT))


def first_key(ds):
    return int(ds[0]["a"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_outside_a_feed_keys_are_fresh_in_forked_processes_too(path):
    ds = opened(path)
    keys = [first_key(ds), first_key(ds), *(int(row["a"]) for row in ds)]
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        keys += pool.map(first_key, [ds, ds], chunksize=1)
    assert len(set(keys)) == COUNT + 4


def test_a_subclass_with_its_own_call_does_not_inherit_decode_into(path):
    class Own(Draw):
        def __call__(self, data):
            return np.uint64(5)

    assert set(keys_of(rf.open(path, decode={"a": Own()}).feed(64)).values()) == {5}


def test_map_refuses_a_random_decoder_but_passes_it_through(path):
    with pytest.raises(ValueError, match="the decoder of 'a' is random"):
        opened(path).map(dict)
    assert keys_of(opened(path).map(dict, columns=["id"]).feed(64)) == keys_of(opened(path).feed(9))


class Length(rf.Decoder):
    dtype, shape, deterministic = np.dtype("int64"), (), True

    def __init__(self, added=None):
        self.added, self.calls = added or {}, []

    def __call__(self, data):
        raise AssertionError

    def decode_into(self, values, out, keys):
        self.calls.append((values.type, values.to_pylist(), keys.tolist()))
        out[:] = [len(value or b"") for value in values.to_pylist()]

    def _added(self):
        return self.added


def test_decode_into_gets_each_frame_of_a_batch_once(tmp_path):
    rf.write(pa.table({"x": [["a", "bb", "a"], [None, "bb"]]}), tmp_path / "a.parquet")
    decoder = Length()
    (batch,) = rf.open(tmp_path / "a.parquet", decode={"x": decoder}).feed(2, fill={"x": -1})
    assert batch["x"].tolist() == [[1, 2, 1], [-1, 2]]
    assert decoder.calls == [(pa.large_binary(), [b"a", b"bb", None, None, None], [0] * 5)]


def test_an_added_column_has_the_form_and_the_keys_of_its_own(tmp_path):
    rf.write(pa.table({"x": [[b"a", b"bb"], None, [b"a"]]}), tmp_path / "a.parquet")
    ds = rf.open(tmp_path / "a.parquet", decode={"x": Length({"size": Length(), "key": Draw()})})
    (batch,) = ds.feed(3, pad={"x": rf.Pad(-1)})
    (drawn,) = rf.open(tmp_path / "a.parquet", decode={"x": Draw()}).feed(3, pad={"x": rf.Pad()})
    assert list(batch) == ["x", "x_length", "size", "key"]
    assert batch["size"].tolist() == [[1, 2], [0, 0], [1, 0]]
    assert batch["key"].tolist() == drawn["x"].tolist()
    assert (ds[0]["size"].tolist(), ds[1]["size"]) == ([1, 2], None)
    clashing = rf.open(tmp_path / "a.parquet", decode={"x": Length({"x": Length()})})
    for read in (lambda: clashing.feed(3), lambda: clashing[0]):
        with pytest.raises(ValueError, match="adds 'x', which is already a column"):
            read()
