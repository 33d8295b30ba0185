"""Damage in gzip or zlib copies earlier records, checksums and all. No copy may be delivered."""

import gzip
import random
import zlib
from pathlib import Path

import pytest
from commands import ok, run
from tfds_data import numbered
from wire import example, frames

import recordfeed as rf
from recordfeed.formats.records import content
from recordfeed.formats.tfrecord import repeats

pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "index-v1-copies"
PAYLOADS = [example({"id": n}) for n in range(200, 1200)]
FRAMES = {payload: frames(payload) for payload in PAYLOADS}
PLAIN = b"".join(FRAMES.values())


def zeroed(data, at, count=64):
    return data[:at] + bytes(len(data[at : at + count])) + data[at + count :]


def inflatable(data):
    """What the reference zlib gets out of one member before it ends or fails."""
    inflater, out = zlib.decompressobj(47), bytearray()
    try:
        for at in range(len(data)):
            out += inflater.decompress(data[at : at + 1])
    except zlib.error:
        pass
    return bytes(out)


def skipping(path):
    ds = rf.open(path, on_damage="skip")
    return list(ds.records()), ds.damage


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_every_record_that_survives_damage_comes_once(put, compress):
    draw, sound, copied = random.Random(0), compress(PLAIN), 0
    for trial in range(30):
        at = draw.randrange(100, len(sound))
        flip = sound[:at] + bytes([sound[at] ^ 1 << draw.randrange(8)]) + sound[at + 1 :]
        data = [zeroed(sound, at), flip, zeroed(sound, at, len(sound))][trial % 3]
        held = inflatable(data)
        counts = {payload: held.count(frame) for payload, frame in FRAMES.items()}
        records, damage = skipping(put(data))
        assert sorted(records) == sorted(filter(counts.get, PAYLOADS)), trial
        assert damage or records == PAYLOADS
        copied += max(counts.values()) > 1
    assert copied > 5


@pytest.mark.parametrize("read_size", [100, 1 << 17])
def test_every_route_gives_the_same_records(tmp_path, monkeypatch, read_size):
    monkeypatch.setattr(content, "_FIRST_READ", read_size)
    monkeypatch.setattr(content, "_LARGEST_READ", read_size)
    path = tmp_path / "a.gz"
    later = [example({"id": n}) for n in range(1200, 1300)]
    path.write_bytes((FIXTURE / "data.tfrecord.gz").read_bytes() + gzip.compress(frames(*later)))
    kept, ids = PAYLOADS[:400] + later, [*range(200, 600), *range(1200, 1300)]
    ds = rf.open(path, on_damage="skip")
    assert list(ds.records()) == list(ds[:].records()) == kept
    assert any("repeats an earlier record" in note.reason for note in ds.damage)
    assert [r for part in ds.partitions(partition_bytes=3000) for r in part.records()] == kept
    for shuffle in (True, "global"):
        feed = ds.feed(64, shuffle=shuffle, window_bytes=4000)
        assert sorted(n for batch in feed for n in batch["id"][batch["_valid"]]) == ids
    with rf.RecordReader(path, on_damage="skip") as reader:
        offsets = [reader.offset for _ in reader]
        for number in (0, 399):
            reader.seek(offsets[number])
            assert list(reader) == kept[number + 1 :]
    assert run("verify", path, "--json").json["records"] == len(kept)
    ok("repair", path, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == frames(*kept)


def test_a_gzipped_tfds_shard_gives_no_copy(tmp_path):
    (path,) = numbered(tmp_path / "toy", 1000)
    path.write_bytes((FIXTURE / "data.tfrecord.gz").read_bytes())
    ds, kept = rf.open(path.parent, on_damage="skip"), list(range(200, 600))
    assert ds.to_arrow()["id"].to_pylist() == kept
    for shuffle in (False, "global"):
        feed = ds.feed(16, shuffle=shuffle, window_bytes=200)
        assert sorted(n for batch in feed for n in batch["id"][batch["_valid"]]) == kept


def test_an_error_after_copies_says_that_they_may_be_repeats(tmp_path, put):
    (shard,) = numbered(tmp_path / "toy", 410)
    shard.write_bytes((FIXTURE / "data.tfrecord.gz").read_bytes())
    bad_payload, cut = FIXTURE / "data.tfrecord.gz", put(gzip.compress(PLAIN)[:-100])
    for path in (bad_payload, cut, shard.parent):
        with pytest.raises(rf.CorruptRecordError, match="just before it may be repeats"):
            list(rf.open(path).records())
    with pytest.raises(rf.CorruptRecordError) as plain:
        list(rf.open(put(PLAIN[:-1])).records())
    assert "repeats" not in str(plain.value)


def test_an_index_that_counts_copies_keeps_its_numbers_and_loses_them():
    ds = rf.open(FIXTURE / "data.tfrecord.gz", index=FIXTURE / "data.rfindex", on_damage="skip")
    assert len(ds) == 426  # the last has a bad payload
    assert list(ds[:].records()) == PAYLOADS[:400]
    assert sum("repeats an earlier record" in note.reason for note in ds.damage) == 25


def test_a_copy_is_dropped_where_only_the_trailer_fails(put):
    copied = gzip.compress(frames(*PAYLOADS[:9], PAYLOADS[3], *PAYLOADS[10:]))
    records, damage = skipping(put(copied[:-8] + gzip.compress(PLAIN)[-8:]))
    assert records == PAYLOADS[:9] + PAYLOADS[10:]
    assert [(note.index, note.end - note.start) for note in damage] == [(9, 32), (999, 0)]


def test_the_datas_own_repeats_stay_where_no_damage_can_have_made_them(put, monkeypatch):
    monkeypatch.setattr(repeats, "_REACH", 1000)
    own = [payload for payload in PAYLOADS for _ in range(2)]
    sound = gzip.compress(frames(*own))
    assert skipping(put(sound)) == (own, [])

    cut, _ = skipping(put(sound[:5000]))
    assert cut == own[: len(cut)] and len(cut) >= len(inflatable(sound[:5000])) // 32 - 1
    same = gzip.compress(frames(b"same") * 1000, 0)
    assert skipping(put(same[:-15]))[0] == [b"same"] * 999

    records, _ = skipping(put(sound + zeroed(sound, 5000) + sound))
    early = len(own) + len(cut) - 40
    assert records[:early] == (own * 2)[:early] and records[-len(own) :] == own


def test_a_cut_member_that_runs_on_into_the_next_gives_its_records_once(put):
    first, second = (gzip.compress(frames(*half), 0) for half in (PAYLOADS[:500], PAYLOADS[500:]))
    assert skipping(put(first[: 15 + 100 * 32] + second))[0] == PAYLOADS[:100] + PAYLOADS[500:]
