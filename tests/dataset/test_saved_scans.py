"""prepare() in one process: what it saves, what waits for it, and what a scan tells the user."""

import copy
import itertools
import logging
import pickle
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tar_data
import tfds_data
from stores import web  # noqa: F401

import recordfeed as rf
from recordfeed.core import progress
from recordfeed.source.scans import scan

STORED = Path(__file__).parents[1] / "fixtures/scans-v1"
FORMATS = ["tfrecord", "parquet"]


def rows(first=0):
    ids = range(first, first + 40)
    odd = [n if n % 2 else None for n in ids]
    return pa.table(
        {
            "id": ids,
            "run": [n // 6 for n in ids],
            "odd": odd,
            "tokens": [[n] * (n % 5) for n in ids],
        }
    )


def is_odd(batch):
    return batch["id"] % 2 == 1


def kept(ds, key="1"):
    return ds.filter(is_odd, columns=["id"], key=key)


# Each view, and its length.
VIEWS = {
    "pack": (lambda ds: kept(ds).pack("tokens", 8), 10),
    "nulls": (lambda ds: kept(ds).select(["odd"]), 40),
    "steps": (lambda ds: ds.select(["tokens"]).steps(2), 96),
    "frames": (lambda ds: ds.select(["id", "run"]).steps(2, episode="run"), 66),
}


def write(folder, suffix):
    for number in range(2):
        rf.write(rows(40 * number), folder / f"{number}.{suffix}")
    return folder


@pytest.fixture(params=FORMATS)
def data(request, tmp_path):
    return write(tmp_path / "data", request.param)


@pytest.fixture
def scans(monkeypatch):
    """The titles of those that have run."""
    titles = []
    monkeypatch.setattr(
        scan, "progress", lambda title, size: titles.append(title) or progress.progress(title, size)
    )
    return titles


@pytest.fixture
def saved(data, tmp_path, cache_folder):
    kept(rf.open(data)).prepare(save=tmp_path / "saved.rfindex")
    shutil.rmtree(cache_folder)
    return tmp_path / "saved.rfindex"


def first_batch(view):
    return {k: v.tolist() for k, v in next(iter(view.feed(8, shuffle=True))).items()}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("name", VIEWS)
def test_a_stored_file_of_version_1_spares_every_scan(name, suffix, scans):
    view, length = VIEWS[name]
    ds = view(rf.open(STORED / suffix, index=STORED / f"{name}-{suffix}.rfindex"))
    batch = first_batch(ds.prepare())
    assert (len(ds), scans) == (length, [])
    assert batch == first_batch(view(rf.open(STORED / suffix))) and scans


def test_an_expression_is_saved_too_and_nothing_else_is_written(data, tmp_path, scans):
    before = sorted(data.iterdir())
    rf.open(data).filter(pc.field("id") > 70).prepare(save=tmp_path / "a.rfindex")
    scans.clear()
    ds = rf.open(data, index=tmp_path / "a.rfindex").filter(pc.field("id") > 70)
    assert (len(ds), scans, sorted(data.iterdir())) == (9, [], before)
    assert sum(len(part) for part in ds.partitions(1)) == 9


def test_a_function_without_a_key_is_not_saved(data, tmp_path):
    with pytest.raises(ValueError, match=r"cannot be saved\. Give each function .* a key="):
        kept(rf.open(data), None).prepare(save=tmp_path / "a.rfindex")
    assert not (tmp_path / "a.rfindex").exists()


def test_another_view_is_told_and_scanned(data, saved, scans):
    scans.clear()
    with pytest.warns(rf.DataWarning, match="saved for another view, or under other keys"):
        assert len(kept(rf.open(data, index=saved), "2")) == 40
    assert scans == ["Filtering"]


def test_a_function_that_changed_under_its_key_is_told(data, saved):
    def is_odd(batch):
        return batch["id"] % 2 == 0

    with pytest.raises(rf.SchemaError, match="change its key"):
        len(rf.open(data, index=saved).filter(is_odd, columns=["id"], key="1"))


@pytest.mark.parametrize("change", ["fewer", "longer", "swapped", "format"])
def test_other_data_is_told(data, saved, change, tmp_path):
    first, second = sorted(data.iterdir())
    if change == "fewer":
        second.unlink()
    elif change == "format":
        data = write(tmp_path / "other", next(f for f in FORMATS if f != first.suffix[1:]))
    else:
        ids = rows(40)["id"].to_numpy()[::-1] + (1 if change == "swapped" else 1 << 40)
        rf.write(rows(40).set_column(0, "id", pa.array(ids)), second)
    with pytest.raises(rf.StateError, match=r"does not match the data.*prepare\(save="):
        len(kept(rf.open(data, index=saved)))


def test_every_flipped_byte_is_told(data, saved):
    stored = saved.read_bytes()
    for place in range(8, len(stored), 23):
        saved.write_bytes(stored[:place] + bytes([stored[place] ^ 1]) + stored[place + 1 :])
        with pytest.raises(rf.StateError, match=r"is damaged|Upgrade|not a recordfeed index"):
            kept(rf.open(data, index=saved)).prepare()


def test_what_is_being_read_is_never_replaced(data, saved):
    before = saved.stat().st_ino
    kept(rf.open(data, index=saved)).prepare(save=saved)
    with pytest.raises(ValueError, match="save= names the index that is being read"):
        rf.open(data, index=saved).pack("tokens", 8).prepare(save=saved)
    with pytest.raises(ValueError, match="is one of the files being read"):
        rf.open(data).prepare(save=min(data.iterdir()))
    assert saved.stat().st_ino == before


def test_damage_that_a_saved_scan_skipped_is_told_again(tmp_path):
    path, saved = tmp_path / "a.parquet", tmp_path / "a.rfindex"
    rf.write(rows(), path)
    path.write_bytes(b"PAR1" + b"\xff" * 20 + path.read_bytes()[24:])
    with pytest.warns(rf.DataWarning):
        notes = kept(rf.open(path, on_damage="skip")).prepare(save=saved).damage
    with pytest.warns(rf.DataWarning, match="row group 0, which is damaged"):
        assert kept(rf.open(path, on_damage="skip", index=saved)).prepare().damage == notes
    with pytest.raises(rf.CorruptRecordError):
        len(kept(rf.open(path, index=saved)))


def test_on_several_ranks_views_mixes_and_feeds_wait_until_they_are_used(data, scans, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    columns = ["tokens"]
    packed = kept(rf.open(data)).rename({"id": "n"}).pack(columns, 8)
    columns.clear()
    feed, wrong = rf.mix([packed, packed]).feed(2), packed.select(["token"])
    assert scans == []
    assert len(pickle.loads(pickle.dumps(feed))) == len(feed) == 5
    assert scans[1:] == ["Filtering", "Counting tokens"]
    with pytest.raises(rf.SchemaError, match="no column 'token'"):
        wrong.prepare()


@pytest.fixture
def waiting(tmp_path, monkeypatch):
    """Data that has not been scanned, on the second of two ranks."""
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    return lambda **options: rf.open(write(tmp_path / "data", "tfrecord"), **options)


def test_an_argument_that_is_wrong_for_any_data_is_refused_at_once(waiting, scans):
    ds = waiting()
    for kind, message, call in [
        (TypeError, "not iterable", lambda: ds.select(1)),
        (TypeError, "takes a dict", lambda: ds.rename(["id"])),
        (TypeError, "takes a dict", lambda: ds.cast(pa.int8())),
        (TypeError, "takes a function", lambda: ds.map("id")),
        (TypeError, "key must be", lambda: ds.filter(is_odd, key=1)),
        (TypeError, "takes a pyarrow expression", lambda: ds.filter("id > 1")),
        (TypeError, "length", lambda: ds.pack("tokens")),
        (ValueError, "length", lambda: ds.pack("tokens", 0)),
        (ValueError, "stride", lambda: ds.steps(stride=0)),
        (ValueError, "batch_size", lambda: ds.feed(0)),
        (ValueError, "output", lambda: ds.feed(1, output="jax")),
        (TypeError, "pad must be like", lambda: ds.feed(1, pad={"tokens": 0})),
        (ValueError, "rank must be below", lambda: ds.feed(1, rank=2, world_size=2)),
        (ValueError, "2 weights", lambda: rf.mix([ds], [1, 2])),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert scans == []


@pytest.mark.parametrize("known", ["schema", "index"])
def test_a_wrong_column_is_refused_at_once_if_the_schema_needs_no_scan(waiting, scans, known):
    ds = waiting(schema=pa.schema({"id": pa.int64()})) if known == "schema" else waiting().prepare()
    scans.clear()
    view = ds.filter(pc.field("id") > 9).rename({"id": "n"})
    for call in (lambda: view.select(["m"]), lambda: view.cast({"m": pa.int8()})):
        with pytest.raises(rf.SchemaError, match="no column 'm'"):
            call()
    selected = view.select(["n"])
    assert scans == []
    assert len(selected.prepare()) == 70


def test_a_feed_does_not_look_for_nulls_in_a_column_that_it_masks(waiting, scans):
    kept(waiting()).select(["odd"]).feed(8, mask="odd")._prepare()
    assert scans == ["Indexing", "Filtering"]


def test_a_view_that_waited_pickles_without_what_it_left_out(waiting):
    class Local(rf.Decoder):
        def __call__(self, value):
            return value

    view = waiting(decode={"run": Local()}).select(name for name in ["id"])
    assert pickle.loads(pickle.dumps(view))[3] == {"id": 3}


def test_a_feed_that_waits_keeps_its_seat_and_takes_any_first_use(waiting, monkeypatch):
    ds = waiting().select(["id"])
    loading, copied, shown, moved = (ds.feed(8) for _ in range(4))
    monkeypatch.delenv("RANK")
    monkeypatch.delenv("WORLD_SIZE")
    first, second = itertools.islice(twin := copy.copy(copied), 2)
    assert (first["id"][0], second["id"][0]) == (40, 48)
    loading.load_state_dict(twin.state_dict())
    assert next(iter(loading))["id"][0] == 56
    assert "rank 1 of 2" in repr(shown)
    moved.set_epoch(3)
    assert moved.epoch == 3


@pytest.mark.parametrize("kind", ["tfrecord", "array_record", "parquet", "tar"])
def test_tfds_folders_and_tars_are_saved_too(kind, tmp_path, cache_folder, scans):
    data, saved = tmp_path / "data", tmp_path / "a.rfindex"
    if kind == "tar":
        data = tar_data.put(tmp_path / "a.tar", tar_data.shard(tar_data.samples(50)))
    else:
        tfds_data.numbered(data, 30, 20, fileFormat=kind)
    test = pc.field("__key__") > "00009" if kind == "tar" else pc.field("id") > 9
    expected = first_batch(rf.open(data).filter(test).prepare(save=saved))
    shutil.rmtree(cache_folder)
    scans.clear()
    view = rf.open(data, index=saved).filter(test)
    assert (len(view), first_batch(view)) == (40, expected)
    assert not {"Indexing", "Filtering"} & {*scans}


def test_a_large_scan_on_one_of_several_ranks_warns(data, monkeypatch, recwarn):
    monkeypatch.setattr(scan, "_WORTH_SHARING", 100)
    ds = rf.open(data).prepare()
    assert not recwarn
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(rf.DataWarning, match=r"Filtering: .* call ds\.prepare\(\) on every rank"):
        len(kept(ds))


def test_what_a_scan_fetched_serves_the_first_epoch(tmp_path, web):  # noqa: F811
    files = sorted(write(tmp_path, "tfrecord").iterdir())
    ds = rf.open([web.put(f.name, f.read_bytes()) for f in files], cache_bytes=1 << 30).prepare()
    web.reset_counts()
    assert (len(list(kept(ds).select(["id"]).feed(8, shuffle=True))), web.sent) == (5, 0)


def test_without_a_terminal_long_work_logs_the_time_left(monkeypatch, caplog):
    monkeypatch.setattr(progress, "monotonic", itertools.count(0, 4).__next__)
    with caplog.at_level(logging.WARNING), progress.progress("Indexing", 6_000) as advance:
        for _ in range(6):
            advance(1_000)
    assert caplog.messages == ["recordfeed: Indexing: 50% of 6.0 kB, about 0:00:12 left."]
