"""What `pack` promises beyond the contract of every view."""

import json
import pickle
from pathlib import Path

import conformance
import grain
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordfeed as rf
from recordfeed.core.keys import digest

pytestmark = pytest.mark.filterwarnings("ignore:.*(mix poorly|Skipped)")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "pack-v1"


def counting(lengths):
    """Documents of these lengths, whose tokens count up from 1."""
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    tokens = np.arange(1, offsets[-1] + 1, dtype=np.int32)
    return pa.table({"tokens": pa.ListArray.from_arrays(offsets, tokens)})


def lognormal(count, median):
    return np.random.default_rng(0).lognormal(np.log(median), 1, count).astype(int) + 1


def arrays(ds):
    table = ds.to_arrow()
    return [np.array(column.to_pylist()) for column in table.columns]


@pytest.fixture
def stored(tmp_path):
    def stored(data, name="data.parquet", **options):
        rf.write(pa.table(data), tmp_path / name)
        return rf.open(tmp_path / name, **options)

    return stored


@pytest.mark.parametrize("length", [1, 7, 64, 5_000])
def test_rows_equal_those_of_grain(stored, length):
    table = counting(lognormal(40 if length == 1 else 700, 12))
    documents = [{"x": np.array(tokens)} for tokens in table["tokens"].to_pylist()]
    source = grain.MapDataset.source(documents).to_iter_dataset(grain.ReadOptions(0, 0))
    theirs = list(
        grain.experimental.ConcatThenSplitIterDataset(source, length_struct={"x": length})
    )
    ours = arrays(stored(table, "data@3.tfrecord").pack("tokens", length))
    for name, column in zip(("x", "x_segment_ids", "x_positions"), ours, strict=True):
        np.testing.assert_array_equal(column, [row[name] for row in theirs])


def test_columns_are_packed_in_step_with_their_own_marks(stored):
    ids = pa.array([[5, 6], [], None, [7, 8, 9], None], pa.list_(pa.uint16()))
    mask = [[False, True], None, None, [True, False, True], []]
    ds = stored({"ids": ids, "mask": mask, "other": range(5)})
    packed = ds.pack(
        ["ids", "mask"], 6, bos={"ids": 1, "mask": 0}, eos={"ids": 2, "mask": 1}, pad={"ids": 3}
    )
    (batch,) = packed.feed(2)
    assert {name: (array.dtype, array.tolist()) for name, array in batch.items()} == {
        "ids": ("uint16", [[1, 5, 6, 2, 1, 7], [8, 9, 2, 3, 3, 3]]),
        "mask": ("bool", [[0, 0, 1, 1, 0, 1], [0, 1, 1, 0, 0, 0]]),
        "segment_ids": ("int32", [[1, 1, 1, 1, 2, 2], [1, 1, 1, 0, 0, 0]]),
        "positions": ("int32", [[0, 1, 2, 3, 0, 1], [0, 1, 2, 0, 0, 0]]),
    }
    assert packed.select("positions")[1]["positions"].tolist() == [0, 1, 2, 0, 0, 0]


@pytest.mark.parametrize("most", [None, 3])
def test_whole_documents_arrive_once_and_unbroken(stored, most):
    lengths = np.minimum(lognormal(2_000, 25), 256)
    ds = stored(counting(lengths)).pack("tokens", 256, split=False, max_segments=most)
    tokens, ids, positions = arrays(ds)
    np.testing.assert_array_equal(np.sort(tokens[ids > 0]), np.arange(1, lengths.sum() + 1))
    firsts = np.repeat(np.cumsum(lengths) - lengths + 1, lengths)
    np.testing.assert_array_equal((tokens - positions)[ids > 0], firsts[tokens[ids > 0] - 1])
    assert ids.max(axis=1).sum() == len(lengths)
    assert ids.max() == most if most else (ids == 0).mean() < 0.02


def test_an_overlong_document_raises_or_is_cut_or_is_split(stored):
    ds = stored(counting([2, 6, 1]))

    def rows(**options):
        return arrays(ds.pack("tokens", 4, eos=99, split=False, **options))[0].tolist()

    with pytest.raises(rf.SchemaError, match="record 1 has 7 tokens, and a row holds 4"):
        ds.pack("tokens", 4, eos=99, split=False).feed(1)
    assert rows(overlong="split") == [[1, 2, 99, 0], [3, 4, 5, 6], [7, 8, 99, 0], [9, 99, 0, 0]]
    for _ in range(2):  # the second plan comes from the cache
        with pytest.warns(rf.DataWarning, match="drops 3 tokens from 1 documents"):
            assert rows(overlong="truncate") == [[1, 2, 99, 0], [3, 4, 5, 6], [9, 99, 0, 0]]


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ("nope", {}, rf.SchemaError, "no column 'nope'"),
        ("text", {}, rf.SchemaError, r"'text' holds string. Turn it into tokens with map\(\)"),
        ("positions", {}, rf.SchemaError, "of its own"),
        ([], {}, ValueError, "at least one column"),
        ("a", {"eos": 256}, rf.SchemaError, "eos=256 does not fit 'a'"),
        ("a", {"pad": -1}, rf.SchemaError, "pad=-1 does not fit 'a'"),
        ("a", {"eos": "</s>"}, TypeError, "eos must be a number"),
        ("a", {"pad": None}, TypeError, "pad must be a number"),
        ("a", {"pad": {"b": 1}}, ValueError, "pad names 'b'"),
        (["a", "b"], {"eos": 2}, ValueError, "eos needs a value for each"),
        ("a", {"max_segments": 2}, ValueError, "pass split=False"),
        (["a", "b"], {}, rf.SchemaError, "record 1 has 2 values of 'a' but 1 of 'b'"),
        ("gap", {}, rf.SchemaError, "record 1 has a null among its 'gap'"),
    ],
)
def test_bad_input_is_named(stored, columns, options, error, message):
    data = {"a": pa.array([[1], [2, 3]], pa.list_(pa.uint8())), "b": [[1], [2]]}
    ds = stored(data | {"gap": [[1], [2, None]], "text": ["x", "y"], "positions": [[0], [0]]})
    with pytest.raises(error, match=message):
        len(ds.pack(columns, 4, **options))


def test_a_plan_is_cached_only_under_a_key_and_a_stale_one_raises(stored):
    ds = stored({"n": [3, 1, 2]})

    def packed(order, key):
        def tokenize(batch):
            return {"tokens": [[n] * order[n] for n in batch["n"].tolist()]}

        return arrays(ds.map(tokenize, key=key).pack("tokens", 6))[0].tolist()

    for key in (None, "1"):
        assert packed([0, 1, 2, 3], key) == [[3, 3, 3, 1, 2, 2]]
    for key in (None, "2"):
        assert packed([0, 3, 2, 1], key) == [[3, 1, 1, 1, 2, 2]]
    with pytest.raises(rf.SchemaError, match=r"record 0 starts some documents .* new key="):
        packed([0, 3, 2, 1], "1")


def test_documents_lost_after_the_scan_make_their_stretch_false(tmp_path):
    path = tmp_path / "data.tfrecord"
    rf.write(counting([2] * 700).append_column("tag", [[f"tag{n:03}" for n in range(700)]]), path)
    plan = rf.open(path).pack("tokens", 100)._source._plan
    path.write_bytes(path.read_bytes().replace(b"tag300", b"tag???").replace(b"tag310", b"tag???"))
    ds = rf.open(path, on_damage="skip").pack("tokens", 100)
    ds._source._plan = plan  # as after decay, which leaves the file's times and so the cache alone
    (batch,) = ds.feed(14)
    assert np.flatnonzero(~batch["_valid"]).tolist() == [5, 6, 7, 8, 9, 10]  # tokens 513 to 1,024
    assert batch["tokens"][batch["_valid"], 0].tolist() == [1, 101, 201, 301, 401, 1101, 1201, 1301]
    assert sorted(note.index for note in ds.damage) == [300, 310]


def test_a_partition_scans_nothing_and_carries_only_its_own_plan(stored, monkeypatch):
    ds = stored(counting(lognormal(3_000, 5)), "data@4.tfrecord").pack("tokens", 16)
    parts, expected = pickle.loads(pickle.dumps(ds.partitions(20_000))), ds.to_arrow()
    monkeypatch.delattr("recordfeed.source.views.pack.plan.Tokens.plan")
    assert pa.concat_tables(part.to_arrow() for part in parts) == expected
    assert max(len(part._source._plan.checksums) for part in parts) <= 4 < len(parts)


def test_long_documents_make_short_stretches(stored):
    ds = stored(counting([300_000] * 9)).pack("tokens", 4_096)
    assert ds._source._plan.documents.tolist() == [0, 4, 7, 9]
    assert ds[600]["tokens"][0] == 600 * 4_096 + 1


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_a_feed_of_packed_rows_keeps_its_promises(tmp_path, check):
    pq.write_table(counting(lognormal(900, 4)), tmp_path / "data", row_group_size=400)
    ds = rf.open(tmp_path).pack("tokens", 32)
    ids = range(1, 32 * len(ds), 32)
    check(conformance.Subject(ds, ids, lambda batch: batch["tokens"][:, 0], quick=True))


@pytest.mark.parametrize("name", ["data@4.tfrecord", "data@4.tfrecord.gz", "data@4.parquet"])
def test_a_shuffled_epoch_reads_each_document_about_once(stored, name):
    table, seen = counting(lognormal(24_000, 10)), []

    def note(batch):
        seen.append(len(batch))
        return batch

    packed = stored(table, name).map(note, input="arrow").pack("tokens", 64)
    # A window has 16 runs of about five stretches, unless the spans only go forward.
    feed = packed.feed(
        64, shuffle=True, window_bytes=(1_500 if name.endswith("tfrecord") else 100) << 10
    )
    seen.clear()
    firsts = np.concatenate([batch["tokens"][:, 0] for batch in feed])
    assert sorted(firsts) == list(range(1, 64 * len(packed), 64)) != firsts.tolist()
    assert len(table) <= sum(seen) < 1.3 * len(table)


def pinned_feed(name, split):
    ds = rf.open(FIXTURE / name, schema=pa.schema({"tokens": pa.list_(pa.int32())}))
    packed = ds.pack("tokens", 32, bos=-1, split=split, overlong="split")
    return packed.feed(16, shuffle=True, seed=3, window_bytes=6_000)


@pytest.mark.parametrize("line", range(4))
def test_a_stored_state_goes_on_with_the_same_rows(line):
    name, split, state, rest = json.loads((FIXTURE / "states.jsonl").read_text().splitlines()[line])
    feed = pinned_feed(name, split)
    feed.load_state_dict(state)
    assert [digest(*batch.values())[:8] for batch in feed] == rest


def test_the_data_loader_gives_the_rows_of_the_feed(stored):
    from recordfeed.integrations.torch import DataLoader

    ds = stored(counting(lognormal(600, 9))).pack("tokens", 32)
    loader = DataLoader(ds.feed(16, shuffle=True, transform=dict), num_workers=2)
    for ours, theirs in zip(ds.feed(16, shuffle=True), loader, strict=True):
        np.testing.assert_equal({name: np.asarray(theirs[name]) for name in theirs}, ours)


@pytest.mark.filterwarnings("ignore:.*drops 2 tokens")
@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.uint64])
def test_the_length_may_be_any_numpy_integer(stored, kind):
    packed = stored(counting([5, 3])).pack("tokens", kind(3), split=False, overlong="truncate")
    assert arrays(packed)[0].tolist() == [[1, 2, 3], [6, 7, 8]]
