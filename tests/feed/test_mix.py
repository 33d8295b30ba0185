from collections import Counter
from functools import partial
from itertools import islice

import conformance
import numpy as np
import pyarrow as pa
import pytest
from feed_data import ids, numbered

import recordfeed as rf


@pytest.fixture
def pair(tmp_path):
    """Ids 0 to 89 as TFRecord, and 1000 to 1012 as Parquet with a narrower type."""
    table = pa.table({"tokens": [[7]] * 13, "id": pa.array(range(1000, 1013), pa.int32())})
    rf.write(table, tmp_path / "small.parquet")
    return numbered(tmp_path / "large", 90), rf.open(tmp_path / "small.parquet")


def subject_of(mixed, window_bytes):
    subject = conformance.Subject(mixed, range(len(mixed)), quick=True)
    subject.window_bytes = window_bytes
    return subject


@pytest.mark.parametrize("shuffle", conformance.SHUFFLES)
@pytest.mark.parametrize("window_bytes", [300, 1 << 20])
@pytest.mark.parametrize("world_size", [1, 3])
def test_proportions_are_exact_and_each_source_cycles(pair, shuffle, window_bytes, world_size):
    subject = subject_of(rf.mix(pair, [0.8, 0.2], size=50), window_bytes)
    feeds, seen = subject.feeds(4, world_size, shuffle=shuffle), Counter()
    for _ in range(5):
        epoch = conformance.valid_ids(subject.global_batches(feeds))
        assert Counter(number >= 1000 for number in epoch) == {False: 40, True: 10}
        seen.update(epoch)
        for source in (range(90), range(1000, 1013)):
            assert np.ptp([seen[number] for number in source]) <= 1


@pytest.mark.parametrize("window_bytes", [300, 1 << 20])
@pytest.mark.parametrize(
    "check",
    [
        conformance.check_resuming_at_every_step_equals_the_unbroken_run,
        conformance.check_another_world_size_gives_the_same_global_batches,
        conformance.check_batch_size_and_threads_do_not_change_the_order,
    ],
)
def test_a_mix_resumes_like_any_feed(pair, check, window_bytes):
    check(subject_of(rf.mix(pair, [2, 1], size=131), window_bytes))


def test_every_batch_is_close_to_the_proportions(pair):
    batches = list(rf.mix(pair, [3, 1], size=400).feed(40, shuffle=True))
    assert {int((batch["id"] >= 1000).sum()) for batch in batches} <= {9, 10, 11}
    assert {batch["id"].dtype for batch in batches} == {np.dtype(np.int64)}


def test_each_cycle_of_a_source_is_shuffled_afresh(pair):
    stream = ids(rf.mix(pair, [0, 1], size=26).feed(13, shuffle=True))
    assert sorted(stream[:13]) == sorted(stream[13:]) != stream[:13] != stream[13:]


def test_by_default_a_mix_is_each_record_once(pair):
    assert sorted(ids(rf.mix(pair).feed(8, shuffle=True))) == [*range(90), *range(1000, 1013)]


def test_a_state_from_other_weights_is_refused(pair):
    feed = rf.mix(pair, [1, 1], size=50).feed(8)
    next(islice(feed, 1))
    with pytest.raises(rf.StateError, match="mix"):
        rf.mix(pair, [1, 2], size=50).feed(8).load_state_dict(feed.state_dict())


@pytest.mark.parametrize("windows", [(300, 1 << 20), (1 << 20, 300)])
def test_an_unshuffled_mix_refuses_a_window_that_changes_its_order(pair, windows):
    def resumed(before, after, **options):
        feed = rf.mix(pair).feed(8, window_bytes=before, **options)
        head = ids(islice(feed, 3))
        other = rf.mix(pair).feed(8, window_bytes=after, **options)
        other.load_state_dict(feed.state_dict())
        return head + ids(other) == ids(feed)

    with pytest.raises(rf.StateError, match="window_bytes"):
        resumed(*windows, lanes=2)
    assert resumed(*windows)
    assert resumed(*windows, lanes=2, shuffle="global")
    assert resumed(windows[0], windows[0] + 10, lanes=2)


class Lookup(rf.Decoder):
    def __init__(self, table):
        self.table = table

    def __call__(self, data):
        return look_up(self.table, data)


def look_up(table, data):
    return table[data[0]]


@pytest.mark.parametrize(
    "decoder", [Lookup, lambda t: partial(look_up, t), lambda t: Lookup(t).__call__]
)
def test_decoders_that_print_alike_are_compared_by_value(decoder, tmp_path):
    def mixed(*tables):
        return rf.mix(rf.open(tmp_path, decode={"x": decoder(table)}) for table in tables).feed(4)

    rf.write({"x": [bytes([50])] * 2}, tmp_path / "a.tfrecord")
    sevens = np.pad(np.full(1980, 7), 10)
    assert next(iter(mixed(sevens, sevens.copy())))["x"].tolist() == [7] * 4
    with pytest.raises(rf.SchemaError, match="decode 'x' differently"):
        mixed(sevens, sevens * 0)


def test_columns_that_disagree_are_named(pair, tmp_path):
    large, small = pair
    with pytest.raises(rf.SchemaError, match=r"only one has 'tokens'.*rename\(\) or map\(\)"):
        rf.mix([large, small.select(["id"])]).feed(8)
    rf.write({"id": ["a"]}, tmp_path / "text.parquet")
    with pytest.raises(rf.SchemaError, match=r"'id': it is int64 in one and .*string"):
        rf.mix([large.select(["id"]), rf.open(tmp_path / "text.parquet")]).feed(8)


def test_integers_mix_with_floats_unless_one_would_change(tmp_path):
    for name, value in {"half": 0.5, "three": 3, "odd": 2**53 + 1}.items():
        rf.write({"id": [value]}, tmp_path / f"{name}.parquet")
    half, odd, three = map(rf.open, sorted(tmp_path.iterdir()))
    assert ids(rf.mix([half, three]).feed(2)) == [0.5, 3]
    with pytest.raises(rf.SchemaError, match=r"odd\.parquet.*'id' as double"):
        ids(rf.mix([half, odd]).feed(2))


def test_equal_decoders_mix_and_unequal_ones_are_named(tmp_path):
    rf.write({"x": [bytes(4)] * 3}, tmp_path / "a.tfrecord")
    one, same, other = (
        rf.open(tmp_path / "a.tfrecord", decode={"x": rf.RawArray(dtype, shape=(1,))})
        for dtype in ("int32", "int32", "float32")
    )
    assert next(iter(rf.mix([one, same]).feed(6)))["x"].shape == (6, 1)
    with pytest.raises(rf.SchemaError, match="decode 'x' differently"):
        rf.mix([one, other]).feed(6)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")]])
def test_bad_weights_are_refused(pair, weights):
    with pytest.raises(ValueError, match="eights"):
        rf.mix(pair, weights)


def test_a_source_that_can_give_nothing_is_reported(pair):
    with pytest.raises(ValueError, match="Data set 1 is empty"):
        rf.mix([pair[0], pair[1][:0]], [1, 1])
    with pytest.warns(rf.DataWarning, match="Data set 1 will never be fed"):
        rf.mix(pair, [999, 1], size=10)
