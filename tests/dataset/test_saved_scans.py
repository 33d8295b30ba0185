"""prepare() in one process: what it saves, what waits for it, and what a scan tells the user."""

import itertools
import logging
import pickle
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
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
