"""The drop-ins and the writer, beside what they replace. Our checksums are always on."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import harness
import workloads

import recordfeed as rf
import recordfeed.compat.tensorflow as compat
from recordfeed.compat.torch_xla import TfRecordReader

EXAMPLES = 5_000
LISTS = {"int": "int64_list", "float": "float_list", "bytes": "bytes_list"}


def row_of(job, peer, rates, target):
    ours, theirs = rates.values()
    texts = map(harness.rate_text, (ours, theirs))
    return job, peer, *texts, f"{ours / theirs:.1f}x", f"{target}x" if target else ""


def counted(items):
    """In runs, so that the clock is not read for each item."""
    items = iter(items)
    return iter(lambda: len(list(islice(items, 100))), 0)


def compare(job, peer, ours, theirs, target=None):
    """Each side gives one pass, as counts."""
    streams = {"ours": harness.endless(ours), "theirs": harness.endless(theirs)}
    return row_of(job, peer, harness.steady(streams, seconds=harness.SECONDS / 3), target)


def read_examples(path):
    import tfrecord

    return compare(
        "`read_example`",
        "`tfrecord` (no checksums)",
        lambda: counted(iter(TfRecordReader(path).read_example, None)),
        lambda: counted(tfrecord.tfrecord_loader(path, None)),
        target=5,
    )


def reading():
    import tensorflow as tf

    path = workloads.path("tabular")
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
            lambda records=records: counted(records()),
            lambda: counted(tf.compat.v1.io.tf_record_iterator(path)),
            target,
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
        return lambda: [len(module.io.parse_example(payloads, features)["label"])]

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
        jobs = {
            "ours": lambda data=data, name=name: rf.write(data, folder / name).count,
            "theirs": partial(write_examples, rows, folder / "theirs", options),
        }
        yield row_of(job, "Examples and `TFRecordWriter`", harness.rates(jobs), target)


def main():
    print(harness.machine())
    with tempfile.TemporaryDirectory() as name:
        jobs = (reading(), parsing(), writing(Path(name)))
        harness.table(
            "Records a second, on the tabular workload",
            ["Job", "Peer", "recordfeed", "Peer's rate", "Ratio", "Target"],
            (row for job in jobs for row in job),
        )


if __name__ == "__main__":
    main()
