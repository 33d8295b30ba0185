"""The order as arithmetic, on made-up layouts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordfeed import _native
from recordfeed.core.keys import derive_key, digest
from recordfeed.feed.order import Order, cut_strands
from recordfeed.feed.schedule import Schedule
from recordfeed.feed.tickets import tickets
from recordfeed.source.protocol import Layout

KEYS = st.integers(0, 2**64 - 1)
SPANS = st.lists(
    st.tuples(st.integers(0, 100), st.integers(16, 1_500), st.booleans()), min_size=1, max_size=8
).filter(lambda spans: any(count for count, _, _ in spans))


def layout_of(spans):
    """From each span's (records, bytes a record, seekable)."""
    counts, sizes, seekable = map(np.array, zip(*spans, strict=True))
    return Layout(counts, counts * sizes, seekable)


def windows_of(lane):
    index = 0
    while index < lane.size:
        window = lane.window_at(index)
        assert window.start == index
        yield window
        index += len(window.rows)


def lanes_of(layout, lanes, window_bytes, key):
    order = Order(cut_strands(layout, window_bytes), lanes, window_bytes, key)
    return [list(windows_of(order.lane(n))) for n in range(min(order.lanes, layout.total))]


def records_of(layout, lanes, window_bytes, key):
    by_lane = lanes_of(layout, lanes, window_bytes, key)
    records = np.empty(layout.total, np.int64)
    for number, windows in enumerate(by_lane):
        records[number :: len(by_lane)] = np.concatenate([w.records[w.rows] for w in windows])
    return records


@given(SPANS, st.integers(1, 12), st.integers(1_000, 100_000), KEYS | st.none())
def test_an_order_is_a_permutation(spans, lanes, window_bytes, key):
    layout = layout_of(spans)
    assert sorted(records_of(layout, lanes, window_bytes, key)) == list(range(layout.total))


@given(SPANS, st.integers(1, 5), st.integers(2_000, 50_000), KEYS)
def test_a_lane_reads_a_forward_only_span_forward(spans, lanes, window_bytes, key):
    layout = layout_of(spans)
    for windows in lanes_of(layout, lanes, window_bytes, key):
        assert all((np.diff(window.records) > 0).all() for window in windows)
        read = np.concatenate([window.records for window in windows])
        for span in np.flatnonzero(~layout.seekable):
            inside = read[(read >= layout.bounds[span]) & (read < layout.bounds[span + 1])]
            assert (np.diff(inside) == 1).all()


@given(SPANS, st.integers(2_000, 50_000), KEYS, st.data())
def test_a_window_is_found_from_any_index_in_it(spans, window_bytes, key, data):
    layout = layout_of(spans)
    lane = Order(cut_strands(layout, window_bytes), 1, window_bytes, key).lane(0)
    index = data.draw(st.integers(0, layout.total - 1))
    window = lane.window_at(index)
    assert window.start <= index < window.start + len(window.rows)
    assert window.start in [each.start for each in windows_of(lane)]


@pytest.mark.parametrize("seekable", [True, False])
def test_windows_stay_within_their_bytes_when_shards_differ_in_record_size(seekable):
    layout = layout_of([(20_000, 100, seekable), (2_000, 1_000, seekable)] * 30)
    sizes = np.repeat(layout.nbytes // layout.counts, layout.counts)
    (windows,) = lanes_of(layout, 1, 10_000_000, key=1)
    held = [sizes[window.records].sum() for window in windows]
    assert 9_000_000 < min(held) <= max(held) <= 10_000_000


def test_a_window_draws_on_every_forward_only_span_of_its_lane():
    layout = layout_of([(5_000, 100, False)] * 40)
    (windows,) = lanes_of(layout, 1, 1_000_000, key=1)
    assert {len(np.unique(window.records // 5_000)) for window in windows} == {40}


def test_short_spans_are_joined_into_runs():
    strands = cut_strands(layout_of([(10, 100, False)] * 10_000), 256 * 20_000)
    assert set(strands.counts) == {200}


def test_runs_are_as_long_as_the_coarsest_read():
    layout = replace(layout_of([(100, 1_000, True)] * 500), grain=100_000)
    assert set(cut_strands(layout, 4_000_000).counts) == {100}


def test_a_hundred_terabytes_are_planned_in_bounded_pieces():
    layout = layout_of([(1_000_000, 1_000, True)] * 100_000)
    strands = cut_strands(layout, 256 << 20)
    lane = Order(strands, 1024, 256 << 20, key=1).lane(1023)
    window = lane.window_at(lane.size * 9 // 10)
    assert len(strands) < 2**21
    assert 0.99 < len(window.records) * 1_000 / (256 << 20) <= 1
    assert len(np.unique(window.records // 1_000_000)) > 200


def test_keys_are_hashed_and_not_added():
    assert (
        len({derive_key("order", seed, epoch) for seed in range(30) for epoch in range(30)}) == 900
    )


@pytest.mark.parametrize("power", range(17))
def test_the_global_order_is_a_bijection_around_each_power_of_two(power):
    for size in {max(1, 2**power - 1), 2**power, 2**power + 1}:
        moved = _native.permute(np.arange(size), size, derive_key("order", 0, power))
        assert np.array_equal(np.sort(moved), np.arange(size))


GOLDEN = {
    "runs": ([(3_000, 100, True), (0, 16, True), (777, 350, True)], 3, 40_000),
    "members": ([(5, 20, False)] * 900, 2, 60_000),
    "streams": ([(500 + 37 * n, 90 + n, False) for n in range(9)], 2, 50_000),
    "many streams": ([(40, 100, False)] * 700, 1, 100_000),
    "one window": ([(100, 100, True), (50, 100, False)], 4, 1 << 20),
}


def test_the_order_is_version_1():
    """Saved states depend on these. If one changes, raise `order.VERSION`."""
    key = derive_key("order", 7, 2)
    found = {
        name: digest(records_of(layout_of(spans), lanes, window_bytes, key))[:12]
        for name, (spans, lanes, window_bytes) in GOLDEN.items()
    }
    found["global"] = digest(_native.permute(np.arange(1_000), 1_000, key))[:12]
    found["mix"] = digest(tickets(np.array([700, 50, 253]), 2, 1, np.arange(501), key))[:12]
    assert found == {
        "runs": "1aae87eddecd",
        "members": "4590fc98199a",
        "streams": "d5a2e3ffb42f",
        "many streams": "21b1365d9bd5",
        "one window": "ea7a50a5ded2",
        "global": "764c39248ac2",
        "mix": "e3b27950d1b1",
    }


@given(
    total=st.integers(0, 200),
    start=st.integers(0, 200),
    lanes=st.integers(1, 9),
    size=st.integers(1, 7),
    world_size=st.integers(1, 6),
    tail=st.sampled_from(["keep", "pad", "drop"]),
)
def test_a_step_sorts_its_positions_by_lane_and_deals_them_out(
    total, start, lanes, size, world_size, tail
):
    start, stride = min(start, total), size * world_size
    ranks = [Schedule(total, start, lanes, size, r, world_size, tail) for r in range(world_size)]
    for step in range(len(ranks[0])):
        first = start + step * stride
        stop = first + stride if tail == "pad" else min(first + stride, total)
        expected = sorted(range(first, stop), key=lambda position: (position % lanes, position))
        shares = [rank.share(step, step + 1) for rank in ranks]
        positions = np.concatenate([share.positions for share in shares])
        valid = np.concatenate([share.valid for share in shares])
        assert valid.tolist() == [position < total for position in expected]
        assert positions[valid].tolist() == [position for position in expected if position < total]
        assert ((positions >= 0) & (positions < total)).all()
    for rank in ranks if len(ranks[0]) else ():
        needed = rank.needs(range(total))
        if needed is not None:
            assert set(np.flatnonzero(needed)) == set(rank.share(0, len(rank)).positions)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=6), st.integers(1, 5), KEYS | st.none())
def test_a_mixed_lane_holds_its_tickets_once_and_evenly(quotas, lanes, key):
    quotas, total = np.array(quotas), sum(quotas)
    for lane in range(min(lanes, total)):
        own = np.arange(lane, total, lanes)
        found = tickets(quotas, lanes, lane, np.arange(len(own)), key)
        assert np.array_equal(np.sort(found), own)
        for index in range(0, len(own), 7):
            assert tickets(quotas, lanes, lane, np.array([index]), key) == found[index]
        sources = np.searchsorted(np.cumsum(quotas), found, "right")
        for source in set(sources):
            given_so_far = np.cumsum(sources == source)
            fair = np.arange(1, len(own) + 1) * given_so_far[-1] / len(own)
            assert (np.diff(found[sources == source]) > 0).all()
            assert np.abs(given_so_far - fair).max() <= len(quotas)
