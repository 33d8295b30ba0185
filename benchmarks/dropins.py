"""The drop-ins and the writer, beside what they replace. Our checksums are always on.

python benchmarks/dropins.py [reading] [writing]
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from multiprocessing import get_context

import harness
import workloads

import recordfeed as rf
import recordfeed.compat.tensorflow as compat
from recordfeed.compat.torch_xla import TfRecordReader

SCHEMA = workloads.SCHEMAS["tabular"]
SECONDS = harness.SECONDS / 2
TITLE = "Records a second, on the tabular workload"
HEADER = "Job", "Compared with", "recordfeed", "The other", "Ratio"


def compare(jobs, peer, theirs):
    """A row for each of our streams."""
    *own, other = harness.steady(jobs | {None: theirs}, seconds=SECONDS).values()
    return [
        (job, peer, *map(harness.rate_text, (rate, other)), f"{rate / other:.1f}x")
        for job, rate in zip(jobs, own, strict=True)
    ]


def counted(items):
    """A stream of pass after pass over `items()`, in runs, so that the clock is seldom read."""

    def one_pass():
        each = iter(items())
        return iter(lambda: sum(1 for _ in islice(each, 100)), 0)

    return harness.endless(one_pass)


def read_examples(path):
    import tfrecord

    return compare(
        {"`read_example`": counted(lambda: iter(TfRecordReader(path).read_example, None))},
        "`tfrecord` (no checksums)",
        counted(lambda: tfrecord.tfrecord_loader(path, None)),
    )


def parser(module, payloads):
    kinds = {"int": module.int64, "float": module.float32}
    spec = {name: module.io.FixedLenFeature([], kinds[kind]) for name, (kind, _) in SCHEMA.items()}
    return harness.endless(lambda: [len(module.io.parse_example(payloads, spec)["label"])])


def reading_rows():
    import tensorflow as tf

    path = workloads.path("tabular")
    # The `tfrecord` package cannot share a process with TensorFlow.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield from pool.submit(read_examples, path).result()
    iterators = {
        "`records()`": counted(rf.open(path).records),
        "`tf_record_iterator`": counted(partial(compat.tf_record_iterator, path)),
    }
    theirs = counted(partial(tf.compat.v1.io.tf_record_iterator, path))
    yield from compare(iterators, "`tf_record_iterator`", theirs)
    payloads = list(islice(rf.open(path).records(), 1024))
    ours, theirs = parser(compat, payloads), parser(tf, payloads)
    yield from compare({"`parse_example`": ours}, "`tf.io.parse_example`", theirs)


def write_tables(table, path):
    with rf.Writer(path) as writer:
        while True:
            writer.write(table)
            yield len(table)


def write_dicts(rows, path):
    with rf.Writer(path) as writer:
        yield from counted(lambda: map(writer.write, cycle(rows)))()


def write_examples(rows, path):
    """TensorFlow's quickest way: fill each Example in place, from rows that are Python already."""
    import tensorflow as tf

    lists = {name: workloads.LISTS[kind] for name, (kind, _) in SCHEMA.items()}

    def write(row):
        example = tf.train.Example()
        features = example.features.feature
        for name, value in row.items():
            getattr(features[name], lists[name]).value.append(value)
        writer.write(example.SerializeToString())

    with tf.io.TFRecordWriter(path) as writer:
        yield from counted(lambda: map(write, cycle(rows)))()


def reading():
    harness.table(TITLE, HEADER, reading_rows())


def writing():
    dataset = rf.open(workloads.path("tabular"), schema=workloads.arrow_schema("tabular"))
    table = dataset[:50_000].to_arrow()
    rows = table[:5_000].to_pylist()
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "Write a table": partial(write_tables, table, f"{folder}/tables.tfrecord"),
            "Write dicts": partial(write_dicts, rows, f"{folder}/dicts.tfrecord"),
        }
        theirs = partial(write_examples, rows, f"{folder}/examples.tfrecord")
        harness.table(TITLE, HEADER, compare(jobs, "Examples and `TFRecordWriter`", theirs))


if __name__ == "__main__":
    harness.run(reading, writing)
