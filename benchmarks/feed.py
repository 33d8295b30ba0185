"""The shuffled feed: speed against tf.data, starting, resuming, memory and reads.

python benchmarks/feed.py [speed] [epochs] [start] [memory] [ranks]
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import harness
import workloads

import recordfeed as rf

TARGETS = {"tabular": 10, "text": 6, "tokens": 5, "images": 3}
EPOCHS = 4


def drain(batches):
    return sum(len(next(iter(batch.values()))) for batch in batches)


def ours(name, size, shuffle=True):
    return drain(rf.open(workloads.path(name)).feed(size, shuffle=shuffle))


def cold(name, size):
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, RECORDFEED_CACHE=empty),
    ):
        return ours(name, size)


def tf_data(name, size):
    buffer = 1_000 if name == "images" else 10_000
    return drain(workloads.tf_dataset(name, batch=size, shuffle=buffer).as_numpy_iterator())


def speed_row(name, size):
    ours(name, size)
    found = harness.rates(
        {
            "tf.data": lambda: tf_data(name, size),
            "windows": lambda: ours(name, size),
            "cold": lambda: cold(name, size),
            "global": lambda: ours(name, size, "global"),
        },
        expected=workloads.SIZES[name][0],
    )
    peer = found.pop("tf.data")
    cells = [f"{harness.rate_text(rate)} ({rate / peer:.1f}x)" for rate in found.values()]
    target = "" if size == 32 else f"{TARGETS[name]}x"
    return name, size, harness.rate_text(peer), cells[0], target, *cells[1:]


def speed():
    harness.table(
        "Records a second over one shuffled epoch to NumPy, opening included",
        ["workload", "B", "tf.data", "shuffle=True", "target", "with no index", '"global"'],
        (speed_row(name, size) for name in TARGETS for size in (workloads.batch_size(name), 32)),
    )


def epochs():
    def row(name):
        size, buffer = workloads.batch_size(name), 1_000 if name == "images" else 10_000
        theirs = workloads.tf_dataset(name, shuffle=buffer).repeat(EPOCHS)
        contenders = {
            "tf.data": lambda: drain(theirs.as_numpy_iterator()),
            "ours": lambda: drain(
                rf.open(workloads.path(name)).feed(size, shuffle=True).repeat(EPOCHS)
            ),
        }
        peer, own = harness.rates(contenders, workloads.SIZES[name][0] * EPOCHS).values()
        return name, *map(harness.rate_text, (peer, own)), f"{own / peer:.1f}x", f"{TARGETS[name]}x"

    harness.table(
        f"Records a second over {EPOCHS} shuffled epochs, which dilutes the start of each side",
        ["workload", "tf.data", "shuffle=True", "ratio", "target"],
        map(row, TARGETS),
    )


def first_batch_ms(name, share):
    started = time.perf_counter()
    feed = rf.open(workloads.path(name)).feed(256, shuffle=True, window_bytes=32 << 20)
    state = feed.state_dict()
    feed.load_state_dict(state | {"position": int(state["records"] * share)})
    batches = iter(feed)
    next(batches)
    return (time.perf_counter() - started) * 1e3


def start():
    def row(name):
        times = [[first_batch_ms(name, share) for share in (0, 0.9)] for _ in range(11)]
        fresh, resumed = map(statistics.median, zip(*times, strict=True))
        return name, f"{fresh:.0f}", f"{resumed:.0f}", f"{resumed / fresh:.2f}"

    harness.table(
        "Milliseconds from rf.open to the first batch, with a 32 MiB window",
        ["workload", "from the start", "resumed at 90%", "ratio"],
        map(row, TARGETS),
    )


def three_gigabytes(name, folder):
    """Links to one file: the feed sees distinct shards, and the disk holds no more."""
    source = workloads.path(name)
    for number in range(-(-3 * 10**9 // os.path.getsize(source))):
        os.symlink(source, Path(folder, f"{number}.tfrecord"))
    return sum(path.stat().st_size for path in Path(folder).iterdir())


def memory():
    def row(name):
        with tempfile.TemporaryDirectory() as folder:
            size = three_gigabytes(name, folder)
            records = len(rf.open(folder))
            seconds, megabytes = harness.peak_memory(
                "import recordfeed as rf\n"
                f"feed = rf.open({folder!r}).feed({workloads.batch_size(name)}, shuffle=True,"
                " window_bytes=128 << 20)\n"
                "for batch in feed.repeat(3): pass"
            )
        rate = harness.rate_text(3 * records / seconds)
        return name, f"{size / 1e9:.1f}", rate, f"{megabytes:.0f}"

    harness.table(
        "Three shuffled epochs with a 128 MiB window (target: under 600 MB)",
        ["workload", "GB", "records a second", "peak MB"],
        map(row, TARGETS),
    )


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def ranks():
    def row(name):
        with tempfile.TemporaryDirectory() as folder:
            share = three_gigabytes(name, folder) / 8
            dataset, ratios = rf.open(folder), []
            for rank in range(8):
                feed = dataset.feed(256, shuffle=True, rank=rank, world_size=8)
                before = bytes_read()
                drain(feed)
                ratios.append((bytes_read() - before) / share)
        return name, f"{min(ratios):.3f}", f"{max(ratios):.3f}"

    harness.table(
        "Bytes that each of 8 ranks reads of 3 GB, over its share (target: under 1.3)",
        ["workload", "least", "most"],
        map(row, TARGETS),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, epochs, start, memory, ranks)}
    print(harness.machine())
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
