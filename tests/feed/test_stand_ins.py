"""Feeding from files with bad payloads."""

import conformance
import pytest
import wire
from feed_data import ids, payload

import recordfeed as rf
from recordfeed.tools.index import index as write_index

pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")


def damaged(folder, count, bad, **options):
    frames = [bytearray(wire.frames(payload(number))) for number in range(count)]
    for number in bad:
        frames[number][20] ^= 1
    (folder / "data").write_bytes(b"".join(frames))
    return rf.open(folder / "data", **options)


def damaged_after_indexing(folder, count, bad, **options):
    """As decay would do it: the shared index knows nothing of the damage."""
    write_index(damaged(folder, count, []), folder / "_index")
    return damaged(folder, count, bad, index=folder / "_index", **options)


def test_damage_that_the_index_knows_raises_before_the_first_batch(tmp_path):
    with pytest.raises(rf.CorruptRecordError, match="data: record 26 at byte"):
        damaged(tmp_path, 50, [26]).feed(8)


def test_the_steps_before_a_bad_record_are_delivered_and_counted(tmp_path):
    feed, seen = damaged_after_indexing(tmp_path, 5_000, [2_600]).feed(800), []
    with pytest.raises(rf.CorruptRecordError, match="data: record 2600 at byte"):
        seen.extend(feed)
    assert (ids(seen), feed.state_dict()["position"]) == (list(range(2_400)), 2_400)


@pytest.mark.parametrize("shuffle", conformance.SHUFFLES)
@pytest.mark.parametrize("world_size", [1, 3])
def test_skipping_keeps_steps_equal_and_full(shuffle, world_size, tmp_path):
    bad = {0, 17, 119, *range(40, 80)}
    good = sorted(set(range(120)) - bad)
    subject = conformance.Subject(damaged(tmp_path, 120, bad, on_damage="skip"), good)
    batches = subject.global_batches(subject.feeds(4, world_size, shuffle=shuffle))
    assert [len(rows) for rows in batches] == [4 * world_size] * (30 // world_size)
    assert sorted(conformance.valid_ids(batches)) == good
    assert {number for rows in batches for number, _ in rows} == set(good)
    assert {note.index for note in subject.dataset.damage} == bad


def test_stand_ins_are_the_same_after_a_resume(tmp_path):
    ds = damaged(tmp_path, 120, {0, 17, *range(40, 80)}, on_damage="skip")
    subject = conformance.Subject(ds, range(120), quick=True)
    conformance.check_resuming_at_every_step_equals_the_unbroken_run(subject)


def test_a_stand_in_comes_from_its_own_step_or_else_is_the_first_good_record(tmp_path):
    batches = list(damaged(tmp_path, 9, [0, 4, 6, 7, 8], on_damage="skip").feed(3))
    assert [batch["id"].tolist() for batch in batches] == [[1, 1, 2], [3, 3, 5], [1, 1, 1]]
    assert ids(batches) == [1, 2, 3, 5]


def test_valid_is_present_even_without_damage(tmp_path):
    (batch,) = damaged(tmp_path, 3, [], on_damage="skip").feed(3)
    assert batch["_valid"].tolist() == [True] * 3


def test_max_damage_raises_at_the_step_that_passes_it(tmp_path):
    ds = damaged_after_indexing(tmp_path, 5_000, [2_300, 3_100], on_damage="skip", max_damage=1)
    seen = []
    with pytest.raises(rf.CorruptRecordError, match="max_damage=1"):
        seen.extend(ds.feed(1_000))
    assert (len(seen), len(ids(seen))) == (3, 2_999)


def test_data_with_no_good_record_raises(tmp_path):
    with pytest.raises(rf.CorruptRecordError, match="every record is damaged"):
        list(damaged(tmp_path, 5, range(5), on_damage="skip").feed(2))


def test_a_decoder_failure_names_its_record_and_is_not_skipped(tmp_path):
    rf.write({"x": [bytes(4)] * 30 + [bytes(3)]}, tmp_path / "a.tfrecord")
    decode, seen = {"x": rf.RawArray("float32", shape=(1,))}, []
    with pytest.raises(rf.DecodeError, match=r"a\.tfrecord: record 30"):
        seen.extend(rf.open(tmp_path / "a.tfrecord", decode=decode, on_damage="skip").feed(2))
    assert len(seen) == 15
