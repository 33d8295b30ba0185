import gc
import subprocess
import sys
import threading
import time
import weakref

import pytest

import recordfeed as rf
from recordfeed.core import meter
from recordfeed.core.pool import checkpoint, map_all, ordered_map, raise_budget
from recordfeed.integrations.planning import read_task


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


@pytest.fixture
def alive(monkeypatch):
    """How many more workers there were after each start of a thread."""
    before, counts, start = len(workers()), [0], threading.Thread.start

    def start_and_count(thread):
        start(thread)
        counts.append(len(workers()) - before)

    monkeypatch.setattr(threading.Thread, "start", start_and_count)
    return counts


def test_nested_maps_share_their_threads(alive):
    def leaves(depth):
        return sum(map_all(leaves, [depth - 1] * 8, 8)) if depth else time.sleep(0.001) or 1

    assert leaves(3) == 512
    assert 8 <= max(alive) <= 3 * 8


def test_threads_bounds_a_feed(tmp_path, alive):
    for part in range(40):
        rf.write({"id": range(100)}, tmp_path / f"{part}.parquet")
    feed = rf.open(tmp_path, threads=8).feed(64, shuffle="global", window_bytes=10_000)
    assert sum(len(batch["id"]) for batch in feed) == 4000
    assert max(alive) <= 3 * 8


@pytest.mark.parametrize("name", ["a@8.parquet", "a@8.tfrecord"])
def test_an_engine_task_has_one_thread_for_each_stage(name, tmp_path, alive, monkeypatch):
    monkeypatch.setattr("recordfeed.core.options.usable_cores", lambda: 8)
    rf.write({"id": range(800)}, tmp_path / name, threads=1)
    (part,) = rf.open(tmp_path / name).partitions(1 << 30)
    projection = part._projection(exact=True)
    alive.clear()
    assert sum(map(len, read_task(part._source, projection))) == 800
    assert max(alive, default=0) <= 2


@pytest.mark.parametrize(("threads", "raised"), [(8, 0), (2, 8)])
def test_nested_maps_use_the_whole_budget(threads, raised):
    together = threading.Barrier(8, timeout=30)

    def four(item):
        raise_budget(raised)
        return map_all(lambda _: together.wait(), range(4), 4)

    first, second = map_all(four, range(2), threads)
    assert sorted(first + second) == list(range(8))


def test_a_map_inside_the_items_runs_ahead_on_its_own_thread():
    done = threading.Event()

    def items():
        stage = ordered_map(lambda last: last and done.set(), [False, True], 1)
        next(stage)
        yield done.wait(30)

    assert list(ordered_map(bool, items(), 1)) == [True]


def test_a_meter_counts_for_the_maps_that_its_call_starts():
    counted = meter.Meter()
    counted.run(map_all, lambda _: map_all(meter.count, "aab", 2), range(4), 2)
    map_all(meter.count, "aab", 2)
    assert counted.totals() == {"a": 8, "b": 4}


def test_exit_is_quiet_while_a_daemon_thread_iterates():
    code = """
import atexit, itertools, threading
atexit.register(lambda: (thread.join(30), print(thread.is_alive())))
from recordfeed.core.pool import ordered_map
running = threading.Event()
results = ordered_map(lambda item: running.set(), itertools.count(), 2)
(thread := threading.Thread(target=any, args=[results], daemon=True)).start()
running.wait()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False\n", "")


def test_a_closed_map_lets_go_of_its_function_without_a_collection():
    def function(item):
        return item

    held, results = weakref.ref(function), ordered_map(function, range(1000), 2)
    del function
    gc.disable()
    try:
        next(results)
        results.close()
        assert held() is None
    finally:
        gc.enable()
