import threading
import time

import pytest

from recordfeed.core.pool import checkpoint, ordered_map


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "recordfeed"]


@pytest.mark.parametrize("threads", [0, 1, 5])
def test_results_and_errors_come_in_their_turn(threads):
    def items():
        yield from range(20)
        raise KeyError("items")

    def slow(item):
        time.sleep(item % 3 / 1000)
        return item

    seen = []
    with pytest.raises(KeyError, match="items"):
        seen.extend(ordered_map(slow, items(), threads))
    assert seen == list(range(20))
    with pytest.raises(ZeroDivisionError):
        seen.extend(ordered_map(lambda item: 4 // (2 - item), range(9), threads))
    assert seen[20:] == [2, 4]


def test_stop_iteration_in_the_function_is_no_end_of_data():
    with pytest.raises(RuntimeError):
        list(ordered_map(lambda item: next(iter(())), range(3), 2))


def test_work_runs_only_so_far_ahead():
    taken = []
    results = ordered_map(taken.append, range(100), threads=2, ahead=3)
    next(results)
    time.sleep(0.05)
    assert len(taken) <= 4
    results.close()


def test_abandoning_stops_nested_work_and_joins_every_thread():
    def endless(item):
        while item:
            checkpoint()

    before = workers()
    results = ordered_map(lambda item: list(ordered_map(endless, [item] * 3, 2)), range(9), 2)
    assert next(results) == [None] * 3
    del results
    assert set(workers()) <= set(before)
