"""However a loop over a feed ends, it leaves no thread and no hang."""

import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import weakref
from itertools import islice

import pytest
from feed_data import ids, numbered

from recordfeed.formats.records.reader import PartReader

OPTIONS = {"shuffle": True, "window_bytes": 4_000, "lanes": 3}


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path, 2_000, threads=2)


@pytest.fixture
def threads():
    """The threads begun since the test did. Only reference counts may end them."""
    before = set(threading.enumerate())
    gc.disable()
    yield lambda: set(threading.enumerate()) - before
    gc.enable()


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_abandoning_a_loop_ends_its_threads(ds, threads, shuffle):
    for _ in ds.feed(4, **OPTIONS | {"shuffle": shuffle}).repeat():
        assert threads()
        break
    assert not threads()


def test_finishing_a_loop_ends_its_threads(ds, threads):
    assert len(ids(ds.feed(4, **OPTIONS))) == 2_000
    assert not threads()


def test_an_exception_in_a_transform_ends_the_threads(ds, threads):
    with pytest.raises(ZeroDivisionError) as caught:
        list(ds.feed(4, transform=lambda batch: 1 / 0, **OPTIONS))
    assert caught.tb
    assert not threads()


def test_a_lane_never_holds_more_than_two_windows(ds, monkeypatch):
    buffers, held, load = [], [], PartReader.load

    def watched(self, records):
        block = load(self, records)
        buffers.append(weakref.ref(block.pieces[0]))
        held.append(sum(buffer() is not None for buffer in buffers))
        return block

    monkeypatch.setattr(PartReader, "load", watched)
    assert len(ids(ds.feed(4, shuffle=True, window_bytes=8_000))) == 2_000
    assert len(held) > 10
    assert max(held) == 2


def in_child(feed, inherited, results):
    with pytest.raises(RuntimeError, match="fork"):
        list(inherited)
    results.put(ids(feed))


def test_after_a_fork_both_processes_can_feed(ds):
    feed = ds.feed(4, **OPTIONS)
    running = iter(feed)
    head = ids(islice(running, 3))
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=in_child, args=(feed, running, results))
    child.start()
    assert results.get(timeout=60) == head + ids(running)
    child.join()
    assert child.exitcode == 0


LOOP = """
import signal, sys, time, recordfeed as rf
signal.signal(signal.SIGINT, signal.default_int_handler)
def slow(batch):
    time.sleep(0.05)
    return batch
batches = rf.open(sys.argv[1]).feed(4, shuffle=True, window_bytes=4000, transform=slow).repeat()
print(len(next(batches)["id"]), flush=True)
"""


def test_ctrl_c_ends_the_process(ds, tmp_path):
    command = [sys.executable, "-c", LOOP + "for _ in batches: pass", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"4\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")


def test_a_process_ends_cleanly_with_an_iterator_still_open(ds, tmp_path):
    done = subprocess.run([sys.executable, "-c", LOOP, tmp_path], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"4\n", b"")


def test_a_transform_that_exhausts_an_iterator_does_not_end_the_epoch_in_silence(ds):
    weights = iter([])
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(ds.feed(10, transform=lambda batch: {**batch, "weight": next(weights)}))
