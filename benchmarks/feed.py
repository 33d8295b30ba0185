"""The shuffled feed: speed against tf.data, starting, resuming, memory and reads.

python benchmarks/feed.py [speed] [start] [memory] [ranks]
"""

import os
import statistics
import time
import warnings
from contextlib import contextmanager

import harness
import workloads
from harness import sizes

import recordfeed as rf

NAMES = ["tabular", "text", "tokens", "images"]


def ours(name, gzip, shuffle=True, **options):
    ds = rf.open(workloads.path(name, gzip))
    return lambda: sizes(ds.feed(workloads.batch_size(name), shuffle=shuffle, **options).repeat())


def tf_data(name, gzip):
    buffer = 1_000 if name == "images" else 10_000
    dataset = workloads.tf_dataset(name, gzip=gzip, shuffle=buffer, repeat=True)
    return lambda: sizes(dataset.as_numpy_iterator())


def speed_rows():
    # One gzip stream mixes no worse here than in tf.data's buffer.
    warnings.filterwarnings("ignore", ".*the shuffle will mix poorly")
    for label in [*NAMES, "gzip"]:
        name, gzip = workloads.CASES[label]
        feeds = {label: ours(name, gzip)}
        if name in ("text", "images"):
            feeds[f'{label}, `bytes_as="ragged"`'] = ours(name, gzip, bytes_as="ragged")
        if label in ("tabular", "images"):
            feeds[f'{label}, `shuffle="global"`'] = ours(name, gzip, "global")
        found = harness.steady(feeds | {"tf.data": tf_data(name, gzip)}, workloads.SIZES[name][0])
        for each, feed in feeds.items():
            own, peer, held = found[each], found["tf.data"], harness.gil_share(feed)
            yield each, *map(harness.rate_text, (own, peer)), f"{own / peer:.1f}x", f"{held:.1%}"


def speed():
    harness.table(
        "Shuffled records a second, to NumPy, in batches of 1,024 (images: 64)",
        ["workload", "recordfeed", "tf.data", "ratio", "GIL held"],
        speed_rows(),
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
        map(row, NAMES),
    )


@contextmanager
def three_gigabytes(name):
    source = workloads.path(name)
    with workloads.linked([source], -(-3 * 10**9 // os.path.getsize(source))) as folder:
        yield workloads.files(folder)


def memory():
    def row(name):
        with three_gigabytes(name) as paths:
            len(rf.open(paths))  # makes the index
            _, megabytes = harness.peak_memory(
                "import recordfeed as rf\n"
                f"feed = rf.open({paths!r}).feed({workloads.batch_size(name)}, shuffle=True,"
                " window_bytes=128 << 20)\n"
                "for batch in feed.repeat(3): pass"
            )
            return name, f"{sum(map(os.path.getsize, paths)) / 1e9:.1f}", f"{megabytes:.0f}"

    harness.table(
        "Three shuffled epochs with a 128 MiB window",
        ["workload", "GB", "peak MB"],
        map(row, NAMES),
    )


def ranks():
    def row(name):
        with three_gigabytes(name) as paths:
            share = sum(map(os.path.getsize, paths)) / 8
            dataset, ratios = rf.open(paths), []
            for rank in range(8):
                feed = dataset.feed(256, shuffle=True, rank=rank, world_size=8)
                before = harness.bytes_read()
                sum(sizes(feed))
                ratios.append((harness.bytes_read() - before) / share)
        return name, f"{min(ratios):.3f}", f"{max(ratios):.3f}"

    harness.table(
        "Bytes that each of 8 ranks reads of 3 GB, over its share",
        ["workload", "least", "most"],
        map(row, NAMES),
    )


if __name__ == "__main__":
    harness.run(speed, start, memory, ranks)
