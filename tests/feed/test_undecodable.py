"""`on_decode_error`, and None from a decoder."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from feed_data import Draw

import recordfeed as rf

pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")

BAD = {0, 17, 119, *range(40, 56)}
GOOD = sorted(set(range(120)) - BAD)


def written(folder, count=120, bad=BAD, name="data.tfrecord"):
    values = [b"bad" if i in bad else b"%d" % i for i in range(count)]
    ids = list(range(count))
    rf.write(
        pa.table({"id": ids, "x": values, "list": [[i] * (i % 3) for i in ids]}), folder / name
    )
    return folder / name


def skipping(path, decoder=int, **options):
    return rf.open(path, decode={"x": decoder}, on_decode_error="skip", **options)


def true_ids(batches):
    return [int(n) for batch in batches for n in batch["id"][batch["_valid"]]]


def noted(ds):
    return sorted(note.index for note in ds.damage)


class Counting(rf.Decoder):
    """Tells of a bad value in either way that `decode_into` may."""

    dtype, shape, deterministic = np.dtype("int64"), (), True

    def __init__(self, raises):
        self.raises, self.seen = raises, []

    def __call__(self, data):
        raise AssertionError

    def decode_into(self, values, out, keys):
        errors = {}
        for row, value in enumerate(values.to_pylist()):
            self.seen.append(value)
            try:
                out[row] = int(value)
            except ValueError as error:
                if self.raises:
                    raise
                errors[row] = error
        return errors


@pytest.mark.parametrize("decoder", [int, Counting(False), Counting(True)])
def test_by_default_the_error_names_the_record_and_the_remedy(tmp_path, decoder):
    feed, seen = rf.open(written(tmp_path, bad={17, 18}), decode={"x": decoder}).feed(8), []
    with pytest.raises(rf.DecodeError, match=r'record 17 at .*on_decode_error="skip"') as caught:
        seen.extend(feed)
    assert (len(seen), type(caught.value.__cause__)) == (2, ValueError)
    resumed = skipping(tmp_path / "data.tfrecord", decoder).feed(8)
    resumed.load_state_dict(feed.state_dict())
    assert true_ids(resumed) == [16, *range(19, 120)]


@pytest.mark.parametrize("name", ["data.tfrecord", "data.parquet"])
@pytest.mark.parametrize("decoder", [int, rf.Apply(int, stack=False), Counting(True)])
@pytest.mark.parametrize(("shuffle", "world_size"), [(False, 1), (True, 3), ("global", 2)])
def test_the_whole_row_is_replaced(tmp_path, name, decoder, shuffle, world_size):
    ds = skipping(written(tmp_path, name=name), decoder)
    feeds = [ds.feed(7, shuffle=shuffle, rank=r, world_size=world_size) for r in range(world_size)]
    batches = [batch for feed in feeds for batch in feed]
    assert sorted(true_ids(batches)) == GOOD
    for batch in batches:
        assert batch["x"].tolist() == batch["id"].tolist()
        assert batch["list"].tolist() == [[i] * (i % 3) for i in batch["id"]]
    assert noted(ds) == sorted(BAD)
    assert sum(feed.stats().records for feed in feeds) == len(GOOD)


@pytest.mark.parametrize(("raises", "most"), [(False, 1), (True, 2)])
def test_a_bad_value_costs_its_neighbours_little(tmp_path, raises, most):
    decoder = Counting(raises)
    assert len(true_ids(skipping(written(tmp_path, bad={50, 60}), decoder).feed(32))) == 118
    times = Counter(decoder.seen)
    del times[b"0"], times[b"bad"]  # the first value also shows that the decoder is the right one
    assert max(times.values()) == most


def test_rows_are_left_out_and_arrow_keeps_the_bytes(tmp_path):
    ds = skipping(written(tmp_path))
    assert len(ds.take([0, 1])) == len(next(ds.batches(2))) == 2
    assert next(iter(ds.feed(2, output="arrow")))["_valid"].to_pylist() == [True, True]
    assert [row["x"] for row in ds.__getitems__([18, 17, 1])] == [18, 1]
    with pytest.raises(rf.DecodeError, match=r"record 40 .* A single record cannot be skipped"):
        ds[40]
    assert noted(ds) == [17, 40]
    assert [row["x"] for row in ds] == GOOD
    assert noted(ds) == sorted(BAD)


def test_a_note_says_where_and_why(tmp_path):
    rf.write(pa.table({"x": [[b"1"], [b"2", b"x"]]}), path := tmp_path / "a.parquet")
    with pytest.warns(rf.DataWarning, match="Skipped it"):
        (batch,) = (ds := skipping(path)).feed(2, pad={"x": rf.Pad(-1)})
    assert (batch["x"].tolist(), batch["x_length"].tolist()) == ([[1, -1]] * 2, [1, 1])
    assert str(*ds.damage).startswith(f"{path}: record 1 has a value in 'x'[1] that cannot be")


@pytest.mark.parametrize("read", [list, lambda ds: list(ds.feed(8))])
def test_notes_count_towards_max_damage(tmp_path, read):
    read(skipping(written(tmp_path), max_damage=len(BAD)))
    with pytest.raises(rf.CorruptRecordError, match=r"record 119 .* max_damage=18 .* --decode"):
        read(skipping(written(tmp_path), max_damage=len(BAD) - 1))


@pytest.mark.parametrize("read", [list, lambda ds: true_ids(ds.feed(8, shuffle=True))])
def test_a_column_whose_first_100_values_fail_raises(tmp_path, read):
    assert len(read(skipping(written(tmp_path, 300, {*range(99), *range(100, 250)})))) == 51
    with pytest.raises(rf.DecodeError, match="The first 100 values of 'x' all fail"):
        read(skipping(written(tmp_path, 300, range(100))))


def test_a_feed_in_which_nothing_decodes_raises(tmp_path):
    with pytest.raises(rf.DecodeError, match="no record decodes"):
        list(skipping(written(tmp_path, 5, range(5))).feed(2))


def test_errors_of_stacking_and_from_map_are_not_skipped(tmp_path):
    path = written(tmp_path, bad={110})
    with pytest.raises(rf.DecodeError, match="do not stack"):
        list(skipping(path, lambda data: np.zeros(len(data))).feed(16))
    with pytest.raises(rf.DecodeError, match="cannot be given to map") as caught:
        list(skipping(path).map(dict, columns=["x"], schema={"x": pa.int64()}).feed(16))
    assert "on_decode_error" not in str(caught.value)


def test_in_a_mix_each_source_has_its_own_policy_and_notes(tmp_path):
    one, other = skipping(written(tmp_path)), skipping(written(tmp_path, 30, {3}, "other"))
    assert sorted(true_ids(rf.mix([one, other]).feed(4))) == sorted([*GOOD, *{*range(30)} - {3}])
    assert (noted(one), noted(other)) == (sorted(BAD), [3])
    with pytest.raises(rf.DecodeError, match="other: record 3 at"):
        list(rf.mix([one, rf.open(tmp_path / "other", decode={"x": int})]).feed(4))


def test_a_view_reports_to_its_parent(tmp_path):
    ds = skipping(written(tmp_path))
    view = ds[10:30].rename({"x": "y"}).map(dict, columns=["id"])
    assert true_ids(view.feed(4)) == [n for n in range(10, 30) if n != 17]
    assert noted(ds) == [17]


def test_a_bad_frame_costs_only_the_windows_that_hold_it(tmp_path):
    frames = [b"0", b"1", b"bad", b"3", b"4"]
    table = pa.table({"episode": [0] * 5, "x": frames, "id": range(5)})
    rf.write(table, path := tmp_path / "a.parquet")
    (batch,) = (ds := skipping(path)).steps(2, episode="episode").feed(4)
    assert batch["x"].tolist() == batch["id"].tolist() == [[0, 1], [0, 1], [3, 4], [3, 4]]
    assert batch["_valid"].tolist() == [True, False, False, True]
    assert [(n.index, n.reason.split()[4]) for n in ds.damage] == [(1, "'x'[1]"), (2, "'x'[0]")]


def test_damage_and_bad_values_in_one_step(tmp_path):
    data = bytearray((path := written(tmp_path, 4, {0, 2})).read_bytes())
    data[-6] ^= 1
    path.write_bytes(data)
    ds = skipping(path, Draw(), on_damage="skip")
    batches = list(ds.feed(2))
    assert [batch["id"].tolist() for batch in batches] == [[1, 1], [1, 1]]
    assert (true_ids(batches), noted(ds)) == ([1], [0, 2, 3])


@pytest.mark.parametrize("transform", [None, lambda batch: {"id": batch["id"][::-1] + 0}])
def test_write_stores_no_stand_in(tmp_path, transform):
    ds = skipping(written(tmp_path))
    rf.write(ds.feed(8, transform=transform), tmp_path / "out.parquet")
    assert sorted(rf.open(tmp_path / "out.parquet").to_arrow()["id"].to_pylist()) == GOOD
    assert noted(ds) == sorted(BAD)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_give_the_same_batches_and_their_notes_reach_the_parent(tmp_path):
    from recordfeed.integrations.torch import DataLoader

    def columns(batches):
        return [[batch[name].tolist() for name in ("id", "x", "_valid")] for batch in batches]

    ds, twin = skipping(written(tmp_path), Draw()), skipping(tmp_path / "data.tfrecord", Draw())
    loader = DataLoader(ds.feed(8, output="torch"), num_workers=2)
    assert columns(loader) == columns(twin.feed(8))
    assert (noted(ds), loader.stats().records) == (sorted(BAD), len(GOOD))


def number(data):
    return None if data == b"bad" else int(data)


@pytest.mark.parametrize("decoder", [number, rf.Apply(number, dtype="int64", shape=())])
@pytest.mark.parametrize("bad", [0, 1])
def test_none_among_numbers_is_a_null(tmp_path, decoder, bad):
    ds = rf.open(written(tmp_path, 3, {bad}), decode={"x": decoder})
    (batch,) = ds.feed(3, fill={"x": -1}, mask=["x"])
    assert batch["x"].dtype == np.int64
    assert batch["x"].tolist() == [-1 if n == bad else n for n in range(3)]
    assert batch["x_mask"].tolist() == [n != bad for n in range(3)]
    assert ds[bad]["x"] is None
    with pytest.raises(rf.SchemaError, match=f"record {bad} .* decodes to None, .* Pass fill="):
        list(ds.feed(3))


def test_a_batch_of_nones_is_filled_and_none_among_objects_stays(tmp_path):
    path = written(tmp_path, 3, {0, 2})
    typed = rf.open(path, decode={"x": rf.Apply(number, dtype="int64", shape=())})
    assert [batch["x"].tolist() for batch in typed.feed(2, fill={"x": 9})] == [[9, 1], [9]]
    text = rf.open(path, decode={"x": lambda data: None if data == b"bad" else data.decode()})
    assert [batch["x"].tolist() for batch in text.feed(2)] == [[None, "1"], [None]]
