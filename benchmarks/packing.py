"""Shuffled rows of 4,096 tokens with segment ids and positions, against tf.data and Grain.

The documents have log-normal lengths (median 400, sigma 1) and Zipf-like tokens. Every contender
gives endless int32 batches of 32 rows, from ten links to each file. It runs in a process of its
own, and is timed once its buffers are full.

tf.data has no packer, so it parses in bulk for one written in NumPy; "by hand" is that
packer over a plain feed. Neither can resume. Grain reads uncompressed ArrayRecord, on processes.

    python benchmarks/packing.py [speed] [costs]
"""

import math
import os
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import apart
import harness
import numpy as np
import workloads
from workloads import files

DOCUMENTS, SHARDS, ROW, BATCH = 200_000, 8, 4_096, 32
COPIES = 10
FORMATS = {
    "TFRecord": ".tfrecord",
    "gzip": ".tfrecord.gz",
    "Parquet, a row group a file": ".parquet",
    "Parquet, 1,000 documents a row group": ".small-groups",
}


def generate(folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from array_record.python.array_record_module import ArrayRecordWriter

    import recordfeed as rf

    rng = np.random.default_rng(1)
    for shard in range(SHARDS):
        lengths = rng.lognormal(math.log(400), 1, DOCUMENTS // SHARDS).round().clip(1, 65_536)
        offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
        tokens = (128_000 ** rng.random(offsets[-1], np.float32)).astype(np.int32)
        table = pa.table({"tokens": pa.ListArray.from_arrays(offsets, tokens)})
        rf.write(table, folder / f"{shard}.tfrecord")
        rf.write(table, folder / f"{shard}.tfrecord.gz")
        pq.write_table(table, folder / f"{shard}.parquet")
        pq.write_table(table, folder / f"{shard}.small-groups", row_group_size=1_000)
        writer = ArrayRecordWriter(str(folder / f"{shard}.array"), "group_size:1,uncompressed")
        for record in rf.open(folder / f"{shard}.tfrecord").records():
            writer.write(record)
        writer.close()


def data() -> Path:
    return workloads.folder(f"packing-{DOCUMENTS}", generate)


def opened(folder, suffix=".tfrecord", **options):
    import pyarrow as pa

    import recordfeed as rf

    schema = pa.schema({"tokens": pa.list_(pa.int32())})
    return rf.open(files(folder, suffix), schema=schema, **options)


def recordfeed(folder, **options):
    packed = opened(folder).pack("tokens", ROW, **options)
    return packed.feed(BATCH, shuffle=True, tail="drop").repeat()


def numpy_packer(chunks):
    """Concatenate and split. A chunk is the tokens and the lengths of many documents."""
    size = BATCH * ROW
    steps, rows = np.tile(np.arange(ROW, dtype=np.int32), BATCH), np.arange(0, size, ROW)
    held, starts = np.empty(0, np.int32), np.empty(0, np.int64)
    for tokens, lengths in chunks:
        starts = np.concatenate([starts, len(held) + np.cumsum(lengths) - lengths])
        held = np.concatenate([held, tokens], dtype=np.int32, casting="unsafe")
        while len(held) >= size:
            inside = np.searchsorted(starts, size)
            begins = np.union1d(starts[:inside], rows)
            sizes = np.diff(begins, append=size)
            ids = np.arange(1, len(begins) + 1) - np.searchsorted(begins, rows)[begins // ROW]
            positions = steps - np.repeat((begins % ROW).astype(np.int32), sizes)
            yield {
                "tokens": held[:size].reshape(-1, ROW),
                "segment_ids": np.repeat(ids.astype(np.int32), sizes).reshape(-1, ROW),
                "positions": positions.reshape(-1, ROW),
            }
            held, starts = held[size:], starts[inside:] - size


def by_hand(folder):
    import recordfeed as rf

    feed = rf.open(files(folder, ".tfrecord")).feed(1_024, shuffle=True, window_bytes=32 << 20)
    return numpy_packer((b["tokens"].values, b["tokens"].lengths) for b in feed.repeat())


def tf_data(folder):
    import tensorflow as tf

    def parse(records):
        tokens = tf.io.parse_example(records, {"tokens": tf.io.RaggedFeature(tf.int64)})["tokens"]
        return tokens.values, tokens.row_lengths()

    ds = tf.data.Dataset.from_tensor_slices(files(folder, ".tfrecord")).shuffle(SHARDS).repeat()
    ds = ds.interleave(lambda path: tf.data.TFRecordDataset(path, buffer_size=1 << 20), SHARDS)
    ds = ds.shuffle(10_000).batch(1_024).map(parse, tf.data.AUTOTUNE).prefetch(4)
    return numpy_packer(ds.as_numpy_iterator())


def grain(folder):
    import grain
    from absl import flags

    def parse(record):
        tokens = workloads.example_class().FromString(record).features.feature["tokens"]
        return {"tokens": np.asarray(tokens.int64_list.value, np.int32)}

    flags.FLAGS.mark_as_parsed()
    ds = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(files(folder, ".array")))
    ds = ds.seed(0).shuffle().repeat().map(parse).to_iter_dataset(grain.ReadOptions(0, 0))
    ds = grain.experimental.ConcatThenSplitIterDataset(ds, length_struct={"tokens": ROW})
    workers = grain.MultiprocessingOptions(harness.CORES, per_worker_buffer_size=4)
    batches = ds.batch(BATCH).mp_prefetch(workers)
    return ({name.removeprefix("tokens_"): b[name] for name in b} for b in batches)


CONTENDERS = {
    "recordfeed": recordfeed,
    "recordfeed, `split=False`": lambda folder: recordfeed(folder, split=False, overlong="split"),
    "By hand": by_hand,
    "tf.data": tf_data,
    "Grain, on ArrayRecord": grain,
}


def check(batch) -> None:
    tokens, ids, positions = batch["tokens"], batch["segment_ids"], batch["positions"]
    assert all((a.shape, a.dtype) == ((BATCH, ROW), np.int32) for a in (tokens, ids, positions))
    assert ((tokens > 0) == (ids > 0)).all()
    goes_on = (np.diff(ids, prepend=0) == 0) & (ids > 0)
    assert (positions == np.where(goes_on, np.roll(positions, 1, 1) + 1, 0)).all()


def serve(name: str, folder: str) -> None:
    batches = iter(CONTENDERS[name](folder))
    check(next(batches))
    apart.serve(len(batch["tokens"]) for batch in batches)


def speed() -> None:
    # Pretraining is one long epoch.
    with workloads.linked(files(data()), COPIES) as many:
        commands = {name: apart.command(__file__, name, many) for name in CONTENDERS}
        with apart.started(commands) as contenders:
            rates = harness.steady(contenders)
    ours = rates["recordfeed"]
    rows = [(name, harness.rate_text(rate), f"{ours / rate:.1f}x") for name, rate in rates.items()]
    harness.table(f"Rows of {ROW:,} tokens", ["Reader", "Rows a second", "recordfeed's lead"], rows)


def read_share(suffix: str) -> float:
    packed = opened(data(), suffix).pack("tokens", ROW)
    feed = packed.feed(BATCH, shuffle=True)
    before = harness.bytes_read()
    sum(harness.sizes(feed))
    return (harness.bytes_read() - before) / sum(map(os.path.getsize, packed.files))


def scan_rates() -> tuple[float, float]:
    """Tokens a second of indexing, and then of counting, on one thread with nothing cached."""
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, RECORDFEED_CACHE=cache),
    ):
        dataset, start = opened(data(), threads=1), time.perf_counter()
        len(dataset)
        indexed = time.perf_counter()
        tokens = len(dataset.pack("tokens", ROW)) * ROW
        return tokens / (indexed - start), tokens / (time.perf_counter() - indexed)


def peak(copies: int) -> str:
    """Of the scan and as many batches, whatever the size of the data."""
    with workloads.linked(files(data(), ".tfrecord"), copies) as many:
        code = f"import packing\nfor _ in zip(range(5000), packing.recordfeed({many!r})): pass"
        return f"{harness.peak_memory(code)[1]:.0f} MB"


def cost_rows():
    for label, suffix in FORMATS.items():
        yield f"Bytes read in a shuffled epoch: {label}", f"{read_share(suffix):.2f}x"
    whole = opened(data()).pack("tokens", ROW, split=False, overlong="split")
    tokens = sum(np.count_nonzero(batch["segment_ids"]) for batch in whole.feed(BATCH))
    yield "Padding with `split=False`", f"{1 - tokens / (len(whole) * ROW):.2%}"
    yield "Peak memory, and the same on ten times the data", f"{peak(1)} and {peak(COPIES)}"
    plan = whole._source._plan
    nbytes = plan.documents.nbytes + plan.slots.nbytes + plan.checksums.nbytes
    yield "The plan for 10¹² tokens", f"{nbytes / tokens * 1e6:.0f} MB"
    millions = np.median([scan_rates() for _ in range(harness.ROUNDS)], axis=0) / 1e6
    yield (
        "Indexing, and then counting for `pack`, on one core",
        "{:.0f} and {:.0f} million tokens a second".format(*millions),
    )


def costs() -> None:
    warnings.filterwarnings("ignore", ".*mix poorly")
    harness.table("Other costs", ["Cost", "Measured"], cost_rows())


if __name__ == "__main__":
    harness.run(speed, costs, serve=serve)
