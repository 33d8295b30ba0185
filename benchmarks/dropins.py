"""The drop-ins and the writer, beside what they replace. Our checksums are always on."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import harness
import workloads

import recordfeed as rf
import recordfeed.compat.tensorflow as compat
from recordfeed.compat.torch_xla import TfRecordReader

EXAMPLES = 10_000
LISTS = {"int": "int64_list", "float": "float_list", "bytes": "bytes_list"}


def count(items):
    return sum(1 for _ in items)


def compare(job, peer, ours, theirs, target=None, expected=None):
    found = harness.rates({"ours": ours, "theirs": theirs}, expected)
    ratio = f"{found['ours'] / found['theirs']:.1f}x"
    rates = map(harness.rate_text, found.values())
    return job, peer, *rates, ratio, f"{target}x" if target else ""


def read_examples(path):
    import tfrecord

    return compare(
        "`read_example`",
        "`tfrecord` (no checksums)",
        lambda: count(islice(iter(TfRecordReader(path).read_example, None), EXAMPLES)),
        lambda: count(islice(tfrecord.tfrecord_loader(path, None), EXAMPLES)),
        target=5,
        expected=EXAMPLES,
    )


def reading():
    import tensorflow as tf

    path, total = workloads.path("tabular"), workloads.SIZES["tabular"][0]
    # The `tfrecord` package cannot share a process with TensorFlow.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool.submit(read_examples, path).result()
    for job, records, target in (
        ("`records()`", lambda: rf.open(path).records(), 4),
        ("`tf_record_iterator`", lambda: compat.tf_record_iterator(path), None),
    ):
        yield compare(
            job,
            "`tf_record_iterator`",
            lambda records=records: count(records()),
            lambda: count(tf.compat.v1.io.tf_record_iterator(path)),
            target,
            expected=total,
        )


def parsing():
    import tensorflow as tf

    payloads = list(islice(rf.open(workloads.path("tabular")).records(), 1024))

    def parse_with(module):
        kinds = {"int": module.int64, "float": module.float32}
        features = {
            name: module.io.FixedLenFeature([], kinds[kind])
            for name, (kind, _) in workloads.SCHEMAS["tabular"].items()
        }
        return lambda: sum(
            len(module.io.parse_example(payloads, features)["label"]) for _ in range(20)
        )

    yield compare("`parse_example`", "`tf.io.parse_example`", parse_with(compat), parse_with(tf))


def write_examples(rows, path, options):
    """TensorFlow's quickest way: fill each Example in place, from rows that are Python already."""
    import tensorflow as tf

    lists = {name: LISTS[kind] for name, (kind, _) in workloads.SCHEMAS["tabular"].items()}
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for row in rows:
            example = tf.train.Example()
            features = example.features.feature
            for name, value in row.items():
                getattr(features[name], lists[name]).value.append(value)
            writer.write(example.SerializeToString())
    return len(rows)


def writing(folder):
    table = rf.open(workloads.path("tabular"), schema=workloads.arrow_schema("tabular")).to_arrow()
    rows = table[:EXAMPLES].to_pylist()
    for job, data, name, options, target in (
        ("Write a table", table, "ours.tfrecord", "", 10),
        ("Write a table, gzip", table, "ours.tfrecord.gz", "GZIP", None),
        ("Write dicts", rows, "ours.tfrecord", "", None),
    ):
        yield compare(
            job,
            "Examples and `TFRecordWriter`",
            lambda data=data, name=name: rf.write(data, folder / name).count,
            lambda options=options: write_examples(rows, folder / "theirs", options),
            target,
        )


def seconds(command, rounds):
    def once():
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    return f"{median(once() for _ in range(rounds)):.2f}"


def start_up(folder):
    (path,) = rf.write({"label": range(100)}, folder / "small.tfrecord").paths
    size = [sys.executable, "-m", "recordfeed", "size", path]
    yield "`recordfeed size` on a small file", seconds(size, harness.ROUNDS), 0.5
    yield "`import tensorflow`", seconds([sys.executable, "-c", "import tensorflow"], 1), ""


def main():
    print(harness.machine())
    with tempfile.TemporaryDirectory() as name:
        jobs = (reading(), parsing(), writing(Path(name)))
        harness.table(
            "Records a second, on the tabular workload",
            ["Job", "Peer", "recordfeed", "Peer's rate", "Ratio", "Target"],
            (row for job in jobs for row in job),
        )
        harness.table("Start-up", ["Command", "Seconds", "Limit"], start_up(Path(name)))


if __name__ == "__main__":
    main()
