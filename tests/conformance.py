"""What a feed promises, as checks that any Dataset can be put through.

    @pytest.mark.parametrize("check", conformance.CHECKS)
    def test_conformance(check, dataset):
        check(conformance.Subject(dataset, ids=range(300), id_of="id", quick=True))

A few hundred records in uneven files suit it best: windows are made a sixth of the data.
"""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

import recordfeed as rf
from recordfeed.core.lazy import lazy

SHUFFLES = (False, True, "global")
TAILS = ("keep", "pad", "drop")


@dataclass
class Subject:
    """A data set under test.

    Attributes:
        ids: Each record's id, in the data's order.
        id_of: The column that holds the id, or a function from a batch to its rows' ids.
        quick: Try a few combinations only, for slow stores.
        reopen: Opens the same data with `threads=`, to show that threads change nothing.
    """

    dataset: "rf.Dataset"
    ids: Sequence
    id_of: str | Callable = "id"
    quick: bool = False
    reopen: Callable | None = None

    @lazy
    def window_bytes(self):
        return max(1, int(self.dataset._source.layout().nbytes.sum()) // 6)

    @property
    def stride(self):
        """A global batch that 1, 2, 3, 4 and 6 ranks can share, and that gives a few steps."""
        return 12 * max(1, len(self.ids) // (12 * (3 if self.quick else 6)))

    def feeds(self, batch_size, world_size, state=None, dataset=None, **options):
        """A feed for each rank."""
        dataset = self.dataset if dataset is None else dataset
        options = {"window_bytes": self.window_bytes, "seed": 5, **options}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*mix poorly", rf.DataWarning)
            feeds = [
                dataset.feed(batch_size, rank=rank, world_size=world_size, **options)
                for rank in range(world_size)
            ]
        for feed in feeds if state else ():
            feed.load_state_dict(json.loads(json.dumps(state)))
        return feeds

    def rows(self, batch):
        """Each row's (id, valid)."""
        ids = self.id_of(batch) if callable(self.id_of) else batch[self.id_of]
        ids = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        return list(zip(ids, batch.get("_valid", np.ones(len(ids), bool)).tolist(), strict=True))

    def steps(self, feeds, epochs=1):
        """Each step's rows, rank by rank. Ranks with unequal steps fail here."""
        for batches in zip(*(feed.repeat(epochs) for feed in feeds), strict=True):
            yield [self.rows(batch) for batch in batches]

    def global_batches(self, feeds, epochs=1):
        return [joined(step) for step in self.steps(feeds, epochs)]


def joined(lists):
    return [item for items in lists for item in items]


def valid_ids(batches):
    return [key for rows in batches for key, valid in rows if valid]


def check_each_record_once_in_equal_steps(subject):
    total = len(subject.ids)
    for turn, shuffle in enumerate(SHUFFLES):
        for world_size in (1, 3) if subject.quick else range(1, 11):
            for tail in [TAILS[(turn + world_size) % 3]] if subject.quick else TAILS:
                size = max(1, subject.stride // world_size - 1)
                stride, case = size * world_size, (shuffle, world_size, tail)
                feeds = subject.feeds(size, world_size, shuffle=shuffle, tail=tail)
                steps = list(subject.steps(feeds))
                seen = valid_ids(map(joined, steps))

                expected = total // stride if tail == "drop" else -(-total // stride)
                assert {len(feed) for feed in feeds} == {len(steps)} == {expected}, case
                assert len(seen) == (expected * stride if tail == "drop" else total), case
                assert len(set(seen)) == len(seen), case
                assert {key for step in steps for key, _ in joined(step)} <= set(subject.ids), case
                for step in steps[: -1 if tail == "keep" else None]:
                    assert {len(rows) for rows in step} == {size}, case
                for step in steps[-1:]:
                    assert max(map(len, step)) - min(map(len, step)) <= 1, case
                assert {feed.epoch for feed in feeds} == {1}, case


def check_unshuffled_lanes_keep_the_data_order(subject):
    for world_size in (1, 3):
        feeds = subject.feeds(subject.stride // world_size, world_size, tail="keep")
        by_rank = zip(*subject.steps(feeds), strict=True)
        assert joined(map(valid_ids, by_rank)) == list(subject.ids)


def check_each_epoch_and_seed_has_its_own_order(subject):
    for shuffle in (True, "global"):
        (feed,) = subject.feeds(subject.stride, 1, shuffle=shuffle)
        (other,) = subject.feeds(subject.stride, 1, shuffle=shuffle, seed=6)
        orders = [tuple(valid_ids(subject.global_batches([each]))) for each in (feed, feed, other)]
        assert len({*orders, tuple(subject.ids)}) == 4, shuffle


def check_resuming_at_every_step_equals_the_unbroken_run(subject):
    for turn, shuffle in enumerate(SHUFFLES):
        for world_size in (2,) if subject.quick else (1, 2, 3):
            size = subject.stride // world_size
            options = {"shuffle": shuffle, "tail": TAILS[(turn + world_size) % 3]}
            feeds = subject.feeds(size, world_size, **options)
            unbroken, stops = [], [(0, feeds[0].state_dict())]
            for _ in range(2):
                for step in subject.steps(feeds):
                    unbroken.append(step)
                    stops.append((len(unbroken), feeds[0].state_dict()))
                    assert all(feed.state_dict() == stops[-1][1] for feed in feeds)
                stops.append((len(unbroken), feeds[0].state_dict()))
            for done, state in stops[1 : len(feeds[0]) + 2] if subject.quick else stops:
                assert len(json.dumps(state)) < 4096
                resumed = subject.feeds(size, world_size, state, **options)
                rest = list(subject.steps(resumed, 2 - resumed[0].epoch))
                assert rest == unbroken[done:], (options, world_size, state)


def check_another_world_size_gives_the_same_global_batches(subject):
    stride = subject.stride
    changes = [(2, 3)] if subject.quick else [(1, 4), (2, 1), (2, 3), (3, 6), (6, 4)]
    for turn, shuffle in enumerate(SHUFFLES):
        for before, after in changes:
            options = {"shuffle": shuffle, "tail": TAILS[(turn + before + 1) % 3]}
            feeds = subject.feeds(stride // before, before, **options)
            unbroken = subject.global_batches(feeds, 2)
            feeds = subject.feeds(stride // before, before, **options)
            next(subject.steps(feeds))
            resumed = subject.feeds(stride // after, after, feeds[0].state_dict(), **options)
            assert subject.global_batches(resumed, 2) == unbroken[1:], (options, before, after)


def check_any_batch_size_finishes_the_epoch(subject):
    sizes = [(5, 2), (subject.stride // 3 + 1, 3)]
    sizes += [] if subject.quick else [(1, 7), (subject.stride // 5 + 1, 5)]
    for shuffle in SHUFFLES:
        state, seen = None, []
        for turn, (size, world_size) in enumerate(sizes, 1):
            feeds = subject.feeds(size, world_size, state, shuffle=shuffle)
            steps = islice(subject.steps(feeds), 1 if turn < len(sizes) else None)
            seen += valid_ids(map(joined, steps))
            state = feeds[-1].state_dict()
        assert sorted(seen) == sorted(subject.ids), shuffle


def check_batch_size_and_threads_do_not_change_the_order(subject):
    datasets = [subject.reopen(threads=n) for n in (1, 5)] if subject.reopen else [None]
    for shuffle in (True, "global"):
        order = valid_ids(subject.global_batches(subject.feeds(subject.stride, 1, shuffle=shuffle)))
        for dataset in datasets:
            feeds = subject.feeds(subject.stride // 2 + 1, 1, dataset=dataset, shuffle=shuffle)
            assert valid_ids(subject.global_batches(feeds)) == order, shuffle


def check_data_that_fits_one_window_is_shuffled_as_a_whole(subject):
    options = {"shuffle": True, "window_bytes": 1 << 40, "tail": "keep"}
    alone = subject.global_batches(subject.feeds(subject.stride, 1, **options))
    shared = subject.global_batches(subject.feeds(subject.stride // 3, 3, **options))
    assert list(map(sorted, shared)) == list(map(sorted, alone))
    assert sorted(valid_ids(alone)) == sorted(subject.ids)


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]
